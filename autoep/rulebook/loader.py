"""Rule files to checked rules, with users' files laid over the shipped table."""

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from autoep._support.files import StrPath, decode, opened, read_small_file, read_toml, shipped_rules
from autoep._support.structuring import Mistakes, check_format
from autoep._support.text import printable, quoted, unknown
from autoep.errors import InputError, UsageError
from autoep.providers.specs import SPECS
from autoep.providers.targets import CPU
from autoep.rulebook.rule import Rule
from autoep.rulebook.sections import without_examples
from autoep.rulebook.tables import read_rule

RULES_FORMAT = 1
FILE_KEYS = ("format", "rule", "example")

_MOST_MISTAKES = 100  # finding the nearest name for each takes time

RulesById = dict[str, Rule | None]  # None for a rule that is switched off


class Rules(tuple[Rule, ...]):
    """The rules in force."""


def load_rules(paths: StrPath | Sequence[StrPath] | None = None) -> Rules:
    """The shipped table with each file laid over it in turn. Pass the result as `rules=` to read files only once."""
    if paths is None:
        paths = []
    rules: RulesById = {rule.id: rule for path in _shipped_files() for rule in shipped_file(path)}
    for path in paths if isinstance(paths, list | tuple) else [paths]:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"rules must be the path of a TOML file, or a list of them; got {quoted(path)}.")
        text, _ = decode(read_small_file(path, "rule file"), path, "rule file")
        rules |= _read_document(_parse(text, path), path, rules, source=os.fspath(path))
    return Rules(rule for _, rule in sorted(rules.items()) if rule)


def shipped_rules_for(kinds: Iterable[str]) -> Rules:
    """The shipped files that these providers need. Parsing the rest would slow the first `select`."""
    kinds = set(kinds)
    unneeded = {spec.rules for spec in SPECS.values()} - {SPECS[kind].rules for kind in kinds}
    paths = [path for path in _shipped_files() if path.stem not in unneeded]
    if kinds == {CPU.kind}:  # a file that belongs to no provider is about accelerators in general
        paths = [path for path in paths if path.stem == CPU.spec.rules]
    return Rules(rule for path in paths for rule in shipped_file(path))


@cache
def shipped_file(path: Path) -> tuple[Rule, ...]:
    with opened(path, "file of the shipped rules") as file:
        text = file.readall().decode()
    return tuple(filter(None, _read_document(_parse(text, path), path, {}, source=None).values()))


def refuse_mistakes(path: StrPath, found: Iterable[str]) -> None:
    """Raise one error that lists a file's mistakes, if it has any."""
    shown, mistakes = printable(os.fspath(path)), list(islice(found, _MOST_MISTAKES + 1))
    if len(mistakes) > _MOST_MISTAKES:
        raise InputError("\n  ".join([f"{shown} has over {_MOST_MISTAKES} mistakes. The first:", *mistakes[:-1]]))
    if mistakes:
        count = f"{len(mistakes)} mistakes" if len(mistakes) > 1 else "a mistake"
        raise InputError("\n  ".join([f"{shown} has {count}:", *mistakes]))


def _parse(text: str, path: StrPath) -> dict[str, Any]:
    try:
        return tomllib.loads(without_examples(text))
    except (ValueError, RecursionError):  # the whole file tells whether that is a mistake, and on which line
        return read_toml(path, "rule file")


@cache
def _shipped_files() -> tuple[Path, ...]:
    folder = shipped_rules()
    if not folder.is_dir():
        raise InputError(f"the shipped rules are missing from {folder}. Reinstall autoep.")
    return tuple(folder / name for name in sorted(os.listdir(folder)) if name.endswith(".toml"))


def _read_document(document: Mapping[str, Any], path: StrPath, earlier: RulesById, source: str | None) -> RulesById:
    shown, rules = printable(os.fspath(path)), RulesById()
    try:
        check_format(document.get("format", 1), RULES_FORMAT)
    except Mistakes as error:
        raise InputError(f"{shown}: {error}") from None
    refuse_mistakes(path, _read_into(rules, document, earlier, source))
    return rules


def _read_into(rules: RulesById, document: Mapping[str, Any], earlier: RulesById, source: str | None) -> Iterator[str]:
    """Add the document's rules to `rules`, and yield each mistake."""
    yield from (unknown("key", key, FILE_KEYS) for key in document if key not in FILE_KEYS)
    tables = document.get("rule", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        yield "start each rule with [[rule]], in double brackets."
        return
    for number, table in enumerate(tables, 1):
        name = table["id"] if isinstance(table.get("id"), str) else f"number {number}"
        if name in rules:
            yield f"rule {printable(name)}: id: another rule in this file has this id. Rename one."
            continue
        try:
            rules[name] = _read_entry(table, earlier, source)
        except Mistakes as error:
            rules[name] = None
            yield from (f"rule {printable(name)}: {line}" for line in error.lines())
        except RecursionError:  # dotted keys nest without limit
            rules[name] = None
            yield f"rule {printable(name)}: its keys nest too deeply."
    known = {**earlier, **rules}
    for rule in filter(None, rules.values()):
        # What tune saved must open even if a later table has dropped one of these.
        absent = [name for name in rule.despite if name not in known and rule.basis != "measured"]
        yield from (f"rule {printable(rule.id)}: despite: {unknown('rule', name, known)}" for name in absent)


def _read_entry(table: Mapping[str, Any], earlier: RulesById, source: str | None) -> Rule | None:
    switched_off = table.get("enabled") is False
    if switched_off and isinstance(table.get("id"), str) and set(table) <= {"id", "enabled", "reason"}:
        if table["id"] not in earlier:
            raise Mistakes([(("id",), unknown("rule to switch off", table["id"], earlier))])
        return None
    rule = read_rule(table, source)
    return None if switched_off else rule
