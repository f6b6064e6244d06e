"""The task of a model that takes tokens."""

from autoep._support.text import quoted
from autoep.analysis.hints.decoding import scores_vocabulary
from autoep.analysis.hints.inputs import Input
from autoep.analysis.hints.outputs import SMALLEST_ALPHABET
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
        return TaskVerdict(None, "text", "it scores a vocabulary, either to fill gaps or to generate")

    per_token = [each for each in outputs if len(each.shape) == 3 and each.is_float and not each.is_vector]
    if any(scores_vocabulary(each, tokens) for each in per_token):
        return found("fill-mask", "it scores the whole vocabulary at each token, with no causal mask")
    if len(outputs) == 2 and all(each.shape[1:] == length and each.is_linear for each in outputs):
        return found("question-answering", "it gives two scores for each token: a start and an end")
    for each in per_token:
        if each.is_linear and each.width and not is_embedding(each):
            return found("token-classification", f"it gives {scores(each.width)} for each token")
    rows = [each for each in outputs if each.is_vector and each.width]
    for each in rows:
        if not is_embedding(each) and (each.is_linear or each.is_probability or each.width < 32):
            return found("text-classification", f"it takes tokens, and gives {scores(each.width)} for the whole text")
    for each in (*per_token, *rows):
        if each.width == tokens.width or is_embedding(each):
            return found("text-embedding", f"it takes tokens, and {quoted(each.name)} is vectors of {each.width}")
    return TaskVerdict(None, "text", "it takes tokens, but its outputs fit no known task")


def _speech(clues: Clues, tokens: Input) -> TaskVerdict | None:
    # Sound has at most a band axis beside time, and is long; an unknown size is 0.
    long = [each for each in clues.outputs if not 0 < max(each.shape, default=0) < _MEL_BANDS[0]]
    sounds = [each for each in long if sum(size != 1 for size in each.shape) <= 2 or not all(each.shape)]
    if any(each.says("audio", "wav", "waveform", "mel", "speech", "pcm") for each in sounds):
        return found("text-to-speech", "it takes tokens, and gives audio")
    if sounds and "ConvTranspose" in clues.operators:
        return found("text-to-speech", "it takes tokens, and upsamples them with transposed convolutions")
    banded = any(len(each.shape) == 3 and set(each.shape[1:]) & set(_MEL_BANDS) for each in clues.outputs)
    if banded and tokens.vocabulary < _LARGEST_ALPHABET and "Conv" in clues.operators:
        return found("text-to-speech", "it takes phonemes, and gives a spectrogram")
    return None
