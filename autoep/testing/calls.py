"""A call of `select` as TOML data. Examples and generated cases share this form, so that a case can be pasted."""

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from autoep import api
from autoep._support.structuring import Checklist, structure, unstructure
from autoep._support.text import quoted, slug
from autoep.arguments import as_keywords, read_arguments
from autoep.facts.host import Host
from autoep.facts.shapes import Range
from autoep.facts.view import ModelView
from autoep.graph.source import open_model
from autoep.host.lookup import described_names, find_host
from autoep.plan.plan import Plan, make_plan
from autoep.plan.state import PlanState
from autoep.request import Request
from autoep.rulebook.loader import Rules
from autoep.rulebook.operator_lists import operator_lists_for
from autoep.selection.decide import decide
from autoep.selection.joint import decide_for_all
from autoep.selection.problem import Problem
from autoep.testing.stated import StatedModel, stated_model

Call = dict[str, Any]

CALL_KEYS = (*inspect.signature(api.select).parameters, "adapt")  # the last is `session`'s, and rules can read it


def problems_of(call: Call, rules: Rules, folder: Path = Path()) -> list[Problem]:
    """A problem for each of the call's models. No `AUTOEP_*` variable counts. Raises `Mistakes`."""
    keywords = {key: value for key, value in call.items() if key in CALL_KEYS and key not in ("model", "adapt")}
    checklist, models, adapt = Checklist(), [], False
    with checklist.at("model"):
        models = _models(call.get("model"), folder)
    with checklist.at("adapt"):
        adapt = structure(call.get("adapt", False), bool)
    with checklist.at("shapes"):
        keywords["shapes"] = _with_ranges(keywords.pop("shapes", {}))
    with checklist.at("host"):
        keywords["host"] = host_of(keywords.get("host"), folder)
    if isinstance(keywords.get("host"), Host):
        with checklist.at():
            arguments = read_arguments(as_keywords(Request()) | keywords | {"rules": rules})
    checklist.finish()
    problems = map(arguments._replace(request=arguments.request._replace(adapt=adapt)).problem, models)
    return [
        attrs.evolve(problem, operator_lists=operator_lists_for(arguments.kinds))
        if isinstance(problem.model, StatedModel) and problem.model.stated_fit
        else problem
        for problem in problems
    ]


def plan_of(problems: Sequence[Problem]) -> Plan:
    """What `select` gives, but with no folder for a cache, so that nothing is written."""
    if len(problems) == 1:
        return make_plan(PlanState(decide(problems[0]), problems[0]))
    return make_plan(PlanState(*decide_for_all(problems)))


def host_of(written: object, folder: Path = Path()) -> Host:
    if isinstance(written, Mapping):
        return Host.from_dict(written)
    if written is not None and not isinstance(written, str):
        raise ValueError(f"expected a host's name, the path of a snapshot, or a table; got {quoted(written)}.")
    is_path = written is not None and slug(written) not in described_names() and re.search(r"[./\\]", written)
    try:
        return find_host(folder / written if written and is_path else written)
    except FileNotFoundError:
        raise _missing(written) from None


def as_data(value: Any) -> Any:
    """Hints, a host or keyword arguments as TOML data, which has no null. An unnamed axis is -1."""
    if isinstance(value, Host) and value.name in described_names() and value == find_host(value.name):
        return value.name
    data = unstructure(value)
    if isinstance(data, dict):
        return {key: as_data(item) for key, item in data.items() if item is not None}
    return [-1 if item is None else as_data(item) for item in data] if isinstance(data, list) else data


def toml_of(value: object) -> str:
    """A value on one line, in ASCII. tomlkit would write escapes of TOML 1.1, which tomllib refuses."""
    if isinstance(value, dict):
        keys = (key if re.fullmatch("[A-Za-z0-9_-]+", key) else toml_of(key) for key in value)
        pairs = ", ".join(f"{key} = {toml_of(item)}" for key, item in zip(keys, value.values(), strict=True))
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_of, value))}]"
    return re.sub("[^ -~]", lambda found: f"\\U{ord(found[0]):08X}", json.dumps(value, ensure_ascii=False))


def _models(written: object, folder: Path) -> list[ModelView]:
    if written is None:
        raise ValueError("this key is required. Give hints, as in { size_mb = 90 }, or the path of a model.")
    return [_model(one, folder) for one in (written if isinstance(written, list) and written else [written])]


def _model(written: object, folder: Path) -> ModelView:
    if isinstance(written, Mapping):
        return stated_model(written)
    if not isinstance(written, str):
        raise ValueError(f"expected a table of hints, or the path of a model; got {quoted(written)}.")
    try:
        return api.analyse(open_model(folder / written))
    except FileNotFoundError:
        raise _missing(written) from None


def _missing(path: object) -> ValueError:
    return ValueError(f"no file at {quoted(path)}. The path is relative to the rule file.")


def _with_ranges(shapes: object) -> object:
    def sized(size: object) -> object:
        if isinstance(size, list):
            return [structure(item, Range) if isinstance(item, dict) else item for item in size]
        return structure(size, Range) if isinstance(size, dict) else size

    return {name: sized(size) for name, size in shapes.items()} if isinstance(shapes, dict) else shapes
