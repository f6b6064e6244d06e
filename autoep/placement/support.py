"""A provider's operator list, and its verdict on one node."""

import tomllib
from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple

from autoep.facts.fit import FitQuery
from autoep.facts.versions import leading_version, version_key
from autoep.files import shipped_rules
from autoep.graph import operators as ops
from autoep.placement.limits import Limit, Setting, applies, breach
from autoep.placement.steps import Step

# ORT expands these into their parts when a provider does not take them whole.
_PARTS = {
    "CastLike": ("Cast",),
    "HardSwish": ("HardSigmoid", "Mul"),
    "Mish": ("Softplus", "Tanh", "Mul"),
    "Swish": ("Sigmoid", "Mul"),
    "GroupNormalization": ("Reshape", "ReduceMean", "Sub", "Mul", "Add", "Sqrt", "Div"),
}


class OperatorList(NamedTuple):
    """One file of rules/operators. docs/placement.md explains the fields."""

    source: str
    runs: Literal["kernels", "partitions"]
    subgraphs: Literal["always", "asked", "never"]
    operators: Mapping[str, list[Limit]]
    every: list[Limit]
    qdq_groups: bool
    lenient: bool
    never_alone: frozenset[str]


@cache
def list_names() -> frozenset[str]:
    return frozenset(path.stem for path in (shipped_rules() / "operators").glob("*.toml"))


@cache
def load_list(name: str) -> OperatorList:
    table = tomllib.loads((shipped_rules() / "operators" / f"{name}.toml").read_text(encoding="utf-8"))
    operators: dict[str, list[Limit]] = {
        op: [] for op in ops.named(table.get("standard", ""), table.get("microsoft", ""))
    }
    for names, limits in table.get("limited", {}).items():
        for op in names.split():
            operators.setdefault(op, []).extend(limits if isinstance(limits, list) else [limits])
    if "types" in table:
        for limits in operators.values():
            if not any("types" in limit for limit in limits):
                limits.append({"types": table["types"]})
    return OperatorList(
        table["source"],
        table["runs"],
        table["subgraphs"],
        operators,
        table.get("every", []),
        table.get("qdq_groups", False),
        table.get("lenient", False),
        ops.named(table.get("never_alone", "")),
    )


class Support:
    """A list, narrowed to one ORT version, opset and set of options."""

    def __init__(self, query: FitQuery, opset: int) -> None:
        self.list = load_list(query.operators)
        self.enters_subgraphs = self.list.subgraphs == "always" or (self.list.subgraphs == "asked" and query.subgraphs)
        version = leading_version(query.ort_version or "")
        self._setting = Setting(version_key(version) if version else None, query.plugin, opset)
        self._every = [*self.list.every, *([{"inputs": "all", "static": True}] if query.static_only else [])]
        self._limits: dict[str, list[Limit]] = {}

    def refusal(self, step: Step, taken: Mapping[str, str]) -> str:
        """Why the provider leaves this step, or nothing. `taken` has the operator behind each tensor it makes."""
        why = self._refusal_as(step.op, step, taken)
        if why and step.op in _PARTS and not any(self._refusal_as(op, step, taken) for op in _PARTS[step.op]):
            return ""
        return why

    def _refusal_as(self, op: str, step: Step, taken: Mapping[str, str]) -> str:
        if op not in self.list.operators and not (self.list.lenient and _is_light(step)):
            return "not among its operators"
        if op not in self._limits:
            limits = (*self.list.operators.get(op, ()), *self._every)
            self._limits[op] = [limit for limit in limits if applies(limit, self._setting)]
        for limit in self._limits[op]:
            if why := breach(limit, step, self._setting, taken, self.list.qdq_groups):
                return why
        return ""


def _is_light(step: Step) -> bool:
    return ":" not in step.op and step.op not in ops.COMPUTE and not step.bodies
