"""Writing a result into a rule file, and leaving the rest of that file as its owner wrote it."""

import codecs
import json
import os
import re
import shutil
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from autoep.errors import InputError, UsageError
from autoep.files import StrPath, read_text
from autoep.rulebook.loader import RULES_FORMAT
from autoep.text import printable, quoted

Table = Mapping[str, Any]

_HEADER = re.compile(r"^(?=[ \t]*\[\[[ \t]*rule[ \t]*\]\])", re.MULTILINE)
_TRAILING_COMMENTS = re.compile(r"(?:^[ \t]*#.*\n(?:[ \t]*\n)*)*\Z", re.MULTILINE)
_MARKS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))


def check_savable(path: StrPath) -> None:
    """So that a file that cannot take the result is refused before the measuring, and not after it."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"save: expected the path of a rule file, got {quoted(path)}.")
    _updated(path, [{"id": "tuned.trial"}])
    target = Path(path).resolve()
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"cannot write {printable(os.fspath(path))}. Check that its folder exists, and its rights.")


def save_rules(path: StrPath, tables: Sequence[Table]) -> None:
    """In place of an earlier result with the same id. The file keeps its encoding and line ends."""
    target, text = Path(path).resolve(), _updated(path, tables)
    try:
        before = target.read_bytes() if target.exists() else b""
        mark, encoding = next((each for each in _MARKS if before.startswith(each[0])), (b"", "utf-8"))
        newline = "\r\n" if "\r\n" in before[len(mark) :].decode(encoding) else "\n"
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            draft = Path(scratch, target.name)
            draft.write_bytes(mark + text.replace("\n", newline).encode(encoding))
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"cannot write {printable(os.fspath(path))}: {error.strerror}. It is as it was.") from None


def _updated(path: StrPath, tables: Sequence[Table]) -> str:
    shown, family = printable(os.fspath(path)), tables[0]["id"]
    old = read_text(path, "rule file") if os.path.lexists(path) else ""
    try:
        before = tomllib.loads(old)
        head, *blocks = _HEADER.split(old.rstrip("\n") + "\n" if old.strip() else f"format = {RULES_FORMAT}\n")
        ours = re.compile(rf'^id = "{re.escape(family)}(\.[a-z]+)?"$', re.MULTILINE)
        kept = [_comments_after(block) if ours.search(block) else block for block in blocks]
        new = (head + "".join(kept)).rstrip("\n") + "\n" + "".join(map(_spelled, tables))
        others = [rule for rule in before.get("rule", []) if not str(rule.get("id")).startswith(family)]
        if set(before) <= {"format", "rule"} and tomllib.loads(new)["rule"] == [*others, *tables]:
            return new
    except (ValueError, RecursionError, AttributeError, TypeError):
        pass
    raise InputError(
        f"{shown} is not a rule file that a result can be added to. Run `autoep rules check`, or name another."
    )


def _comments_after(block: str) -> str:
    """They belong to the rule that follows."""
    found = _TRAILING_COMMENTS.search(block)
    return found[0] if found else ""


def _spelled(table: Table) -> str:
    return "\n[[rule]]\n" + "".join(f"{key} = {_value(value)}\n" for key, value in _flattened(table))


def _flattened(table: Table, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _value(value: object) -> str:
    """JSON's scalars and lists are TOML's too, but for the delete character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
