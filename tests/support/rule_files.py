"""Rules from tables, by way of a real file and the loader that users get."""

import json
import tempfile
from pathlib import Path

import autoep

_FOLDER = tempfile.TemporaryDirectory()


def toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    return json.dumps(value)


def rule_file_text(tables):
    return "".join(
        "[[rule]]\n" + "".join(f"{json.dumps(key)} = {toml_value(value)}\n" for key, value in table.items())
        for table in tables
    )


def loaded(tables):
    """The shipped table with these laid over it."""
    path = Path(_FOLDER.name, "mine.toml")
    path.write_text(rule_file_text(tables), "utf-8")
    return autoep.load_rules(path)


def adjusting(name, *lines, target="cuda"):
    return f'[[rule]]\nid = "{name}"\ntarget = "{target}"\neffect = "adjust"\n' + "".join(f"{line}\n" for line in lines)


def switched_off(rule_id):
    return {"id": rule_id, "enabled": False}
