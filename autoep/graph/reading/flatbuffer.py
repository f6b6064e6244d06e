"""Just enough of the FlatBuffers format to read `.ort` files, with every offset checked.

The file is read a page at a time. Mapping it would be simpler, but ends the process if the file is cut meanwhile.
"""

import struct
from typing import Any

from autoep.graph.reading.limits import CutOff, Damaged
from autoep.graph.reading.wire import Read

_U32, _I32 = (struct.Struct(code).unpack_from for code in ("<I", "<i"))
_PAGE_BITS = 13
_PAGE_BYTES = 1 << _PAGE_BITS
_IN_PAGE = _PAGE_BYTES - 1
_OVERLAP = 512  # so that a number or a short list never spans two pages
_MOST_PAGES = 1024
_MOST_SLOTS = 16  # no table of ORT's has more


class _Pages(dict[int, bytes]):
    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size = read, size

    def __missing__(self, number: int) -> bytes:
        start = number << _PAGE_BITS
        if not 0 <= start < self._size:
            raise CutOff("an offset in it points past the end")
        if len(self) >= _MOST_PAGES:
            self.clear()
        self[number] = self._read(start, min(_PAGE_BYTES + _OVERLAP, self._size - start))
        return self[number]


class Buffer:
    """Reading past the end raises `struct.error` or `CutOff`. A table is its offset; 0 stands for an absent one."""

    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size = read, size
        self._pages = _Pages(read, size)
        self._strings: dict[int, str] = {}
        self._layouts: dict[int, tuple[int, ...]] = {}
        self._last_table, self._last_layout = 0, (0,) * _MOST_SLOTS
        # Offsets may point to one place many times over, so a small file could describe endless work.
        self._budget = 4 * size

    def root(self) -> int:
        return self._number(0)

    def scalar(self, table: int, slot: int, code: str) -> Any:
        at = self._field(table, slot)
        return struct.unpack_from("<" + code, self._pages[at >> _PAGE_BITS], at & _IN_PAGE)[0] if at else 0

    def table(self, table: int, slot: int) -> int:
        at = self._field(table, slot)
        return at and at + _U32(self._pages[at >> _PAGE_BITS], at & _IN_PAGE)[0]

    def string(self, table: int, slot: int) -> str:
        return self._string_at(self.table(table, slot))

    def length(self, table: int, slot: int) -> int:
        at = self.table(table, slot)
        return at and self._number(at)

    def first_bytes(self, table: int, slot: int, most: int) -> bytes:
        return self._vector(self.table(table, slot), 1, most)

    def numbers(self, table: int, slot: int, code: str) -> tuple[Any, ...]:
        width = struct.calcsize("<" + code)
        data = self._vector(self.table(table, slot), width)
        return struct.unpack(f"<{len(data) // width}{code}", data)

    def tables(self, table: int, slot: int) -> list[int]:
        at = self.table(table, slot)
        data = self._vector(at, 4)
        offsets = struct.unpack(f"<{len(data) // 4}I", data)
        return [at + 4 * place + offset for place, offset in enumerate(offsets, 1)]

    def strings(self, table: int, slot: int) -> tuple[str, ...]:
        return tuple(map(self._string_at, self.tables(table, slot)))

    def _number(self, at: int) -> int:
        number: int = _U32(self._pages[at >> _PAGE_BITS], at & _IN_PAGE)[0]
        return number

    def _field(self, table: int, slot: int) -> int:
        if table != self._last_table:  # a table's fields are mostly read together
            self._last_table, self._last_layout = table, self._layout(table)
        offset = self._last_layout[slot]
        return offset and table + offset

    def _layout(self, table: int) -> tuple[int, ...]:
        """Where each field stands in the table; 0 for one that is absent. Tables of one kind share this."""
        if not table:
            return (0,) * _MOST_SLOTS
        at = table - _I32(self._pages[table >> _PAGE_BITS], table & _IN_PAGE)[0]
        if at not in self._layouts:
            if at < 0:
                raise Damaged("an offset in it points outside the file")
            page, start = self._pages[at >> _PAGE_BITS], at & _IN_PAGE
            count = min(max(struct.unpack_from("<H", page, start)[0] - 3, 0) // 2, _MOST_SLOTS)
            self._layouts[at] = struct.unpack_from(f"<{count}H", page, start + 4) + (0,) * (_MOST_SLOTS - count)
        return self._layouts[at]

    def _vector(self, at: int, width: int, most: int | None = None) -> bytes:
        """The bytes of a list's items, or of the first `most`."""
        if not at:
            return b""
        page, start = self._pages[at >> _PAGE_BITS], at & _IN_PAGE
        count: int = _U32(page, start)[0]
        if at + 4 + count * width > self._size:
            raise CutOff("a list in it runs past the end")
        size = width * (count if most is None else min(count, most))
        self._budget -= size
        if self._budget < 0:
            raise Damaged("its parts refer to each other without end")
        return page[start + 4 : start + 4 + size] if start + 4 + size <= len(page) else self._read(at + 4, size)

    def _string_at(self, at: int) -> str:
        if at not in self._strings:
            self._strings[at] = self._vector(at, 1, 100_000).decode("utf-8", "backslashreplace")
        return self._strings[at]
