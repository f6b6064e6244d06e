"""Listing and clearing a cache folder. It may hold other things, so only what autoep can show to be its own counts."""

from pathlib import Path
from typing import NamedTuple

from autoep._support.text import printable
from autoep.cache.digests import DIGESTS, is_note
from autoep.cache.entry import CacheEntry
from autoep.cache.folders import CLAIMS, ENTRY_NAME, files_in
from autoep.errors import InputError


class Listed(NamedTuple):
    name: str
    kind: str  # a provider, or "graph" for an optimised graph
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
    """Remove the entries. Gives those that went, and those that were left since another process is building them."""
    removed, busy = [], []
    try:
        for listed in list_entries(root):
            entry = CacheEntry(root / listed.name)
            try:
                with entry.locked(patience_s=0):
                    entry.wipe()
                    entry.path.rmdir()
                removed.append(listed)
            except TimeoutError:
                busy.append(listed)
        for claim in _children(root / CLAIMS):
            if ENTRY_NAME.fullmatch(claim.name) and not (root / claim.name).exists():
                claim.unlink(missing_ok=True)
        for note in filter(is_note, _children(root / DIGESTS) if (root / DIGESTS).is_dir() else ()):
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
