"""The graph as a provider is shown it: what ONNX Runtime knows of each tensor before any data flows."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from autoep.graph.element_types import UNKNOWN
from autoep.graph.types import Node

Axes = tuple[int | None, ...]


class Operand(NamedTuple):
    name: str
    type: str = UNKNOWN
    shape: Axes | None = None  # None for a free axis, or for a rank that was not traced
    static: bool = False
    opaque: bool = False  # its shape follows from values that are only known in a call
    unranked: bool = False  # ORT does not even know its rank
    constant: bool = False
    stored: bool = False  # a constant, or a dequantised one
    sizes: bool = False  # the result of shape arithmetic
    values: tuple[Any, ...] | None = None  # of a constant; only the first, if it is large


ABSENT = Operand("", static=True, constant=True, stored=True)


class FoldedNode(NamedTuple):
    """A node that is left after folding."""

    node: Node
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    work: int
    sizes: bool = False  # it is shape arithmetic
    bodies: tuple[list["FoldedNode"], ...] = ()
    captured: tuple[str, ...] = ()  # what its bodies read from the graphs around them

    @property
    def op(self) -> str:
        return self.node.op

    def input(self, slot: int) -> Operand:
        return self.inputs[slot] if slot < len(self.inputs) else ABSENT

    def reads(self) -> list[str]:
        return [*(operand.name for operand in self.inputs if not operand.constant), *self.captured]


def nested(steps: Iterable[FoldedNode]) -> Iterator[FoldedNode]:
    for step in steps:
        yield step
        for body in step.bodies:
            yield from nested(body)
