"""Telling that some process has a session open on an entry. The system ends a lease when its process does."""

import os
import sys
from contextlib import suppress
from io import FileIO
from pathlib import Path

from autoep.cache.folders import LOCKS

if sys.platform != "win32":
    import fcntl


def take_lease(entry: Path) -> FileIO | None:
    """A file to keep open while the entry is in use. None on a read-only disk, from which nothing is dropped."""
    with suppress(OSError):
        _lease_file(entry).parent.mkdir(exist_ok=True)
        lease = FileIO(_lease_file(entry), "a+")
        if sys.platform != "win32":
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(lease, fcntl.LOCK_SH)
        return lease
    return None


def is_leased(entry: Path) -> bool:
    try:
        if sys.platform == "win32":
            os.unlink(_lease_file(entry))  # which fails while any process has it open
        else:
            with FileIO(_lease_file(entry), "r+") as lease:
                fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def _lease_file(entry: Path) -> Path:
    return entry.parent / LOCKS / f"{entry.name}.lease"
