"""Expanding a model's local functions in place, as ORT does before it assigns providers."""

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

from autoep.graph.operators import MS
from autoep.graph.types import Graph, Node
from autoep.model.reading.limits import check_nesting, check_nodes


class Function(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: list[Node]
    defaults: Mapping[str, Any]


class AttributeReference(NamedTuple):
    """In a function's body: the value that the caller gives this attribute."""

    name: str


def inline_functions(graph: Graph, functions: Mapping[str, Function]) -> Graph:
    # ORT prefers its own kernel to a function of the same name.
    inliner = _Inliner({name: body for name, body in functions.items() if not name.startswith(MS)})
    inliner.measure(graph.nodes, 0)
    return inliner.graph(graph, lambda name: name, {}, 0)


class _Inliner:
    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions
        self._sizes: dict[str, int] = {}
        self._calls = count()
        self._visited = 0

    def measure(self, nodes: list[Node], depth: int) -> int:
        """The size once expanded. A few functions can stand for billions of nodes, so this comes first."""
        check_nesting(depth)
        total = 0
        for node in nodes:
            if node.op in self._functions and node.op not in self._sizes:
                self._sizes[node.op] = self.measure(self._functions[node.op].nodes, depth + 1)
            total += 1 + self._sizes.get(node.op, 0) + sum(self.measure(each.nodes, depth + 1) for each in node.graphs)
            check_nodes(total)
        return total

    def graph(self, graph: Graph, rename: Callable[[str], str], given: Mapping[str, Any], depth: int) -> Graph:
        return Graph(
            list(self._nodes(graph.nodes, rename, given, depth)),
            tuple(map(rename, graph.inputs)),
            tuple(map(rename, graph.outputs)),
            {rename(name): tensor for name, tensor in graph.initializers.items()},
            {rename(name): kind for name, kind in graph.types.items()},
        )

    def _nodes(
        self, nodes: list[Node], rename: Callable[[str], str], given: Mapping[str, Any], depth: int
    ) -> Iterator[Node]:
        check_nesting(depth)
        for node in nodes:
            self._visited += 1
            check_nodes(self._visited)
            attributes = {}
            for name, value in node.attributes.items():
                if isinstance(value, AttributeReference):
                    value = given.get(value.name)
                if isinstance(value, Graph):
                    value = self.graph(value, rename, given, depth + 1)
                if value is not None:
                    attributes[name] = value
            inputs, outputs = tuple(map(rename, node.inputs)), tuple(map(rename, node.outputs))
            if function := self._functions.get(node.op):
                inner = self._renamer(function, inputs, outputs)
                yield from self._nodes(function.nodes, inner, {**function.defaults, **attributes}, depth + 1)
            else:
                graphs = tuple(value for value in attributes.values() if isinstance(value, Graph))
                yield Node(node.op, inputs, outputs, attributes, graphs)

    def _renamer(self, function: Function, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Callable[[str], str]:
        """From the names in a function's body to those of one call of it."""
        names = dict.fromkeys(("", *function.inputs), "")  # inputs that the call leaves out are absent
        names |= {inner: outer for inner, outer in zip(function.outputs, outputs, strict=False) if outer}
        names |= dict(zip(function.inputs, inputs, strict=False))
        call = next(self._calls)
        return lambda name: names.get(name, f"{name}#{call}")
