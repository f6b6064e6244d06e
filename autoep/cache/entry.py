"""One entry, kept sound although providers write into it with no care for other processes or for being killed.

A seal lists the files that a finished build left. An entry that matches its seal is read without a lock. Any other
is opened under one, with a marker that outlives a killed process and tells the next one to start afresh.
"""

import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from autoep.cache.folders import LOCKS, files_in

_SEAL, _MARKER = ".autoep-seal", ".autoep-building"
_SEAL_FORMAT = 1
_CHUNK = 2**20

State = Literal["sound", "unsealed", "damaged"]


class Entry:
    def __init__(self, folder: str) -> None:
        self.path = Path(folder)

    def state(self) -> State:
        """`unsealed` is an empty entry, or one with files that a provider added outside `building`."""
        files = self._files()
        if (self.path / _MARKER).exists():
            return "damaged"
        try:
            seal = json.loads((self.path / _SEAL).read_bytes())
            listed = seal["files"] if seal["format"] == _SEAL_FORMAT else None
            if listed is None or not all(self._matches(name, files[name], *facts) for name, facts in listed.items()):
                return "damaged"
        except FileNotFoundError:
            return "unsealed"
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return "damaged"
        return "sound" if files and len(files) == len(listed) else "unsealed"

    def is_empty(self) -> bool:
        return not self._files()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for any other builder. Raises `OSError` on a disk that cannot be written."""
        from filelock import FileLock  # slow to import, and a sound entry needs no lock

        locks = self.path.parent / LOCKS
        locks.mkdir(parents=True, exist_ok=True)
        with FileLock(locks / self.path.name):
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
        with suppress(OSError):  # the marker then stays, and the next process builds again
            listed = {name: [each.st_size, each.st_mtime_ns, self._crc(name)] for name, each in self._files().items()}
            (self.path / _SEAL).write_text(json.dumps({"format": _SEAL_FORMAT, "files": listed}))
            (self.path / _MARKER).unlink()

    def wipe(self) -> None:
        """The marker goes last, so that a kill midway leaves the entry damaged and not half empty."""
        for child in sorted(self.path.iterdir(), key=lambda child: child.name in (_MARKER, _SEAL)):
            if child.is_dir() and not child.is_symlink():
                shutil.rmtree(child)
            else:
                child.unlink()

    def _files(self) -> dict[str, os.stat_result]:
        return {name: status for name, status in files_in(self.path).items() if name not in (_SEAL, _MARKER)}

    def _matches(self, name: str, status: os.stat_result, size: int, modified: int, crc: int) -> bool:
        """Copying a cache, as into an image, changes its times but not its content."""
        return status.st_size == size and (status.st_mtime_ns == modified or self._crc(name) == crc)

    def _crc(self, name: str) -> int:
        crc = 0
        with (self.path / name).open("rb") as file:
            while chunk := file.read(_CHUNK):
                crc = zlib.crc32(chunk, crc)
        return crc
