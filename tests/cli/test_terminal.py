"""Terminals and pipes as they come."""

import ast
import io
import os
import subprocess
import sys
from contextlib import redirect_stdout

import pytest

import autoep
from tests.support.graphs import cnn


def explain(*arguments, **options):
    command = [sys.executable, "-m", "autoep", "explain", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, **options)


def test_the_line_to_paste_keeps_a_character_that_the_encoding_has(save, tmp_path):
    flags = ["--host", "linux-tensorrt", "--cache-dir", tmp_path / "col·lecció"]
    done = explain(save(cnn()), *flags, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "col·lecció" in done.stdout.decode("cp1252")


@pytest.mark.skipif(os.name == "nt", reason="closes a descriptor in the child")
@pytest.mark.parametrize("flags", [[], ["--json"], ["--host", "all"]], ids=" ".join)
def test_a_closed_stdout_gives_no_traceback(save, flags):
    assert b"Traceback" not in explain(save(cnn(width=8)), *flags, preexec_fn=lambda: os.close(1)).stderr


@pytest.mark.parametrize(
    ("encoding", "chain", "name"),
    [
        ("utf-8", "CUDA → CPU", "é模.onnx"),
        ("cp1252", "CUDA -> CPU", r"é\u6a21.onnx"),
        ("cp932", "CUDA → CPU", r"\xe9模.onnx"),
        ("ascii", "CUDA -> CPU", r"\xe9\u6a21.onnx"),
    ],
)
def test_a_plan_and_its_explanation_can_be_printed_in_any_encoding(save, tmp_path, encoding, chain, name):
    plan = autoep.select(save(cnn(), "é模.onnx"), host="linux-cuda")
    cached = autoep.select(cnn(), host="apple-m2", cache_dir=tmp_path / "é模")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as pipe:
        pipe.write(plan.explain(verbose=True) + cached.explain())
        assert ast.literal_eval(repr(cached).encode(encoding).decode(encoding)) == cached
    pipe.seek(0)
    printed = pipe.read()
    assert chain in printed
    assert name in printed
