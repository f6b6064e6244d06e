"""Just enough of the FlatBuffers format to read `.ort` files, with every offset checked."""

import struct
from mmap import mmap
from typing import Any

from autoep.model.reading.limits import CutOff, Damaged

_U16, _U32, _I32 = (struct.Struct(code).unpack_from for code in ("<H", "<I", "<i"))


class Buffer:
    """Reading past the end raises `struct.error`. A table is its offset; 0 stands for one that is absent."""

    def __init__(self, data: bytes | mmap) -> None:
        self._data = data
        self._strings: dict[int, str] = {}
        # Offsets may point to one place many times over, so a small file could describe endless work.
        self._budget = 4 * len(data)

    def root(self) -> int:
        return int(_U32(self._data, 0)[0])

    def scalar(self, table: int, slot: int, code: str) -> Any:
        at = self._field(table, slot)
        return struct.unpack_from("<" + code, self._data, at)[0] if at else 0

    def table(self, table: int, slot: int) -> int:
        at = self._field(table, slot)
        return at and at + _U32(self._data, at)[0]

    def string(self, table: int, slot: int) -> str:
        return self._string_at(self.table(table, slot))

    def length(self, table: int, slot: int) -> int:
        at = self.table(table, slot)
        return at and _U32(self._data, at)[0]

    def first_bytes(self, table: int, slot: int, most: int) -> bytes:
        start, count = self._vector(self.table(table, slot), 1, most)
        return self._data[start : start + count]

    def numbers(self, table: int, slot: int, code: str) -> tuple[Any, ...]:
        start, count = self._vector(self.table(table, slot), struct.calcsize("<" + code))
        return struct.unpack_from(f"<{count}{code}", self._data, start)

    def tables(self, table: int, slot: int) -> list[int]:
        start, count = self._vector(self.table(table, slot), 4)
        offsets = struct.unpack_from(f"<{count}I", self._data, start)
        return [start + 4 * index + offset for index, offset in enumerate(offsets)]

    def strings(self, table: int, slot: int) -> tuple[str, ...]:
        return tuple(map(self._string_at, self.tables(table, slot)))

    def _field(self, table: int, slot: int) -> int:
        if not table:
            return 0
        layout = table - _I32(self._data, table)[0]
        if layout < 0:
            raise Damaged("an offset in it points outside the file")
        entry = 4 + 2 * slot
        offset: int = _U16(self._data, layout + entry)[0] if entry < _U16(self._data, layout)[0] else 0
        return offset and table + offset

    def _vector(self, at: int, width: int, most: int | None = None) -> tuple[int, int]:
        """Where the items start, and how many of them to read."""
        count: int = at and _U32(self._data, at)[0]
        if at + 4 + count * width > len(self._data):
            raise CutOff("a list in it runs past the end")
        count = count if most is None else min(count, most)
        self._budget -= count * width
        if self._budget < 0:
            raise Damaged("its parts refer to each other without end")
        return at + 4, count

    def _string_at(self, at: int) -> str:
        if at not in self._strings:
            start, count = self._vector(at, 1, 100_000)
            self._strings[at] = self._data[start : start + count].decode("utf-8", "backslashreplace")
        return self._strings[at]
