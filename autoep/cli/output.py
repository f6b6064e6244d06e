"""Writing results: colour on a terminal, plain in a pipe."""

import json
import os
import sys
from collections.abc import Iterable
from typing import Any

import click

from autoep.report.layout import Line, Style

_STYLES: dict[Style, dict[str, Any]] = {
    "plain": {"reset": False},
    "strong": {"bold": True},
    "verdict": {"bold": True, "fg": "green"},
    "faint": {"dim": True},
    "warning": {"fg": "yellow"},
    "literal": {"reset": False},
}
_STAND_INS = {"→": "->", "·": "|", "█": "#"}  # for a terminal that lacks these


def show(lines: Iterable[Line]) -> None:
    encoding = (
        getattr(sys.stdout, "encoding", None) or "ascii"
    )  # a pipe on Windows is not UTF-8, and a service has none
    lacking = str.maketrans({sign: plain for sign, plain in _STAND_INS.items() if not sign.encode(encoding, "ignore")})

    def styled(style: Style, text: str) -> str:
        # An escape still means the same character in a string that is pasted into Python.
        text = text if style == "literal" else text.translate(lacking)
        return click.style(text.encode(encoding, "backslashreplace").decode(encoding), **_STYLES[style])

    text = "\n".join("".join(styled(style, part) for style, part in line) for line in lines)
    click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def show_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))
