"""The shipped lists of the operators that each provider takes."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from autoep._support.files import read_shipped, shipped_rules
from autoep.facts.fit import Limit, OperatorList
from autoep.frozen import FrozenDict
from autoep.graph.operators import named
from autoep.providers.specs import SPECS


def operator_lists_for(kinds: Iterable[str]) -> FrozenDict[str, OperatorList]:
    return FrozenDict({name: load_operator_list(name) for kind in kinds for name in SPECS[kind].operator_lists})


@cache
def load_operator_list(name: str) -> OperatorList:
    table = read_shipped(shipped_rules() / "operators" / f"{name}.toml")
    operators: dict[str, list[Limit]] = {op: [] for op in named(table.get("standard", ""), table.get("microsoft", ""))}
    for names, limits in table.get("limited", {}).items():
        for op in names.split():
            operators.setdefault(op, []).extend(limits if isinstance(limits, list) else [limits])
    if "types" in table:
        for limits in operators.values():
            if not any("types" in limit for limit in limits):
                limits.append({"types": table["types"]})
    return OperatorList(
        source=table["source"],
        runs=table["runs"],
        subgraphs=table["subgraphs"],
        operators=FrozenDict({op: _frozen(limits) for op, limits in operators.items()}),
        every=_frozen(table.get("every", [])),
        qdq_groups=table.get("qdq_groups", False),
        lenient=table.get("lenient", False),
        never_alone=named(table.get("never_alone", "")),
    )


def _frozen(value: Any) -> Any:
    """Every decision in the process shares these."""
    if isinstance(value, dict):
        return FrozenDict({key: _frozen(item) for key, item in value.items()})
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
