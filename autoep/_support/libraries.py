"""Whether a vendor's shared library loads, and where pip may have put it."""

import os
import sys
from functools import cache
from pathlib import Path

from autoep._support.forking import no_fork

_PIP_FOLDERS = ("nvidia/*/lib", "nvidia/*/bin", "nvidia/*/bin/*", "torch/lib", "tensorrt_libs")


def loads(library: str) -> bool:
    """Whether a shared library loads.

    Not remembered: the caller may yet preload the library, or import a PyTorch that does.
    """
    with no_fork:
        import ctypes

    try:
        ctypes.CDLL(library, winmode=0)  # search PATH on Windows, as ORT does
    except OSError:
        return False
    return True


def is_in_pip_package(library: str) -> bool:
    """The system's loader does not look there."""
    return any(library in _pip_libraries(site) for site in sys.path if isinstance(site, str))


@cache
def _pip_libraries(site: str) -> frozenset[str]:
    folders = [folder for pattern in _PIP_FOLDERS for folder in Path(site).glob(pattern) if folder.is_dir()]
    return frozenset(name for folder in folders for name in os.listdir(folder))
