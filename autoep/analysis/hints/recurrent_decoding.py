"""Whether a recurrent network is a decoder, or only reads a text or a stream."""

from collections.abc import Callable

from autoep.analysis.hints.inputs import Input, main_tokens, of_kind
from autoep.analysis.hints.outputs import SMALLEST_ALPHABET, Output, is_embedding_width
from autoep.analysis.hints.state import carries_state, may_be_state, without_state
from autoep.graph import operators as ops
from autoep.graph.flow import Flow

Answer = tuple[bool | None, str]

_SPECIAL_TOKENS = 4  # start, end, blank and padding may be read but not scored, or the reverse
_MOST_LAYERS = 16


def find_recurrent_decoding(flow: Flow, inputs: list[Input], outputs: Callable[[], list[Output]]) -> Answer | None:
    """The answer and its evidence, or None if nothing recurrent bears on it."""
    tokens = main_tokens(inputs) or _one_hot_tokens(inputs, flow)
    has_signal = bool(of_kind(inputs, "waveform", "spectrogram", "image"))
    states = may_be_state(inputs)
    if states and (tokens or not has_signal):
        handed_on = carries_state(inputs, outputs(), flow)
        if tokens and (handed_on or of_kind(inputs, "state")):
            results = without_state(outputs(), states)
            if any(scores_about(tokens.vocabulary, output) for output in results):
                return True, "it scores the next token, from a recurrent state"
            if handed_on and not has_signal and _runs_forwards(flow):
                return _step_without_vocabulary(results)
        elif handed_on and (answer := _step_on_vectors(inputs, outputs())):
            return answer
    if tokens is None or has_signal or tokens.vocabulary < SMALLEST_ALPHABET:
        return None
    if _is_short_window(tokens, flow) and not any(output.is_probability for output in outputs()):
        return None, "it convolves two or three tokens, as a transducer's predictor does in place of a state"
    if _is_causal_by_recurrence(flow) and any(output.units == tokens.vocabulary for output in outputs()):
        return True, "it scores the next token, from recurrent layers that only look back"
    return None


def _one_hot_tokens(inputs: list[Input], flow: Flow) -> Input | None:
    """Decoders of small alphabets often have no embedding table."""
    for model_input in of_kind(inputs, "other"):
        if model_input.type.name not in ("int32", "int64"):
            continue
        for node in flow.downstream(model_input.name).passed:
            if node.op == "OneHot" and (depth := flow.weight_path(node.input(1))) and depth[0].first_values():
                size = depth[0].first_values()[0]
                return model_input._replace(kind="tokens", vocabulary=int(size)) if 0 < size < 2**31 else None
    return None


def scores_about(vocabulary: int, output: Output) -> bool:
    slack = max(vocabulary // 50, min(_SPECIAL_TOKENS, vocabulary // 5))
    return output.units > _SPECIAL_TOKENS and abs(output.units - vocabulary) <= slack


def _step_without_vocabulary(results: list[Output]) -> Answer | None:
    """Tokens and a state go in and the state comes out, but nothing scores those same tokens."""
    labels = [output.units for output in results if output.is_linear and not is_embedding_width(output.units)]
    if not labels:
        return True, "it turns tokens and a recurrent state into the next state, as a transducer's predictor does"
    if max(labels) < SMALLEST_ALPHABET:
        return None  # a tagger, which reads its text in pieces
    return None, "it takes tokens and a recurrent state, and its scores may be labels or the next token"


def _step_on_vectors(inputs: list[Input], outputs: list[Output]) -> Answer | None:
    """The caller may make the token one-hot. Then a distribution comes out that is as wide as what went in."""
    widths = {model_input.type.shape[-1] for model_input in of_kind(inputs, "other") if model_input.type.shape}
    for output in outputs:
        if output.units > _SPECIAL_TOKENS and output.units in widths and output.after & (ops.SOFTMAXES | {"ArgMax"}):
            return True, f"it takes one of {output.units} symbols and a recurrent state, and scores the next"
    return None


def _is_short_window(tokens: Input, flow: Flow) -> bool:
    shape = tokens.type.shape or ()
    return len(shape) == 2 and shape[1] in (2, 3) and any(node.op in ops.CONVOLUTIONS for node in flow.nodes)


def _runs_forwards(flow: Flow) -> bool:
    directions = (node.attributes.get("direction", "forward") for node in flow.nodes if node.op in ops.RECURRENCES)
    return all(direction == "forward" for direction in directions)


def _is_causal_by_recurrence(flow: Flow) -> bool:
    """Whether positions meet only in one stack of forward layers. Keras writes two directions as two such layers."""
    layers = [node for node in flow.nodes if node.op in ops.RECURRENCES]
    if not 0 < len(layers) <= _MOST_LAYERS or not _runs_forwards(flow):
        return False
    if any(node.op in ops.CONVOLUTIONS | ops.ATTENTIONS or node.op == "ReverseSequence" for node in flow.nodes):
        return False
    sources = [frozenset(id(node) for node, _ in flow.upstream(layer.input(0)).ends) for layer in layers]
    return len(set(sources)) == len(sources)
