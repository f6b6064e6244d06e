"""Flags whose text has a syntax of its own."""

import re
from collections.abc import Iterable

from autoep._support.text import quoted
from autoep.errors import UsageError
from autoep.facts.shapes import Range, ShapesArgument


def parse_shapes(flags: Iterable[str]) -> ShapesArgument:
    """Read `seq=128`, `seq=1:64:512` or `x=1,3,48,192`. A name may itself hold `=`."""
    shapes: dict[str, int | Range | tuple[int | Range, ...]] = {}
    for flag in flags:
        name, _, text = flag.rpartition("=")
        axes = [axis.strip() for axis in re.split("[,x]", text.strip().strip("[]").rstrip(","))]
        if not name or not all(re.fullmatch(r"[0-9]{1,18}((:[0-9]{1,18}){2})?", axis) for axis in axes):
            raise UsageError(
                f"--shape {quoted(flag)} is not understood. Write AXIS=128, AXIS=1:64:512 (least, usual, most), "
                "AXIS=1,8,32 or INPUT=1,3,224,224."
            )
        sizes = tuple(Range(*map(int, axis.split(":"))) if ":" in axis else int(axis) for axis in axes)
        shapes[name] = sizes if len(sizes) > 1 or "," in text else sizes[0]
    return shapes


def parse_hints(flags: Iterable[str]) -> dict[str, object]:
    hints = {}
    for flag in flags:
        name, equals, text = flag.partition("=")
        if not equals:
            raise UsageError(f"--hint {quoted(flag)} is not understood. Write NAME=VALUE, such as task=text-to-speech.")
        hints[name.strip().replace("-", "_")] = _value(text.strip())
    return hints


def _value(text: str) -> object:
    words = {"true": True, "false": False, "unknown": None}
    if text.lower() in words:
        return words[text.lower()]
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() else number


def parse_names(flags: Iterable[str]) -> list[str] | None:
    """The names in repeated or comma-separated flags. None if there is none, so that the environment may stand in."""
    return [name.strip() for flag in flags for name in flag.split(",") if name.strip()] or None
