"""The protobuf wire format, read a window at a time so that large fields stay on disk.

The protobuf library copies every weight into memory, takes longer to import than a whole `select`, and cannot say
why a file is broken.
"""

from collections.abc import Callable, Iterator
from typing import Any

from autoep.model.reading.limits import CutOff, Damaged

_WINDOW = 8192
_LONGEST_HEADER = 20  # a tag and a length, or a tag and a number
_LONGEST_TEXT = 1_000_000

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5

Read = Callable[[int, int], bytes]  # offset and count to bytes


def tag(number: int, kind: int = BYTES) -> int:
    return number << 3 | kind


class Span:
    """A field that was not read. It stands in for `bytes` where the readers need it to."""

    __slots__ = ("length", "read", "start")

    def __init__(self, read: Read, start: int, length: int) -> None:
        self.read, self.start, self.length = read, start, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, first: slice) -> bytes:
        return self.read(self.start, min(first.stop, self.length))

    def decode(self, encoding: str, errors: str) -> str:
        return self[:_LONGEST_TEXT].decode(encoding, errors)


Message = bytes | Span


def text(value: Message) -> str:
    return value.decode("utf-8", "backslashreplace")


def signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    number = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number & (2**64 - 1), at
    raise Damaged("a number in it never ends")


def varints(packed: Message, most: int) -> list[int]:
    """The first numbers of a packed list."""
    data, at, numbers = packed[: 10 * most], 0, list[int]()
    try:
        while at < len(data) and len(numbers) < most:
            number, at = varint(data, at)
            numbers.append(signed(number))
    except IndexError:
        raise Damaged("a list in it ends in mid-number") from None
    return numbers


def encoded_varint(number: int) -> bytes:
    groups = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def fields(message: Message) -> Iterator[tuple[int, Any]]:
    """Each field's tag and value: an int, bytes, or a `Span` for bytes that are long.

    Raises `CutOff` when a field runs past the message. This is the hot loop of `select`, hence the inlining.
    """
    span = message if isinstance(message, Span) else None
    data = message if isinstance(message, bytes) else b""
    at, end = 0, len(data)
    beyond = len(span) if span else 0  # bytes of the message that lie past the window
    try:
        while at < end or beyond:
            if beyond and span and end - at < _LONGEST_HEADER:
                left = end - at + beyond
                data = span.read(span.start + span.length - left, min(left, _WINDOW))
                at, end, beyond = 0, len(data), left - len(data)
            key = data[at]
            at += 1
            if key > 127:
                key, at = varint(data, at - 1)
            if key < 8:
                raise Damaged("it has zeros where a field should start")
            kind = key & 7
            if kind == BYTES or not kind:
                size = data[at]
                at += 1
                if size > 127:
                    size, at = varint(data, at - 1)
                if not kind:
                    yield key, size
                    continue
            elif kind in (FIXED32, FIXED64):
                size = 4 if kind == FIXED32 else 8
            else:
                raise Damaged("it has a field of no known kind")
            if at + size <= end:
                yield key, data[at : at + size]
                at += size
            elif span and size <= end - at + beyond:
                start = span.start + span.length - (end - at + beyond)
                yield key, span.read(start, size) if size <= _WINDOW else Span(span.read, start, size)
                at, beyond = end, end - at + beyond - size
            else:
                raise CutOff(f"{size - (end - at + beyond):,} bytes or more are missing")
    except IndexError:
        raise CutOff("it ends in the middle of a field") from None
