"""One set-up as a FastAPI service. It reads a pickled `Setup` and feeds from stdin, and prints its port."""

import pickle
import socket
import sys
import threading
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI

import autoep

_VALUES_RETURNED = 384


class Setup(NamedTuple):
    label: str
    path: str
    plan: autoep.Plan | None = None  # for `autoep.session`; without one, the rest is set by hand
    providers: tuple[Any, ...] = ("CPUExecutionProvider",)
    threads: int = 0
    calls: int | None = None


def application(setup: Setup, feeds: list[dict[str, Any]]) -> FastAPI:
    if setup.plan:
        session = autoep.session(setup.path, plan=setup.plan, strict=True)
    else:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = setup.threads
        session = onnxruntime.InferenceSession(setup.path, options, providers=list(setup.providers))
    limit, app = threading.Semaphore(setup.calls) if setup.calls else nullcontext(), FastAPI()

    @app.get("/{number}")
    def answer(number: int) -> list[float]:
        with limit:
            output = session.run(None, feeds[number % len(feeds)])[0]
        return np.ravel(output)[:_VALUES_RETURNED].tolist()

    for feed in feeds:
        session.run(None, feed)
    return app


if __name__ == "__main__":
    app = application(*pickle.load(sys.stdin.buffer))
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)  # or asyncio leaves Nagle's on
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
