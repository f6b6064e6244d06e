"""Where the cache is, and what it holds."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from autoep.errors import InputError
from autoep.text import printable

DIGESTS, LOCKS = "digests", "locks"
_ENTRY = re.compile(r"([a-z-]+)-[0-9a-f]{20}")


class Listed(NamedTuple):
    name: str
    kind: str  # a provider, or "graph" for an optimised graph
    byte_count: int
    modified: float


def user_folder() -> str:
    from platformdirs import user_cache_dir

    return user_cache_dir("autoep", appauthor=False)


def make_folder(path: str) -> None:
    """ORT creates a provider's own folder, but only one level deep."""
    try:
        os.makedirs(path, exist_ok=True)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"cannot make the cache folder {printable(path)}: {cause}. Give another cache_dir.") from None


def files_in(folder: Path) -> dict[str, os.stat_result]:
    """By relative path. A file that goes while this looks is left out."""
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            try:
                found[path.relative_to(folder).as_posix()] = path.lstat()
            except OSError:
                continue
    return found


def list_entries(root: Path) -> list[Listed]:
    """Only what autoep made: the folder may hold other things."""
    found = []
    for path in _children(root):
        if (named := _ENTRY.fullmatch(path.name)) and path.is_dir() and not path.is_symlink():
            files = files_in(path).values()
            modified = max((each.st_mtime for each in files), default=0)
            found.append(Listed(path.name, named[1], sum(each.st_size for each in files), modified))
    return found


def clear(root: Path) -> tuple[list[Listed], list[Listed]]:
    """The entries that were removed, and those left because another process is building them."""
    from filelock import FileLock, Timeout

    removed, busy = [], []
    try:
        for entry in list_entries(root):
            (root / LOCKS).mkdir(exist_ok=True)
            try:
                with FileLock(root / LOCKS / entry.name, timeout=0):
                    shutil.rmtree(root / entry.name)
                removed.append(entry)
            except Timeout:
                busy.append(entry)
        for note in _children(root / DIGESTS):
            if re.fullmatch("[0-9a-f]{32}", note.name):
                note.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot clear {printable(root)}: {error.strerror}. Check its rights.") from None
    return removed, busy


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(
            f"cannot read the cache folder {printable(folder)}: {error.strerror}. Check the path."
        ) from None
