"""Styled lines of text, laid out in labelled rows."""

import math
import textwrap
from collections.abc import Iterable
from typing import Literal

from autoep._support.text import encodable, printable

WIDTH = 100
_STAND_INS = {"→": "->", "·": "|", "█": "#"}  # for an encoding that lacks these

Style = Literal["plain", "strong", "verdict", "faint", "warning", "literal"]  # a literal is to be copied as it is
Line = list[tuple[Style, str]]


def line(*parts: tuple[Style, str]) -> Line:
    return [(style, printable(text)) for style, text in parts if text]


def plain_text(lines: Iterable[Line]) -> str:
    return "\n".join("".join(text for _, text in parts) for parts in lines)


def screen_rows(lines: Iterable[Line]) -> int:
    """How many rows the lines take in a terminal of our width, which wraps a long literal."""
    return sum(math.ceil(sum(len(text) for _, text in parts) / WIDTH) or 1 for parts in lines)


def section(title: str, body: Iterable[Line], aside: str = "") -> list[Line]:
    """The body under its title, or nothing if there is no body."""
    lines = list(body)
    return [line(("strong", title), ("faint", aside)), *lines] if lines else []


def in_encoding(lines: Iterable[Line], encoding: str) -> list[Line]:
    """The lines with only such characters as the encoding has. A pipe on Windows is not UTF-8."""
    lacking = str.maketrans({sign: plain for sign, plain in _STAND_INS.items() if encodable(sign, encoding) != sign})
    # A literal gets only escapes, which still mean the same characters in a string that is pasted into Python.
    return [
        [(style, encodable(text if style == "literal" else text.translate(lacking), encoding)) for style, text in parts]
        for parts in lines
    ]


def row(label: str, text: str, aside: str = "", *, column: int, style: Style = "strong") -> list[Line]:
    """`text` wrapped to the right of `label`, with a faint `aside` after it."""
    label = printable(label).ljust(column - 2) + "  "
    room = max(WIDTH - len(label), 40)
    pieces = textwrap.wrap(printable(text), room, break_long_words=False, break_on_hyphens=False) or [""]
    if aside and len(pieces[-1]) + len(aside) + 2 > room:
        pieces.append("")
    lines = [
        line((style, " " * len(label) if index else label), ("plain", piece)) for index, piece in enumerate(pieces)
    ]
    lines[-1] += line(("faint", f"  {aside}" if aside and pieces[-1] else aside))
    return lines
