"""From files and folders to the models that can be read."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from autoep import api
from autoep._support.files import StrPath
from autoep._support.text import printable, quoted
from autoep.analysis.model import ModelAnalysis
from autoep.errors import InputError, MissingFileError, UsageError
from autoep.facts.model import ModelHints
from autoep.graph.source import ModelSource, open_model

DEPTH = 3  # reaches snapshots/REVISION/onnx/ from a repository's folder in the Hugging Face cache
MOST_FILES = 100
_SUFFIXES = (".onnx", ".ort")
_FAULTS_SHOWN = 5


class ModelFile(NamedTuple):
    path: Path
    hints: ModelHints
    source: ModelSource
    analysis: ModelAnalysis


class Found(NamedTuple):
    files: list[ModelFile]
    unreadable: dict[Path, str]  # each with its error


def read_model(path: Path) -> ModelFile:
    source = open_model(path)
    analysis = api.analyse(source)
    return ModelFile(path, analysis.to_hints(), source, analysis)


def read_models(paths: StrPath | Iterable[StrPath]) -> Found:
    """The files, and those in the folders. One that cannot be read is set aside, unless that leaves none."""
    found = Found([], {})
    for path in sorted({file for named in _listed(paths) for file in _expanded(named)}):
        try:
            found.files.append(read_model(path))
        except InputError as error:
            found.unreadable[path] = str(error)
        except MissingFileError:
            if not os.path.islink(path):
                raise
            found.unreadable[path] = f"{printable(path)} is a link to a file that is not there. Download it again."
    if not found.files:
        raise InputError("\n  ".join(["no model file can be read:", *islice(found.unreadable.values(), _FAULTS_SHOWN)]))
    return found


def _listed(paths: object) -> list[Path]:
    items: list[Any] = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    if not items or not all(isinstance(item, str | os.PathLike) and os.fspath(item) for item in items):
        raise UsageError(f"paths must be a folder, or a list of one or more model files; got {quoted(paths)}.")
    return [Path(os.fsdecode(item)) for item in items]


def _expanded(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    files = list(islice(_search(path), MOST_FILES + 1))
    if not files:
        raise MissingFileError(
            f"no .onnx or .ort file in {printable(path)}, or up to {DEPTH} folders below it. Check the path."
        )
    if len(files) > MOST_FILES:
        raise InputError(f"{printable(path)} holds over {MOST_FILES} model files. Give a folder inside it, or files.")
    return files


def _search(root: Path) -> Iterator[Path]:
    """The model files below a folder. It goes level by level, so a folder that links reach twice is searched once."""
    level, seen = [root], set[str]()
    for _ in range(DEPTH + 1):
        folders, level = level, []
        for folder in folders:
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            try:
                names = sorted(os.listdir(folder))
            except OSError as error:
                if folder == root:
                    raise InputError(f"cannot list {printable(root)}: {error.strerror}. Check its rights.") from None
                continue
            # Hidden entries only look like models: macOS's ._ files, and the cache's .no_exist folder.
            for path in (folder / name for name in names if not name.startswith(".")):
                if os.path.isdir(path):
                    level.append(path)
                elif path.suffix.lower() in _SUFFIXES:
                    yield path
