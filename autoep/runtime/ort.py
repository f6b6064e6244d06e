"""Importing ONNX Runtime, and taming what it says."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from autoep.errors import SessionError
from autoep.text import printable

_LONGEST_CAUSE = 400
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Exception (?:during initialization:|from) |"
    r"(?:failed at )?\S+\.(?:cc|cpp|h):\d+:? "
)
_SIGNATURE = re.compile(r"(?:\w+ )?onnxruntime::[^(\s]*\([^()]*\)(?: const)? ")
_STDOUT = threading.RLock()


def import_ort() -> Any:
    try:
        import onnxruntime

        onnxruntime.InferenceSession  # noqa: B018  (what an uninstall leaves behind imports, but is empty)
    except Exception as error:  # a broken native library raises whatever it likes
        raise SessionError(
            f"ONNX Runtime cannot be imported: {printable(error)}. `autoep doctor` says how to mend that."
        ) from error
    return onnxruntime


def cause_of(error: BaseException) -> str:
    """One line, without C++ paths and signatures. The end of a long message is where ORT says what went wrong."""
    text = " ".join(str(error).split())[-4 * _LONGEST_CAUSE :]
    if "std::" in text and (tail := text.rpartition("std::")[2].partition("] ")[2]):  # a template's arguments
        text = tail
    text = _SIGNATURE.sub("", _NOISE.sub("", text))
    text = printable(text if len(text) <= _LONGEST_CAUSE else "..." + text[-_LONGEST_CAUSE:].partition(" ")[2])
    return (text.rstrip(". ") or type(error).__name__) + "."


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """For native code too, and so for the whole process: other threads' output moves with it."""
    with _STDOUT:
        _flush()
        try:
            saved = os.dup(1)
            os.dup2(2, 1)
        except OSError:  # a service may have neither
            saved = None
        original, sys.stdout = sys.stdout, sys.stderr
        try:
            yield
        finally:
            sys.stdout = original
            if saved is not None:
                _flush()
                os.dup2(saved, 1)
                os.close(saved)


def _flush() -> None:
    import ctypes

    with suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
        ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
