"""What the graph does with an input's values, before any layer has mixed them with others."""

from typing import NamedTuple

from autoep.graph import operators as ops
from autoep.graph.flow import Flow
from autoep.graph.types import Graph, Node

_KEEP_VALUES = ops.RESHAPES | ops.named("Slice Gather Expand Tile Split")
_ORDERINGS = ops.named("Less LessOrEqual Greater GreaterOrEqual")
_MOST_STEPS = 200


class Usage(NamedTuple):
    rows: int | None  # of the smallest table that it indexes
    indexes: bool
    equals: tuple[float, ...]  # the constants that it is tested against
    is_length: bool
    is_factor: bool
    needs_positive: bool
    is_attention_bias: bool
    is_scaled_from_bytes: bool


def find_usage(name: str, graph: Graph, flow: Flow) -> Usage:
    uses = _uses(name, flow)

    def constants(op: str) -> list[float]:
        others = (flow.weight(node.input(1 - slot)) for node, slot in uses if node.op == op and slot < 2)
        return [value for other in others if other and other.size <= 4 for value in other.first_values()]

    def counts_up(tensor: str) -> bool:
        return any(node.op == "Range" for node in flow.upstream(tensor).passed[:6])

    lookups = [node for node, slot in uses if (node.op in ops.LOOKUPS and slot == 1) or node.op == "OneHot"]
    return Usage(
        rows=min(filter(None, (_rows(node, graph, flow) for node in lookups)), default=None),
        indexes=bool(lookups),
        equals=tuple(constants("Equal")),
        is_length=any(
            (node.op in _ORDERINGS and counts_up(node.input(1 - slot))) or (node.op in ops.RECURRENCES and slot == 4)
            for node, slot in uses
        ),
        is_factor=bool(uses) and all(node.op == "Mul" or (node.op, slot) == ("Div", 1) for node, slot in uses),
        needs_positive=any(
            node.op in ("Log", "Sqrt", "Reciprocal") or (node.op, slot) in (("Div", 1), ("Pow", 0))
            for node, slot in uses
        ),
        is_attention_bias=any(
            node.op == "Add" and any(after.op in ops.SOFTMAXES for after, _ in _uses(node.outputs[0], flow))
            for node, _ in uses
        ),
        is_scaled_from_bytes=any(100 < value < 257 for value in constants("Div") + constants("Sub"))
        or any(1 / 257 < value < 1 / 100 for value in constants("Mul")),
    )


def _uses(name: str, flow: Flow) -> list[tuple[Node, int]]:
    """The nodes that take the values as they came, each with the slot that they arrive at."""
    uses, names = [], [name]
    for tensor in names:
        for node in flow.readers(tensor):
            slot = flow.slot_of(node, tensor)
            if node.op in _KEEP_VALUES and slot == 0:
                names += filter(None, node.outputs[: max(_MOST_STEPS - len(names), 0)])
            elif node.op not in ops.MEASURES and node.outputs:
                uses.append((node, slot))
    return uses


def _rows(lookup: Node, graph: Graph, flow: Flow) -> int | None:
    if lookup.op == "OneHot":
        depth = flow.weight(lookup.input(1))
        return next(map(int, depth.first_values()), None) if depth else None
    table = flow.weight(lookup.input(0))
    dims = table.dims if table else graph.type_of(lookup.input(0)).shape or ()
    axis = lookup.integer("axis", 0)
    size = dims[axis] if -len(dims) <= axis < len(dims) else None
    return size if isinstance(size, int) else None
