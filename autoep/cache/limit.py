"""Keeping the cache under its size limit."""

import os
import time
from contextlib import suppress
from pathlib import Path

from autoep._support.files import StrPath
from autoep._support.text import quoted
from autoep.cache.contents import Listed, list_entries, remove
from autoep.cache.folders import CLAIMS
from autoep.cache.leases import is_leased
from autoep.errors import InputError, UsageError

_VARIABLE, _DEFAULT_GB = "AUTOEP_CACHE_LIMIT_GB", 10
_GRACE_S = 600  # a plan from `select` takes no lease, and its caller may be about to open it


def limit_bytes() -> float:
    text = os.environ.get(_VARIABLE, "").strip()
    with suppress(ValueError):
        if (gigabytes := float(text or _DEFAULT_GB)) > 0:
            return gigabytes * 1e9
    raise UsageError(f"{_VARIABLE}: expected gigabytes above 0, or inf for no limit; got {quoted(text)}.")


def trim(root: StrPath) -> None:
    """Drop the entries that were used longest ago until the rest fit. One that is in use stays, whatever its size."""
    folder, limit = Path(root), limit_bytes()
    with suppress(InputError):
        entries = list_entries(folder)
        total = sum(entry.byte_count for entry in entries)
        for used, entry in sorted((_last_used(folder, entry), entry) for entry in entries):
            if total <= limit or used > time.time() - _GRACE_S:
                return
            with suppress(OSError):
                if not is_leased(folder / entry.name) and remove(folder / entry.name):
                    total -= entry.byte_count


def _last_used(root: Path, entry: Listed) -> float:
    """Each plan that names an entry touches its claim."""
    with suppress(OSError):
        return max((root / CLAIMS / entry.name).stat().st_mtime, entry.modified)
    return entry.modified
