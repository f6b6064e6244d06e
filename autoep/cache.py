"""The caller's cache folder, and the digest of a model's weights that keys what is in it."""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from autoep.errors import InputError
from autoep.files import opened
from autoep.text import printable


def make_folder(path: str) -> None:
    """ORT creates a provider's own folder, but only one level deep."""
    try:
        os.makedirs(path, exist_ok=True)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"cannot make the cache folder {printable(path)}: {cause}. Give another cache_dir.") from None


def content_digest(content: Callable[[], Iterable[bytes | memoryview]]) -> str:
    digest = hashlib.sha256()
    for piece in content():
        digest.update(piece)
    return digest.hexdigest()


def files_digest(paths: Iterable[Path], cache_dir: str) -> str:
    """One digest for the content of all these files."""
    return hashlib.sha256(
        "".join(_file_digest(path, Path(cache_dir, "digests")) for path in paths).encode()
    ).hexdigest()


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
