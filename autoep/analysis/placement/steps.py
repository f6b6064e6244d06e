"""The graph as a provider is shown it: what ONNX Runtime knows of each tensor before any data flows.

Names stand apart from facts. So the steps of repeated layers share one `FoldedNode`, which is judged once.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

from autoep.analysis.kernels import Use
from autoep.graph.element_types import UNKNOWN
from autoep.graph.types import Node

Axes = tuple[int | None, ...]


class Operand(NamedTuple):
    type: str = UNKNOWN
    shape: Axes | None = None  # None for a dynamic axis, or for a rank that was not traced
    static: bool = False
    opaque: bool = False  # its shape follows from values that are only known in a call
    unranked: bool = False  # ORT does not even know its rank
    constant: bool = False
    stored: bool = False  # a constant, or a dequantised one
    sizes: bool = False  # the result of shape arithmetic
    values: tuple[Any, ...] | None = None  # of a small constant
    nonzero: bool = False  # a constant in which some value is known not to be 0
    given: bool = True  # false for an optional input or output that is left out


ABSENT = Operand(static=True, constant=True, stored=True, given=False)


@attrs.frozen(eq=False)
class FoldedNode:
    """All that a provider goes by, of a node that is left after folding."""

    op: str
    attributes: Mapping[str, Any]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    work: int = 0
    sizes: bool = False  # it is shape arithmetic
    has_bodies: bool = False

    def input(self, slot: int) -> Operand:
        return self.inputs[slot] if slot < len(self.inputs) else ABSENT


def with_types_alone(use: Use, node: Node) -> FoldedNode:
    """The node without shapes. It passes every limit on shapes and constants."""

    def operands(names: tuple[str, ...], types: tuple[str, ...]) -> tuple[Operand, ...]:
        pairs = zip(names, types, strict=True)
        return tuple(Operand(kind, static=True, constant=True, stored=True, given=bool(name)) for name, kind in pairs)

    inputs = operands(node.inputs[: len(use.inputs)], use.inputs)
    return FoldedNode(node.op, node.attributes, inputs, operands(node.outputs, use.outputs))


class Step(NamedTuple):
    """A node in its place in the graph."""

    node: FoldedNode
    inputs: tuple[str, ...]  # and after them, what its bodies read from the graphs around them
    outputs: tuple[str, ...]
    bodies: tuple[list["Step"], ...] = ()

    def input(self, slot: int) -> str:
        return self.inputs[slot] if slot < len(self.node.inputs) else ""

    def computed_inputs(self) -> list[str]:
        return [name for slot, name in enumerate(self.inputs) if not self._is_constant(slot)]

    def _is_constant(self, slot: int) -> bool:
        return slot < len(self.node.inputs) and self.node.inputs[slot].constant
