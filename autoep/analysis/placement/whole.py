"""Whether a provider surely takes a whole graph. The operators and their types often tell, with no folding."""

from collections.abc import Mapping, Sequence

from autoep.analysis.kernels import Use
from autoep.analysis.placement.steps import FoldedNode, with_types_alone
from autoep.analysis.placement.support import Support
from autoep.graph import operators as ops
from autoep.graph.element_types import UNKNOWN
from autoep.graph.types import Graph, Node

_ALWAYS_REMOVED = ("Identity", "Dropout")
_MAYBE_REMOVED = ops.named("Identity Dropout Cast CastLike Expand")


def kinds_of_node(uses: Mapping[Use, Sequence[Node]]) -> list[FoldedNode] | None:
    """One for each kind that can be left after folding. None if there is a subgraph, or a type is not known."""
    kinds = []
    for use, nodes in uses.items():
        if use.op in _ALWAYS_REMOVED:
            continue
        if UNKNOWN in use.inputs + use.outputs and not all(_lacks_no_type(use, node) for node in nodes):
            return None
        has_several_outputs = len(use.outputs) > 1  # of which each node may leave out others
        distinct = {
            (id(node.attributes), has_several_outputs and tuple(map(bool, node.outputs))): node for node in nodes
        }.values()
        if any(node.graphs for node in distinct):
            return None
        kinds += [with_types_alone(use, node) for node in distinct]
        if use.op == "MatMul" and any("float" in kind for kind in use.inputs):  # with a bias it becomes a Gemm
            gemm = Use("Gemm", use.inputs[:1] * 3, use.outputs[:1])
            kinds.append(with_types_alone(gemm, Node("Gemm", ("a", "b", "c"), ("y",) * len(gemm.outputs), {})))
    return kinds


def _lacks_no_type(use: Use, node: Node) -> bool:
    tensors = zip(node.inputs + node.outputs, use.inputs + use.outputs, strict=True)
    return not any(name and kind == UNKNOWN for name, kind in tensors)


def takes_all(kinds: Sequence[FoldedNode], support: Support) -> bool:
    """False also where that depends on shapes, constants or neighbours, which only the folded graph has."""
    if support.list.never_alone:
        return False
    return all(support.needs_no_shapes(node.op) and not support.refusal(node) for node in kinds)


def computes_an_output(graph: Graph, order: Sequence[Node]) -> bool:
    """Whether a node that ORT keeps leads from the values of an input to an output. If so, there is work."""
    passed_on, computed = set(graph.inputs), set[str]()
    for op, inputs, outputs, _, _ in order:
        if op in ops.MEASURES:
            continue
        if op in _MAYBE_REMOVED:
            for reached in (passed_on, computed):
                if not reached.isdisjoint(inputs[:1]):
                    reached.update(filter(None, outputs[:1]))
        elif not (computed.isdisjoint(inputs) and passed_on.isdisjoint(inputs)):
            computed.update(outputs)
            computed.discard("")
    return not computed.isdisjoint(graph.outputs)
