"""One node with its traced inputs, as the rule for its operator sees it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from autoep.graph.types import Node

MOST_VALUES = 64  # a larger tensor is data, not shape arithmetic

Dims = tuple[int, ...]


class Value(NamedTuple):
    shape: Dims
    data: tuple[Any, ...] | None = None  # flat, in row-major order


class Call:
    """Asking for what is not known raises `LookupError` or `ValueError`, which leaves the outputs unknown."""

    __slots__ = ("_unknown_size", "guessed", "node", "values")

    def __init__(self, node: Node, values: Mapping[str, Value], unknown_size: int) -> None:
        self.node, self.values, self.guessed = node, values, False
        self._unknown_size = unknown_size

    def has(self, slot: int) -> bool:
        return bool(self.node.input(slot))

    def value(self, slot: int) -> Value:
        return self.values[self.node.inputs[slot]]

    def shape(self, slot: int = 0) -> Dims:
        return self.value(slot).shape

    def data(self, slot: int) -> tuple[Any, ...] | None:
        value = self.values.get(self.node.input(slot))
        return value.data if value else None

    def ints(self, attribute: str, slot: int | None = None, default: Sequence[int] | None = None) -> Dims:
        """A list that older opsets hold in an attribute and newer ones in an input."""
        found = self.node.attributes.get(attribute, default)
        if slot is not None and self.has(slot):
            found = self.data(slot)
        if found is None or len(found) > 4096:
            raise LookupError(attribute)
        return tuple(map(int, found))

    def axis(self, default: int, rank: int) -> int:
        return range(rank)[self.node.integer("axis", default)]

    def guess(self) -> int:
        """A stand-in for a size or count that depends on the data."""
        self.guessed = True
        return self._unknown_size


ShapeRule = Callable[[Call], Value | list[Value]]


class ShapeRules(dict[str, ShapeRule]):
    def rule(self, operators: Iterable[str]) -> Callable[[ShapeRule], ShapeRule]:
        def register(function: ShapeRule) -> ShapeRule:
            self.update(dict.fromkeys(operators, function))
            return function

        return register


def is_small(shape: Dims) -> bool:
    return math.prod(shape) <= MOST_VALUES and all(size <= MOST_VALUES for size in shape)


def replaced(shape: Dims, axis: int, *sizes: int) -> Dims:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast(*shapes: Dims) -> Dims:
    """The shape that these broadcast to.

    Lenient: sizes that clash give the larger, since a typical input size need not be one that the model takes.
    """
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(0 if 0 in sizes else max(sizes) for sizes in columns)


def picked(value: Value, indices: Sequence[Sequence[int]], order: Sequence[int] | None = None) -> Value:
    """The elements at these indices along each axis, with the axes then put in `order`."""
    order = range(len(indices)) if order is None else order
    shape = tuple(len(indices[axis]) for axis in order)
    if value.data is None or not is_small(shape):
        return Value(shape)
    offsets = [[index * math.prod(value.shape[axis + 1 :]) for index in indices[axis]] for axis in order]
    return Value(shape, tuple(value.data[sum(place)] for place in product(*offsets)))


def expanded(value: Value, shape: Dims) -> Value:
    if value.data is None or not is_small(shape):
        return Value(shape)
    if value.shape == shape:
        return value
    padded = (1,) * (len(shape) - len(value.shape)) + value.shape
    repeats = [[index % own for index in range(size)] for own, size in zip(padded, shape, strict=True)]
    return picked(Value(padded, value.data), repeats)
