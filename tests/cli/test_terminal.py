"""Terminals and pipes as they come."""

import os
import subprocess
import sys

import pytest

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
