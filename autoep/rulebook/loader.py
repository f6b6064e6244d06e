"""Rule files to checked rules, with users' files laid over the shipped table."""

import os
import tomllib
from collections.abc import Mapping, Sequence, Set
from functools import cache
from pathlib import Path
from typing import Any

from autoep.errors import InputError, UsageError
from autoep.files import StrPath, read_text, shipped_rules
from autoep.rulebook.rule import Rule, read_rule
from autoep.structuring import Mistakes, check_format
from autoep.text import printable, quoted, unknown

RULES_FORMAT = 1


class Rules(tuple[Rule, ...]):
    """The rules in force."""


def load_rules(paths: StrPath | Sequence[StrPath] | None = None) -> Rules:
    """The shipped table with each file laid over it in turn. Pass the result as `rules=` to read files only once."""
    files = [] if paths is None else paths if isinstance(paths, list | tuple) else [paths]
    rules: dict[str, Rule | None] = {rule.id: rule for path in _shipped_files() for rule in read_rules(path)}
    for path in files:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"rules must be the path of a TOML file, or a list of them; got {quoted(path)}.")
        rules |= _read_file(path, rules, source=os.fspath(path))
    return Rules(rule for _, rule in sorted(rules.items()) if rule)


def shipped_rules_for(kinds: Set[str]) -> Rules:
    """The shipped files that target any of these providers. Parsing the rest would slow the first `select`."""
    return Rules(rule for path, targets in _shipped_files().items() if targets & kinds for rule in read_rules(path))


@cache
def _shipped_files() -> Mapping[Path, Set[str]]:
    paths = sorted(shipped_rules().glob("*.toml"))
    if not paths:
        raise InputError(f"the shipped rules are missing from {shipped_rules()}. Reinstall autoep.")
    return {path: _targets_in(path.read_text("utf-8")) for path in paths}


def _targets_in(text: str) -> Set[str]:
    lines = " ".join(rest.partition("\n")[0] for rest in text.split("\ntarget = ")[1:])
    return {name.partition(".")[0] for name in lines.split('"')[1::2]}


@cache
def read_rules(path: Path) -> tuple[Rule, ...]:
    """One of the shipped files."""
    return tuple(filter(None, _read_file(path, {}, source=None).values()))


def _read_file(path: StrPath, earlier: Mapping[str, Rule | None], source: str | None) -> dict[str, Rule | None]:
    """The file's rules by id; None for one that it switches off."""
    shown, text = printable(os.fspath(path)), read_text(path, "rule file")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError) else printable(error)
        raise InputError(f"{shown} is not valid TOML: {cause}. Mend that place, or check the path.") from None
    try:
        check_format(document.get("format", 1), RULES_FORMAT)
    except Mistakes as error:
        raise InputError(f"{shown}: {error}") from None

    mistakes = [unknown("key", key, ("format", "rule")) for key in document if key not in ("format", "rule")]
    tables = document.get("rule", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        tables, mistakes = [], [*mistakes, "start each rule with [[rule]], in double brackets."]
    rules: dict[str, Rule | None] = {}
    for number, table in enumerate(tables, 1):
        name = table["id"] if isinstance(table.get("id"), str) else f"number {number}"
        try:
            if name in rules:
                raise Mistakes([("id", "another rule in this file has this id. Rename one.")])
            rules[name] = None
            rules[name] = _read_entry(table, earlier, source)
        except Mistakes as error:
            mistakes += [f"rule {printable(name)}: {line}" for line in error.lines()]
    known = {**earlier, **rules}
    for rule in filter(None, rules.values()):
        # What tune saved must open even if a later table has dropped one of these.
        absent = [name for name in rule.despite if name not in known and rule.basis != "measured"]
        mistakes += [f"rule {printable(rule.id)}: despite: {unknown('rule', name, known)}" for name in absent]
    if mistakes:
        count = f"{len(mistakes)} mistakes" if len(mistakes) > 1 else "a mistake"
        raise InputError("\n  ".join([f"{shown} has {count}:", *mistakes]))
    return rules


def _read_entry(table: Mapping[str, Any], earlier: Mapping[str, Rule | None], source: str | None) -> Rule | None:
    switched_off = table.get("enabled") is False
    if switched_off and isinstance(table.get("id"), str) and set(table) <= {"id", "enabled", "reason"}:
        if table["id"] not in earlier:
            raise Mistakes([("id", unknown("rule to switch off", table["id"], earlier))])
        return None
    rule = read_rule(table, source)
    return None if switched_off else rule
