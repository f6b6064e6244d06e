"""Whether a graph generates token by token: as the whole loop, or as one step of it."""

from collections.abc import Callable

from autoep.graph import operators as ops
from autoep.graph.flow import Flow
from autoep.graph.types import Node, Tensor
from autoep.model.hints.inputs import Input, main_tokens, of_kind
from autoep.model.hints.outputs import Output
from autoep.text import quoted

_CHOOSERS = {"ArgMax", "TopK", "Multinomial"}
_COMPARISONS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_LARGEST_BODY = 20_000
_MOST_TRIED = 64  # of loops, carried values and comparisons: each costs a walk


def find_autoregression(flow: Flow, inputs: list[Input], outputs: Callable[[], list[Output]]) -> tuple[bool, str]:
    """The answer and its evidence. `outputs` costs a trace, so it is asked for last."""
    if search := next((node for node in flow.nodes if node.op in ops.SEARCHES), None):
        return True, f"it runs ORT's {search.op.removeprefix(ops.MS)} operator"
    loops = [node for node in flow.nodes if node.op in ("Loop", "Scan") and node.graphs]
    if any(_feeds_its_choice_back(loop, flow) for loop in loops[:_MOST_TRIED]):
        return True, "a loop picks from its scores, and feeds the choice into its next step"

    tokens, caches = main_tokens(inputs), of_kind(inputs, "cache")
    if caches and (tokens or not of_kind(inputs, "waveform", "spectrogram", "image")):
        return True, f"{quoted(caches[0].name)} is a key/value cache: it is extended, then attended to"
    if caches:
        return False, "its attention cache carries a stream along, and no token is fed back"
    state = of_kind(inputs, "state")
    if tokens and (state or _has_causal_mask(flow)) and any(scores_vocabulary(each, tokens) for each in outputs()):
        return True, f"it scores the next token, {'from a recurrent state' if state else 'under a causal mask'}"
    if state:
        return False, "it carries a recurrent state, but no token is fed back"
    return False, "it has no key/value cache, causal decoder or decoding loop"


def scores_vocabulary(output: Output, tokens: Input) -> bool:
    """Output layers are often padded, so near the size of the table is enough."""
    near = abs(output.width - tokens.vocabulary) <= tokens.vocabulary // 50
    return near and output.is_linear and len(output.shape) >= 2


def _feeds_its_choice_back(loop: Node, flow: Flow) -> bool:
    body = loop.graphs[0]
    skipped = 2 if loop.op == "Loop" else 0  # the trip count and the condition
    carried = list(zip(body.inputs[skipped:], body.outputs[skipped // 2 :], strict=False))
    for start, end in carried[:_MOST_TRIED]:
        chooser = next((node for node in flow.upstream(end).passed if node.op in _CHOOSERS), None)
        if chooser:
            reach = flow.downstream(start, most_steps=_LARGEST_BODY, through_compute=True)
            if reach.ends and chooser.input(0) in reach.names:
                return True
    return False


def _has_causal_mask(flow: Flow) -> bool:
    for node in flow.nodes:
        if node.op in ("Trilu", ops.MS + "Trilu", ops.MS + "GroupQueryAttention"):
            return True
        if node.op in ops.ATTENTIONS and (node.integer("unidirectional", 0) or node.integer("is_causal", 0)):
            return True
    comparisons = [node for node in flow.nodes if node.op in _COMPARISONS][:_MOST_TRIED]
    if any(all(_counts_positions(node.input(slot), flow) for slot in (0, 1)) for node in comparisons):
        return True
    return any(map(_is_triangle, flow.constants.values()))


def _counts_positions(name: str, flow: Flow) -> bool:
    """A mask from lengths or a sliding window compares positions on one side only."""
    reach = flow.upstream(name)
    if any(node.op == "Range" for node in reach.passed):
        return True
    constants = [flow.constants[each].first_values()[:4] for each in reach.names if each in flow.constants]
    return (0, 1, 2, 3) in constants


def _is_triangle(tensor: Tensor) -> bool:
    """A stored causal mask: its first row lets one position through, and shuts out all the rest."""
    side = tensor.dims[-1] if tensor.dims else 0
    if side < 4 or tensor.dims[-2:] != (side, side) or tensor.size != side * side:
        return False
    row = tensor.first_values()[:side]
    return (
        len(row) >= 4
        and len(set(row[1:])) == 1
        and row[0] != row[1]
        and (len(tensor.dims) > 2 or row[1] != 0 or row[0] is True)
    )
