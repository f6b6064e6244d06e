"""The task of a model that takes tokens."""

from autoep._support.text import quoted
from autoep.analysis.hints.decoding import scores_vocabulary
from autoep.analysis.hints.inputs import Input
from autoep.analysis.hints.outputs import SMALLEST_ALPHABET, Output, is_embedding_width
from autoep.analysis.hints.task.clues import Clues, TaskVerdict, found, is_embedding, scores

_LARGEST_ALPHABET = 2000  # phonemes and letters, as against words
_SMALLEST_VOCABULARY = 5000
_MEL_BANDS = (80, 100)


def text_task(clues: Clues, tokens: Input) -> TaskVerdict:
    outputs, length = clues.outputs, clues.input_shapes.get(tokens.name, (0,))[-1:]
    reads_sequences = clues.attention or clues.architecture is not None
    bag_of_words = tokens.vocabulary >= _SMALLEST_VOCABULARY and len(tokens.type.shape or ()) > 1 and length != (1,)
    if tokens.vocabulary < SMALLEST_ALPHABET or not (reads_sequences or bag_of_words):
        return TaskVerdict(None, None, "it looks integers up in a table, but they need not be text")
    if speech := _speech(clues, tokens):
        return speech
    if clues.autoregressive is None:
        return TaskVerdict(None, "text", "its scores may serve to read a text, or to generate one")

    per_token = [output for output in outputs if len(output.shape) == 3 and output.is_float and not output.is_vector]
    if clues.architecture != "recurrent" and any(scores_vocabulary(output, tokens) for output in per_token):
        return found("fill-mask", "it scores the whole vocabulary at each token, with no causal mask")
    if len(outputs) == 2 and all(output.shape[1:] == length and output.is_linear for output in outputs):
        return found("question-answering", "it gives two scores for each token: a start and an end")
    for output in outputs:
        if _labels_each_token(output, per_token, length):
            return found("token-classification", f"it gives {scores(output.channels or output.width)} for each token")
    if per_token and not per_token[0].is_linear and not any(map(_is_plainly_scores, outputs)):
        outputs = per_token[:1]  # beside its hidden states, an encoder may give a decoder its keys and first state
    rows = [output for output in outputs if output.is_vector and output.width]
    for output in rows:
        if not is_embedding(output) and (output.is_linear or output.is_probability or output.width < 32):
            return found("text-classification", f"it takes tokens, and gives {scores(output.width)} for the whole text")
    for output in (*per_token, *rows):
        if output.width == tokens.width or is_embedding(output):
            return found("text-embedding", f"it takes tokens, and {quoted(output.name)} is vectors of {output.width}")
    return TaskVerdict(None, "text", "it takes tokens, but its outputs fit no known task")


def _labels_each_token(output: Output, per_token: list[Output], length: tuple[int, ...]) -> bool:
    if not output.is_linear:
        return False
    if output in per_token:
        beside_hidden_states = not per_token[0].is_linear and not _is_plainly_scores(output)
        row = output._replace(shape=(1, output.channels or output.width))
        return row.width > 0 and not is_embedding(row) and not beside_hidden_states
    # Flattened to a row for each token, or cut down to the best label or the one score of each.
    sizes = tuple(size for size in output.shape if size != 1)
    if not 0 < output.channels < _LARGEST_ALPHABET or length == (output.channels,):
        return False
    return sizes == length or (sizes == (*length, output.channels) and not is_embedding_width(output.channels))


def _is_plainly_scores(output: Output) -> bool:
    return output.is_linear and (output.is_probability or output.says("logits") or output.channels < 32)


def _speech(clues: Clues, tokens: Input) -> TaskVerdict | None:
    # Sound has at most a band axis beside time, and is long; an unknown size is 0.
    long = [output for output in clues.outputs if not 0 < max(output.shape, default=0) < _MEL_BANDS[0]]
    sounds = [output for output in long if sum(size != 1 for size in output.shape) <= 2 or not all(output.shape)]
    if any(output.says("audio", "wav", "waveform", "mel", "speech", "pcm") for output in sounds):
        return found("text-to-speech", "it takes tokens, and gives audio")
    if sounds and "ConvTranspose" in clues.operators:
        return found("text-to-speech", "it takes tokens, and upsamples them with transposed convolutions")
    banded = any(len(output.shape) == 3 and set(output.shape[1:]) & set(_MEL_BANDS) for output in clues.outputs)
    if banded and tokens.vocabulary < _LARGEST_ALPHABET and "Conv" in clues.operators:
        return found("text-to-speech", "it takes phonemes, and gives a spectrogram")
    return None
