"""Opening the files that callers name, with one clear error for each way that fails."""

import codecs
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any, TypeVar

from autoep.errors import InputError, MissingFileError
from autoep.text import printable

MAX_TEXT_BYTES = 4_000_000

StrPath = str | os.PathLike[str]
T = TypeVar("T")


def shipped_rules() -> Path:
    """The shipped table: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    packaged = package / "_rules"
    return packaged if packaged.is_dir() else package.parent / "rules"


@contextmanager
def opened(path: StrPath, what: str) -> Iterator[FileIO]:
    shown = printable(os.fspath(path))
    try:
        if "\0" in os.fsdecode(path):
            raise FileNotFoundError
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            raise InputError(f"{shown} is a folder, not a {what}. Give the path of the file itself.")
        if not stat.S_ISREG(mode):  # opening a pipe would block
            raise InputError(f"{shown} is not a regular file. Save the {what} to disk and give that path.")
        with FileIO(path) as file:
            yield file
    except (FileNotFoundError, NotADirectoryError):
        start = "" if os.path.isabs(path) else " (it is relative to the working directory)"
        raise MissingFileError(f"no {what} at {shown or repr('')}: no such file. Check the path{start}.") from None
    except OSError as error:
        raise InputError(f"cannot read the {what} {shown}: {error.strerror}. Check the path and its rights.") from None


def read_text(path: StrPath, what: str) -> str:
    """A text file as editors and shells save it: UTF-8, or UTF-16 with a byte order mark."""
    shown = printable(os.fspath(path))
    with opened(path, what) as file:
        if os.fstat(file.fileno()).st_size > MAX_TEXT_BYTES:
            raise InputError(f"{shown} is over the limit of {MAX_TEXT_BYTES:,} bytes for a {what}. Check the path.")
        data = file.readall()
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{shown} is not UTF-8 text (byte {error.start}). Save the {what} as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: StrPath, what: str, writer: str, build: Callable[[Any], T]) -> T:
    """A record that the command `writer` saved. `build` makes it from the data, or raises an `InputError`."""
    import json

    shown, text = printable(os.fspath(path)), read_text(path, what)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{shown} is not valid JSON: {error}. `{writer}` writes a {what}.") from None
    try:
        return build(data)
    except InputError as error:
        raise InputError(f"{shown} is {error}") from None
