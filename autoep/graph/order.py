"""Nodes in an order that they can run in. Files that ORT accepts are not always sorted."""

import heapq
from collections.abc import Iterable

from autoep.graph.types import Graph, Node


def execution_order(graph: Graph) -> list[Node]:
    """The file's order where that works. Nodes in a cycle come last."""
    nodes = graph.nodes
    if _is_sorted(nodes):
        return nodes

    made_by = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    waiting, dependants = [0] * len(nodes), [list[int]() for _ in nodes]
    for index, node in enumerate(nodes):
        for source in {made_by[name] for name in _reads(node) if name in made_by} - {index}:
            waiting[index] += 1
            dependants[source].append(index)
    ready, order = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        order.append(heapq.heappop(ready))
        for index in dependants[order[-1]]:
            waiting[index] -= 1
            if not waiting[index]:
                heapq.heappush(ready, index)
    return [nodes[index] for index in (*order, *(index for index, count in enumerate(waiting) if count))]


def _is_sorted(nodes: list[Node]) -> bool:
    """Walks backwards with the names still to be made, which stay few however long the graph is."""
    wanted: set[str] = set()
    for node in reversed(nodes):
        wanted.difference_update(node.outputs)
        wanted.update(_reads(node) if node.graphs else node.inputs)
    wanted.discard("")
    return wanted.isdisjoint([name for node in nodes for name in node.outputs])


def _reads(node: Node) -> Iterable[str]:
    """A subgraph also reads the tensors around it, without listing them."""
    if not node.graphs:
        return node.inputs
    inner = [scope for graph in node.graphs for scope in graph.nested()]
    own = {name for graph in inner for inner_node in graph.nodes for name in inner_node.outputs}
    return [
        *node.inputs,
        *(name for graph in inner for inner_node in graph.nodes for name in inner_node.inputs if name not in own),
    ]
