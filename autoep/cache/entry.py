"""One entry, kept sound although providers write into it with no care for other processes or for being killed.

A seal lists the files that a finished build left. A build holds a lock, and a marker that outlives a killed process
and tells the next one to start afresh.
"""

import json
import logging
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from autoep.cache.folders import LOCKS, files_in
from autoep.text import printable

_SEAL, _MARKER = ".autoep-seal", ".autoep-building"
_SEAL_FORMAT = 1
_CHUNK = _NEARLY_FULL = 2**20
_QUIET_WAIT = 10

log = logging.getLogger("autoep")

State = Literal["sound", "unsealed", "damaged"]


class Entry:
    def __init__(self, folder: str) -> None:
        self.path = Path(folder)

    def state(self) -> State:
        """`unsealed` is an empty entry, or one with files that a provider added outside `building`."""
        files = self._files()
        if (self.path / _MARKER).exists():
            return "damaged"
        if not (self.path / _SEAL).exists():
            return "unsealed"
        listed = self._listed()
        if listed is None or not all(
            name in files and self._matches(name, files[name], *listed[name]) for name in listed
        ):
            return "damaged"
        return "sound" if files and len(files) == len(listed) else "unsealed"

    def is_empty(self) -> bool:
        return not self._files()

    def is_out_of_room(self) -> bool:
        with suppress(OSError):
            sizes = [each.st_size for each in self._files().values()]
            return shutil.disk_usage(self.path).free < _NEARLY_FULL or _largest_file() in sizes
        return True

    @contextmanager
    def locked(self, patience: float) -> Iterator[None]:
        """Waits this long for any other builder. Raises `OSError` after that, or on a disk that cannot be written."""
        from filelock import FileLock, Timeout  # slow to import, and a sound graph needs no lock

        locks = self.path.parent / LOCKS
        locks.mkdir(parents=True, exist_ok=True)
        lock = FileLock(locks / self.path.name)
        try:
            held = lock.acquire(timeout=min(patience, _QUIET_WAIT))
        except Timeout:
            log.warning("Waiting for another process to finish with %s.", printable(self.path))
            held = lock.acquire(timeout=max(patience - _QUIET_WAIT, 0))
        with held:
            self.path.mkdir(exist_ok=True)
            yield

    @contextmanager
    def building(self) -> Iterator[None]:
        """For the holder of the lock. Seals what the block leaves, or wipes it if the block fails."""
        (self.path / _MARKER).write_text(str(os.getpid()))
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self.wipe()
            raise
        self.seal()

    def seal(self) -> None:
        """For the holder of the lock. If this cannot be written, the next process builds again."""
        with suppress(OSError):
            if not self._is_untouched():
                if self.is_out_of_room():  # a provider may leave a file cut short, and say nothing
                    log.warning("The disk is full, so the cache in %s is not kept.", printable(self.path.parent))
                    self.wipe()
                    return
                files = self._files().items()
                listed = {name: [each.st_size, each.st_mtime_ns, self._crc(name)] for name, each in files}
                (self.path / _SEAL).write_text(json.dumps({"format": _SEAL_FORMAT, "files": listed}))
            (self.path / _MARKER).unlink(missing_ok=True)

    def wipe(self) -> None:
        """The marker goes last, so that a kill midway leaves the entry damaged and not half empty."""
        for child in sorted(self.path.iterdir(), key=lambda child: child.name in (_MARKER, _SEAL)):
            if child.is_dir() and not child.is_symlink():
                shutil.rmtree(child)
            else:
                child.unlink()

    def _listed(self) -> dict[str, tuple[int, int, int]] | None:
        """The size, time and checksum of each file, or None if the seal cannot be read."""
        try:
            seal = json.loads((self.path / _SEAL).read_bytes())
            listed = {name: (size, modified, crc) for name, (size, modified, crc) in seal["files"].items()}
            return listed if seal["format"] == _SEAL_FORMAT else None
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None

    def _is_untouched(self) -> bool:
        listed, files = self._listed() or {}, self._files().items()
        return {name: each[:2] for name, each in listed.items()} == {n: (s.st_size, s.st_mtime_ns) for n, s in files}

    def _files(self) -> dict[str, os.stat_result]:
        return {name: status for name, status in files_in(self.path).items() if name not in (_SEAL, _MARKER)}

    def _matches(self, name: str, status: os.stat_result, size: int, modified: int, crc: int) -> bool:
        """Copying a cache, as into an image, changes its times but not its content."""
        with suppress(OSError):
            return status.st_size == size and (status.st_mtime_ns == modified or self._crc(name) == crc)
        return False

    def _crc(self, name: str) -> int:
        crc = 0
        with (self.path / name).open("rb") as file:
            while chunk := file.read(_CHUNK):
                crc = zlib.crc32(chunk, crc)
        return crc


def _largest_file() -> int | None:
    """The size that this process's files are cut at."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrlimit(resource.RLIMIT_FSIZE)[0]
