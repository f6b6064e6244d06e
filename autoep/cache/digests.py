"""The digest of a model's weights, which keys what is in the cache."""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

from autoep.cache.folders import DIGESTS
from autoep.files import opened
from autoep.model.source import ModelSource


def weights_digest(source: ModelSource, cache_dir: str) -> Callable[[], str] | None:
    """Deferred, since most plans need none. None when the weights are not at hand."""
    if source.files:
        return cache(partial(_files_digest, source.files, cache_dir))
    return cache(partial(_content_digest, source.content)) if source.content else None


def _content_digest(content: Callable[[], Iterable[bytes | memoryview]]) -> str:
    digest = hashlib.sha256()
    for piece in content():
        digest.update(piece)
    return digest.hexdigest()


def _files_digest(paths: Iterable[Path], cache_dir: str) -> str:
    """One digest for the content of all these files."""
    return hashlib.sha256("".join(_file_digest(path, Path(cache_dir, DIGESTS)) for path in paths).encode()).hexdigest()


def _file_digest(path: Path, notes: Path) -> str:
    """Hashes a file once, and remembers the answer for as long as its status is unchanged."""
    with opened(path, "model file") as file:
        status = os.fstat(file.fileno())
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        note = notes / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
        with contextlib.suppress(OSError, ValueError):
            # A file changed in the same clock tick as its note may have changed after it.
            settled = note.stat().st_mtime_ns > status.st_ctime_ns
            if settled and (remembered := re.fullmatch(f"{stamp} ([0-9a-f]{{64}})", note.read_text("ascii"))):
                return remembered[1]
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with contextlib.suppress(OSError):  # without the note, the next call only hashes again
        notes.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=notes, delete=False) as draft:
            draft.write(f"{stamp} {digest}")
        os.replace(draft.name, note)
    return digest
