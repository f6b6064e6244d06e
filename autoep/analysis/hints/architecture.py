"""The family of a model, by where its weights are."""

from autoep._support.text import counted
from autoep.analysis.hints.inputs import is_attention_product
from autoep.analysis.hints.weights import weight_count
from autoep.facts.traits import Architecture
from autoep.graph import operators as ops
from autoep.graph.flow import Flow
from autoep.graph.types import Graph, Node

# A detector with one attention block in its neck is still a CNN; a transformer behind a CNN backbone is not.
_TRANSFORMER_DENSE_SHARE = 1 / 3
_NEARBY = 24  # casts, masks and dropout stand between a softmax and its product


def count_attention(flow: Flow) -> int:
    """Count the fused attention nodes, and the softmaxes whose result weights another tensor."""
    return len(flow.nodes_of(ops.ATTENTIONS)) + sum(_mixes(node, flow) for node in flow.nodes_of(ops.SOFTMAXES))


def _mixes(softmax: Node, flow: Flow) -> bool:
    nearest = flow.downstream(softmax.outputs[0], most_steps=_NEARBY).ends[:1] if softmax.outputs else []
    return any(is_attention_product(node, flow) for node, _ in nearest)


def _is_cell(body: Graph) -> bool:
    present = {node.op for node in body.nodes}
    return "Tanh" in present and bool(present & ops.PRODUCTS)


def find_architecture(flow: Flow, attention: int) -> tuple[Architecture | None, str]:
    present = flow.operators
    if present & ops.TREES and not (attention or present & (ops.CONVOLUTIONS | ops.RECURRENCES)):
        return "trees", "it has a tree ensemble operator"
    convolved, recurrent, dense = (
        sum(weight_count(node, flow) for node in flow.nodes_of(family))
        for family in (ops.CONVOLUTIONS, ops.RECURRENCES, ops.PRODUCTS | ops.PROJECTING_ATTENTIONS)
    )
    if attention and dense >= _TRANSFORMER_DENSE_SHARE * (convolved + recurrent + dense):
        return "transformer", f"it has {counted(attention, 'attention block')} among dense layers"
    if present & ops.RECURRENCES and recurrent >= convolved:
        return "recurrent", "recurrent layers hold more weights than convolutions do"
    if not convolved and any(_is_cell(body) for node in flow.nodes_of(("Loop", "Scan")) for body in node.graphs):
        return "recurrent", "a loop applies a dense layer and tanh at each step"
    if present & ops.CONVOLUTIONS:
        return "convolutional", "convolutions outweigh any attention and recurrence"
    return None, "it has no convolution, attention, recurrent layer or tree ensemble"
