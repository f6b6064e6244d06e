"""The `AUTOEP_*` variables, which stand in for arguments that are left out."""

import os
from collections.abc import Mapping
from typing import Any


def fill_from_environment(arguments: Mapping[str, object]) -> tuple[dict[str, Any], dict[str, str]]:
    """The arguments with each `None` replaced by its variable, if that is set; and the variables that were used."""
    filled, used = dict(arguments), {}
    for name, value in arguments.items():
        variable = f"AUTOEP_{name.upper()}"
        if value is None and (text := os.environ.get(variable, "").strip()):
            filled[name], used[variable] = _parse(name, text), text
    return filled, used


def _parse(argument: str, text: str) -> object:
    if argument == "workers":
        return int(text) if text.isdecimal() and len(text) < 10 else text
    return [path.strip() for path in text.split(os.pathsep) if path.strip()] if argument == "rules" else text
