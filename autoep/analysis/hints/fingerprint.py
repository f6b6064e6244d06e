"""A digest of a graph's structure, for rules that name one model.

Users store fingerprints in rule files, so what goes into one must never change.
"""

import hashlib
from collections.abc import Iterator

from autoep.analysis.hints.weights import count_floats
from autoep.graph.operators import ML
from autoep.graph.types import Graph, LongList, Node, Tensor, constant_of


def find_fingerprint(graph: Graph) -> str:
    """A digest of operators, attributes, wiring, and types and shapes of inputs and weights; not names or values."""
    digest = hashlib.sha256()
    for part in _parts(graph, {"": 0}):
        digest.update(ascii(part).encode())
    return digest.hexdigest()[:16]


def _parts(graph: Graph, numbers: dict[str, int]) -> Iterator[object]:
    """Each tensor is numbered where it first appears, so that neither names nor the order of weights matter."""

    def number(name: str) -> object:
        first = name not in numbers
        place = numbers.setdefault(name, len(numbers))
        return (place, _plain(graph.initializers[name])) if first and name in graph.initializers else place

    for name in graph.inputs:
        kind = graph.type_of(name)
        yield number(name), kind.name, kind.shape and [axis if isinstance(axis, int) else None for axis in kind.shape]
    for node in graph.nodes:
        yield node.op, [*map(number, node.inputs)], [*map(number, node.outputs)]
        for name, value in _attributes(node):
            yield name, _plain(value)
            if isinstance(value, Graph):
                yield from _parts(value, numbers)
    yield [*map(number, graph.outputs)]


def _attributes(node: Node) -> list[tuple[str, object]]:
    """The attributes that count.

    Constants and classical models keep their weights in attributes, where only the size counts.
    """
    if node.op == "Constant":
        return [("value", constant_of(node))]
    found = sorted(node.attributes.items(), key=lambda item: item[0])
    if not node.op.startswith(ML):
        return found
    return [(name, LongList(count_floats(value)) if type(value) is tuple else value) for name, value in found]


def _plain(value: object) -> object:
    """The value as literals, whose spelling the language fixes. A class of ours would be spelled with its name."""
    if isinstance(value, Tensor):
        return value.type.name, value.dims
    if isinstance(value, LongList):
        return "list", value.floats
    if isinstance(value, Graph):
        return "graph"
    return tuple(value) if isinstance(value, tuple) else value
