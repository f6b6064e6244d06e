"""Writing results: colour on a terminal, plain in a pipe."""

import json
import os
import sys
from collections.abc import Iterable
from typing import Any

import click

from autoep.plan.layout import Line, Style

_STYLES: dict[Style, dict[str, Any]] = {
    "plain": {"reset": False},
    "strong": {"bold": True},
    "verdict": {"bold": True, "fg": "green"},
    "faint": {"dim": True},
    "warning": {"fg": "yellow"},
}
_ASCII = str.maketrans({"→": "->", "·": "|", "█": "#"})


def show(lines: Iterable[Line]) -> None:
    text = "\n".join("".join(click.style(part, **_STYLES[style]) for style, part in line) for line in lines)
    encoding = sys.stdout.encoding or "ascii"
    if not encoding.lower().startswith("utf"):  # a pipe on Windows, or a bare C locale
        text = text.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
    click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def show_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))
