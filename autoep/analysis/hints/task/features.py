"""A second look at inputs that are features already, so that their first layer says little.

It serves the task alone. The kinds of `classify_inputs` also set the nominal sizes, to which tuning results are bound.
"""

from autoep.analysis.hints.inputs import FOURIER_BINS, FREQUENCY_WORDS, Input, is_disguised_spectrogram, of_kind, words
from autoep.analysis.hints.outputs import SMALLEST_ALPHABET
from autoep.analysis.hints.task.clues import Clues
from autoep.graph import operators as ops
from autoep.graph.flow import Flow

_FILTER_BANKS = {40, 80}
_AGENT_WORDS = {"obs", "observation", "observations", "action", "actions", "policy", "latent", "noise"}
_FEWEST_BANDS = 32
_WIDEST_ROW = 127  # beyond it, a row is as likely an embedding, a frame of sound or a flattened picture


def with_spectrograms(inputs: list[Input], flow: Flow) -> list[Input]:
    """The same inputs, with those marked as spectrograms that are laid out as one."""
    if not inputs or of_kind(inputs, "tokens"):  # what stands beside tokens is an encoder's output, of any width
        return inputs
    first, *others = inputs  # those that follow are states, lengths and the like
    if is_disguised_spectrogram(first) or _is_spectrogram(first, flow):
        return [first._replace(kind="spectrogram"), *others]
    return inputs


def _is_spectrogram(model_input: Input, flow: Flow) -> bool:
    shape = model_input.type.shape or ()
    if model_input.kind != "other" or "float" not in model_input.type.name:
        return False
    ends = flow.downstream(model_input.name).ends
    if not ends or ends[0][0].op in ops.ESTIMATORS:
        return False
    if len(shape) < 3:
        return bool(FOURIER_BINS.intersection(shape)) and any(node.op in ops.RECURRENCES for node in flow.nodes)
    if any(words(axis) & FREQUENCY_WORDS for axis in shape if isinstance(axis, str)):
        return True
    sides = [size for size in shape[1:] if size != 1]
    if FOURIER_BINS.intersection(sides) or (len(sides) <= 2 and _FILTER_BANKS.intersection(sides)):
        return len(set(sides)) == len(sides)  # a square is a picture
    kernel = flow.weight_of(ends[0][0])
    return kernel is not None and len(kernel.dims) == 4 and kernel.dims[1] == 1 and _is_frames_by_bands(sides)


def _is_frames_by_bands(sides: list[int | str | None]) -> bool:
    """No picture is four times as tall as it is wide."""
    sizes = [size for size in sides if isinstance(size, int)]
    return len(sides) == len(sizes) == 2 and sizes[1] >= _FEWEST_BANDS and sizes[0] >= 4 * sizes[1]


def is_dense_network_on_rows(clues: Clues) -> bool:
    """Whether dense layers alone turn a short row of numbers into a few."""
    layers = [node for node in clues.flow.nodes if node.op in ops.COMPUTE]
    if len(layers) < 2 or not all(node.op in ops.PRODUCTS and clues.flow.weight_of(node) for node in layers):
        return False
    names = [tensor.name for tensor in clues.inputs] + [tensor.name for tensor in clues.outputs]
    if any(words(name) & _AGENT_WORDS for name in names) or not clues.outputs:
        return False
    shapes = [model_input.type.shape for model_input in of_kind(clues.inputs, "other")]
    if len(shapes) < len(clues.inputs) or not all(shape and len(shape) <= 2 for shape in shapes):
        return False
    columns = [shape[-1] for shape in shapes if shape]
    if not all(isinstance(count, int) and count <= _WIDEST_ROW for count in columns):
        return False
    return all(len(output.shape) <= 2 and output.width < SMALLEST_ALPHABET for output in clues.outputs)
