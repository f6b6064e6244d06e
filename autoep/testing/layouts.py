"""Input shapes, and sizes for them. Many facts follow from these two, so they are chosen together."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple, get_args

from autoep.facts.traits import AxisRole

SHAPE_FACTS = (
    "workload.bounded_shapes",
    "workload.fixed_shapes",
    "workload.pinned_axes",
    "workload.batch",
    "model.static_shapes",
    "model.plain_input_names",
    "model.empty_inputs",
    "model.free_axis_roles",
    "model.dynamic_batch_only",
)
SHAPE_HINTS = ("static_shapes", "input_shapes", "free_axes")


class Layout(NamedTuple):
    hints: dict[str, Any]  # of `SHAPE_HINTS`
    shapes: dict[str, Any]  # the argument of `select`


def layouts(facts: Collection[str], batches: Sequence[int]) -> Iterator[Layout]:
    """Plainest first. They vary only in the ways that these facts can tell apart."""
    yield from (Layout(hints, {}) for hints in ({"static_shapes": True}, {"static_shapes": False}, {}))
    roles = get_args(AxisRole) if "model.free_axis_roles" in facts else ("batch", "sequence")
    names = ("x", "x:0") if "model.plain_input_names" in facts else ("x",)
    lasts = (8, 0) if "model.empty_inputs" in facts else (8,)
    for count in range(len(roles) + 1):
        for dynamic, name, last, size in product(combinations(roles, count), names, lasts, batches or (1,)):
            yield from _sized(dynamic, name, last, size)


def _sized(roles: Sequence[str], name: str, last: int, size: int) -> Iterator[Layout]:
    axes = [{"input": name, "index": index, "role": role} for index, role in enumerate(roles)]
    named = {
        "input_shapes": {name: [*roles, last]},
        "free_axes": [axis | {"name": axis["role"], "pinnable": True} for axis in axes],
    }
    yield Layout(named, {})
    if roles:
        bounded = {role: {"min": 1, "opt": size, "max": size * 2} for role in roles}
        yield Layout(named, dict.fromkeys(roles, size))
        yield Layout(named, bounded)
        for role in roles if len(roles) > 1 else ():
            yield Layout(named, {role: size})
            yield Layout(named, {role: bounded[role]})
            yield Layout(named, bounded | {role: size})
        if last:  # ORT cannot fix an axis that has no name
            unnamed = {
                "input_shapes": {name: [*(-1 for _ in roles), last]},
                "free_axes": [axis | {"pinnable": False} for axis in axes],
            }
            yield Layout(unnamed, {name: [*(size for _ in roles), last]})
