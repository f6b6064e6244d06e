"""Whether a graph generates token by token: as the whole loop, or as one step of it."""

from collections.abc import Callable

from autoep._support.text import quoted
from autoep.analysis.hints.inputs import Input, main_tokens, of_kind, words
from autoep.analysis.hints.outputs import SMALLEST_ALPHABET, Output, is_embedding_width
from autoep.analysis.hints.recurrent_decoding import find_recurrent_decoding
from autoep.analysis.hints.state import influence
from autoep.graph import operators as ops
from autoep.graph.flow import Flow, Reach
from autoep.graph.types import Node, Tensor

_CHOOSERS = {"ArgMax", "TopK", "Multinomial"}
_COMPARISONS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_MOST_TRIED = 64  # of loops, carried values and comparisons: each costs a walk


def find_autoregression(
    flow: Flow, inputs: list[Input], outputs: Callable[[], list[Output]]
) -> tuple[bool | None, str]:
    """The answer and its evidence. `outputs` costs a trace, so it is asked for last."""
    if search := next(iter(flow.nodes_of(ops.SEARCHES)), None):
        return True, f"it runs ORT's {search.op.removeprefix(ops.MS)} operator"
    loops = [node for node in flow.nodes_of(("Loop", "Scan")) if node.graphs]
    if any(_feeds_its_choice_back(loop, flow) for loop in loops[:_MOST_TRIED]):
        return True, "a loop picks from its scores, and feeds the choice into its next step"

    tokens, caches = main_tokens(inputs), of_kind(inputs, "cache")
    if caches and (tokens or not of_kind(inputs, "waveform", "spectrogram", "image")):
        return True, f"{quoted(caches[0].name)} is a key/value cache: it is extended, then attended to"
    if caches:
        return False, "its attention cache carries a stream along, and no token is fed back"
    if _unrolls_its_steps(flow):
        return True, "one layer scores again and again, each time from the choice that it made before"
    if recurrent := find_recurrent_decoding(flow, inputs, outputs):
        return recurrent
    if tokens or not of_kind(inputs, "waveform", "spectrogram", "image"):
        masks = [model_input.name for model_input in of_kind(inputs, "other") if _is_square(model_input)]
        causal = _has_causal_mask(flow) or any("causal" in words(name) for name in masks)
        if (causal or masks) and any(scores_vocabulary(output, tokens) for output in outputs()):
            if not causal:
                return None, f"it scores a vocabulary, and whether that is causal depends on {quoted(masks[0])}"
            return True, "it scores the next token, under a causal mask"
    if of_kind(inputs, "state"):
        return False, "it carries a recurrent state, but no token is fed back"
    return False, "it has no key/value cache, causal decoder or decoding loop"


def scores_vocabulary(output: Output, tokens: Input | None) -> bool:
    """Whether an output has a score for each token.

    Output layers are often padded, so near the size of the table is enough. With embeddings for input, it is
    enough to be wider than any hidden state.
    """
    if tokens is None:
        return output.units >= 1000 and not is_embedding_width(output.units)
    return abs(output.units - tokens.vocabulary) <= tokens.vocabulary // 50 and output.units >= SMALLEST_ALPHABET


def _is_square(mask: Input) -> bool:
    shape = mask.type.shape or ()
    return len(shape) >= 3 and shape[-1] == shape[-2] and shape[-1] not in (None, 1)


def _feeds_its_choice_back(loop: Node, flow: Flow) -> bool:
    body = loop.graphs[0]
    skipped = 2 if loop.op == "Loop" else 0  # the trip count and the condition
    carried = list(zip(body.inputs[skipped:], body.outputs[skipped // 2 :], strict=False))
    for start, end in carried[:_MOST_TRIED]:
        chooser = next((node for node in flow.upstream(end).passed if node.op in _CHOOSERS), None)
        if chooser:
            reach = influence(start, flow)
            if reach.ends and chooser.input(0) in reach.names:
                return True
    return False


def _unrolls_its_steps(flow: Flow) -> bool:
    """A traced export repeats the loop's body. A residual quantiser chains its choices too, but by a new table each."""
    choosers: dict[int, Node] = {}  # by the weights of the layer whose scores they pick from
    for chooser in [node for node in flow.nodes_of(_CHOOSERS) if node.outputs][:_MOST_TRIED]:
        for layer, _ in flow.upstream(chooser.input(0)).ends[:1]:
            stored = flow.weight_path(layer.input(ops.weight_slot(layer))) if layer.op in ops.PRODUCTS else None
            earlier = choosers.setdefault(id(stored[0]), chooser) if stored else chooser
            if earlier is not chooser and layer.input(0) in influence(earlier.outputs[-1], flow).names:
                return True
    return False


def _has_causal_mask(flow: Flow) -> bool:
    if flow.operators & ops.named("Trilu", "Trilu GroupQueryAttention"):
        return True
    if any(node.integer("unidirectional", 0) or node.integer("is_causal", 0) for node in flow.nodes_of(ops.ATTENTIONS)):
        return True
    comparisons = flow.nodes_of(_COMPARISONS)[:_MOST_TRIED]
    if any(all(_counts_positions(node.input(slot), flow) for slot in (0, 1)) for node in comparisons):
        return True
    triangles = [name for name, tensor in flow.constants.items() if _is_triangle(tensor)][:_MOST_TRIED]
    return any(_masks_attention(flow.downstream(name)) for name in triangles)


def _masks_attention(reach: Reach) -> bool:
    """An identity matrix starts as a triangle does, but is multiplied by."""
    return any(node.op in ops.SOFTMAXES for node in reach.passed) or any(n.op in ops.ATTENTIONS for n, _ in reach.ends)


def _counts_positions(name: str, flow: Flow) -> bool:
    """A mask from lengths or a sliding window compares positions on one side only."""
    reach = flow.upstream(name)
    if any(node.op == "Range" for node in reach.passed):
        return True
    constants = [flow.constants[source].first_values()[:4] for source in reach.names if source in flow.constants]
    return (0, 1, 2, 3) in constants


def _is_triangle(tensor: Tensor) -> bool:
    """A stored causal mask: its first row lets one position through, and shuts out all the rest."""
    side = tensor.dims[-1] if tensor.dims else 0
    if side < 4 or tensor.dims[-2:] != (side, side) or tensor.size != side * side:
        return False
    row = tensor.first_values()[:side]
    return len(row) >= 4 and len(set(row[1:])) == 1 and row[0] != row[1]
