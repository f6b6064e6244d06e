"""`autoep explain --check`."""

from typing import Any

import click
from click.core import ParameterSource

from autoep.cli.output import show, show_json
from autoep.environment import fill_from_environment
from autoep.errors import InputError, UsageError
from autoep.files import read_json
from autoep.plan.difference import Change, Difference, compare, saved_arguments
from autoep.plan.layout import Line, line, row
from autoep.plan.plan import Plan
from autoep.rulebook.loader import load_rules
from autoep.text import printable
from autoep.variants.trial import trial_plan

_FORMAT = 1
_FLAG_OF = {"shapes": "shape", "hints": "hint", "host": "hosts"}


def check_plan(model: str, file: str, arguments: dict[str, Any], *, as_json: bool) -> None:
    context = click.get_current_context()
    saved = read_json(file, "saved plan", "autoep explain --json", Plan.from_dict)
    given = {
        name: value
        for name, value in arguments.items()
        if context.get_parameter_source(_FLAG_OF.get(name, name)) is ParameterSource.COMMANDLINE
    }
    recorded = saved_arguments(saved)
    try:
        now = trial_plan(model, **recorded | given)
    except UsageError as error:
        trial_plan(model, **{"host": recorded["host"]} | given)  # raises if a flag is the cause
        raise InputError(f"the plan in {printable(file)} no longer applies. {error}") from None
    rules = load_rules(fill_from_environment({"rules": given.get("rules")})[0]["rules"])
    difference = compare(saved, now, {rule.id for rule in rules})
    if as_json:
        show_json(_data(difference))
    else:
        host = now._parts()[0].host.name or "unnamed"
        show(_report(difference, file, "the host given" if "host" in given else f"its saved host ({host})"))
    context.exit(1 if difference.changes else 0)


def _data(difference: Difference) -> dict[str, Any]:
    return {
        "format": _FORMAT,
        "changed": bool(difference.changes),
        "changes": [change._asdict() for change in difference.changes],
        "versions": [change._asdict() for change in difference.versions],
        "notes": difference.notes,
    }


def _report(difference: Difference, file: str, host: str) -> list[Line]:
    if difference.changes:
        lines = [line(("warning", "Changed"), ("plain", f"  {file} would be different on {host}."))]
    else:
        lines = [line(("verdict", "Unchanged"), ("plain", f"  {file} still holds on {host}."))]
    for change in difference.changes:
        lines += [line(), line(("strong", f"  {change.what}")), *_sides(change)]
    versions = "; ".join(f"{name} was {saved}, is {now or 'absent'}" for name, saved, now in difference.versions)
    remarks = [*([("Versions", versions)] if versions else []), *(("Note", note) for note in difference.notes)]
    if difference.changes:
        remarks.append(("To accept", "save the plan again with `autoep explain --json`."))
    return lines + [line()] * bool(remarks) + [each for label, text in remarks for each in row(label, text, column=11)]


def _sides(change: Change) -> list[Line]:
    sides = ("saved", change.saved), ("now", change.now)
    return [line(("plain", f"    {side:7}{'(not set)' if value is None else value}")) for side, value in sides]
