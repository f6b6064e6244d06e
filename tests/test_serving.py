"""The service of docs/serving.md, under real uvicorn and several clients."""

import ctypes.util
import json
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.support.graphs import encoder

PAGE = (Path(__file__).parent.parent / "docs" / "serving.md").read_text("utf-8")

pytestmark = pytest.mark.skipif(
    sys.platform == "win32" and not ctypes.util.find_library("bcryptprimitives"),
    reason="pydantic needs bcryptprimitives.dll, which Wine 8 lacks",
)


def block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def post(port, token_ids):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/embed", json.dumps(token_ids), {"Content-Type": "application/json"})
        return json.load(connection.getresponse())


@pytest.fixture
def port(save, tmp_path):
    save(encoder())
    save(block("python"), "service.py")
    with socket.create_server(("127.0.0.1", 0)) as free:
        number = free.getsockname()[1]
    command = [sys.executable, "-m", *block("sh").split(), "--port", str(number), "--log-level", "error"]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            for _ in range(600):
                with suppress(ConnectionError):
                    post(number, [1])
                    break
                assert server.poll() is None
                time.sleep(0.1)
            yield number
        finally:
            server.kill()


def test_clients_at_once_each_get_plain_orts_answer(port):
    plain = onnxruntime.InferenceSession(encoder().SerializeToString(), providers=["CPUExecutionProvider"])
    texts = [list(range(1, length)) for length in range(2, 200, 6)]
    with ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(post, [port] * len(texts), texts))
    for text, answer in zip(texts, answers, strict=True):
        ids = np.array([text])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        assert answer == pytest.approx(plain.run(None, feed)[0][0].mean(axis=0), abs=1e-5)
