"""Listing and clearing a cache folder. It may hold other things, so only what autoep can show to be its own counts."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from autoep._support.text import printable
from autoep.cache.digests import DIGESTS, is_note
from autoep.cache.entry import CacheEntry
from autoep.cache.folders import CLAIMS, ENTRY_NAME, files_in
from autoep.cache.leases import is_leased
from autoep.errors import InputError

_OPEN_ELSEWHERE = (PermissionError,) if sys.platform == "win32" else ()  # what removing such a file raises


class Listed(NamedTuple):
    name: str
    kind: str  # a provider, "graph" for an optimised graph, or "verdicts"
    byte_count: int
    modified: float


def list_entries(root: Path) -> list[Listed]:
    found = []
    for path in _children(root):
        named = ENTRY_NAME.fullmatch(path.name)
        if named and path.is_dir() and not path.is_symlink() and CacheEntry(path).is_autoeps():
            files = files_in(path).values()
            modified = max((status.st_mtime for status in files), default=0)
            found.append(Listed(path.name, named["kind"], sum(status.st_size for status in files), modified))
    return found


def clear(root: Path) -> tuple[list[Listed], list[Listed]]:
    """Remove the entries. Gives those that went, and those that were left since they are in use."""
    removed, busy = [], []
    try:
        for listed in list_entries(root):
            if remove(root / listed.name):
                removed.append(listed)
            else:
                busy.append(listed)
        for claim in _children(root / CLAIMS):
            if ENTRY_NAME.fullmatch(claim.name) and not (root / claim.name).exists():
                claim.unlink(missing_ok=True)
        for note in filter(is_note, _children(root / DIGESTS) if (root / DIGESTS).is_dir() else ()):
            with suppress(*_OPEN_ELSEWHERE):
                note.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot clear {printable(root)}: {error.strerror}. Check its rights.") from None
    return removed, busy


def remove(folder: Path) -> bool:
    """Remove an entry, unless another process is building it, or it is open on Windows, where only a part would go."""
    entry = CacheEntry(folder)
    with suppress(TimeoutError), entry.locked(patience_s=0), suppress(*_OPEN_ELSEWHERE):
        if sys.platform == "win32" and (is_leased(folder) or entry.is_held_open()):
            return False
        entry.wipe()
        folder.rmdir()
        return True
    return False


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(
            f"cannot read the cache folder {printable(folder)}: {error.strerror}. Check the path."
        ) from None
