"""Libraries that were installed by pip, where the system's loader does not look."""

import ctypes
import os
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from autoep.host.failures import attempt
from autoep.host.libraries.headers import imports_of
from autoep.host.libraries.loader import loaded_from

_FOLDERS = ("torch/lib", "nvidia/*/lib", "nvidia/*/bin", "nvidia/*/bin/*", "tensorrt_libs", "openvino/libs")


def find_packaged(names: Collection[str]) -> dict[str, Path]:
    """The files of those names that a package has.

    Two versions of CUDA share some names. So the folder that has most of them wins, and then the smaller.
    """
    folders = {path: files for site in sys.path if isinstance(site, str) for path, files in _folders_in(site).items()}
    wanted = set(map(os.path.normcase, names))
    best_first = sorted(folders, key=lambda path: (-len(folders[path] & wanted), len(folders[path])))
    found = {
        name: next((path for path in best_first if os.path.normcase(name) in folders[path]), None) for name in names
    }
    return {name: folder / name for name, folder in found.items() if folder}


@cache
def _folders_in(site: str) -> dict[Path, frozenset[str]]:
    folders = [folder for pattern in _FOLDERS for folder in sorted(Path(site).glob(pattern)) if folder.is_dir()]
    return {folder: frozenset(map(os.path.normcase, os.listdir(folder))) for folder in folders}


def load_files(files: Iterable[Path]) -> None:
    """Load these, each after those that it imports. One that fails is left for ONNX Runtime to report."""
    by_name = {file.name: file for file in files}
    if sys.platform == "win32":  # cuDNN and OpenVINO open their own parts by name, later on
        _add_to_path(file.parent for file in by_name.values())
    while by_name:
        _load(next(iter(by_name)), by_name)


def _load(name: str, waiting: dict[str, Path]) -> None:
    file = waiting.pop(name)
    if loaded_from(name):
        return
    imports = attempt(imports_of, file)
    for imported in imports.names if imports else ():
        if imported in waiting:
            _load(imported, waiting)
    with suppress(OSError):
        ctypes.CDLL(os.fspath(file), winmode=0)  # on Windows, what it imports is then looked for on PATH


def _add_to_path(folders: Iterable[Path]) -> None:
    path = os.environ.get("PATH", "").split(os.pathsep)
    new = [folder for folder in dict.fromkeys(map(os.fspath, folders)) if folder not in path]
    os.environ["PATH"] = os.pathsep.join([*new, *path])
