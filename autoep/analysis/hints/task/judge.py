"""From what the inputs carry to the judge for that modality."""

from collections.abc import Mapping

from autoep.analysis.hints.inputs import main_tokens, of_kind
from autoep.analysis.hints.recurrent_decoding import scores_about
from autoep.analysis.hints.state import carries_state, could_feed
from autoep.analysis.hints.task.audio import audio_task
from autoep.analysis.hints.task.clues import Clues, TaskVerdict, found
from autoep.analysis.hints.task.declared import declared_task
from autoep.analysis.hints.task.features import is_dense_network_on_rows, with_spectrograms
from autoep.analysis.hints.task.text import text_task
from autoep.analysis.hints.task.vision import vision_task
from autoep.graph import operators as ops

_TABULAR_EXPORTERS = ("skl2onnx", "onnxmltools", "catboost")
_TEXT_OPERATORS = {"TfIdfVectorizer", ops.MS + "Tokenizer", "StringSplit"}


def find_task(clues: Clues, metadata: Mapping[str, str], producer: str) -> TaskVerdict:
    if not clues.autoregressive:  # a one-hot token may be as wide as a filter bank
        clues = clues._replace(inputs=with_spectrograms(clues.inputs, clues.flow))
    sounds, images = of_kind(clues.inputs, "waveform", "spectrogram"), of_kind(clues.inputs, "image")
    if sounds:  # the frames that a streaming convolution keeps can look like a picture, but they come back
        images = [image for image in images if not any(could_feed(output, image) for output in clues.outputs)]
    tokens = main_tokens(clues.inputs)
    if declared := declared_task(metadata, clues):
        return declared
    if _is_classical(clues, producer) and not (sounds or images):
        if clues.operators & _TEXT_OPERATORS:
            return found("text-classification", "it counts the words of a text, and feeds them to a classical model")
        return found("tabular", "it is a classical machine-learning pipeline")
    if tokens and (sounds or images) and not clues.autoregressive:
        if sounds and "ConvTranspose" in clues.operators:
            return text_task(clues, tokens)  # a voice to imitate
        return TaskVerdict(None, "vision" if images else "audio", "it takes text as well, and fits no single task")
    if images:
        return vision_task(clues, images[0])
    if sounds:
        return audio_task(clues, sounds[0])
    if clues.autoregressive:
        if _only_predicts_a_state(clues):
            return TaskVerdict(None, None, "it is a decoder's recurrent step, and another graph scores its output")
        return found("text-generation", "it generates token by token")
    if tokens:
        return text_task(clues, tokens)
    if is_dense_network_on_rows(clues):
        return found("tabular", "dense layers turn a short row of numbers into a few")
    return TaskVerdict(None, None, "no input reaches a layer that marks it as text, image, audio or a table")


def _is_classical(clues: Clues, producer: str) -> bool:
    if clues.architecture not in (None, "trees") or clues.attention:  # OnnxMLTools converts Keras networks too
        return False
    return any(op.startswith(ops.ML) for op in clues.operators) or producer.lower().startswith(_TABULAR_EXPORTERS)


def _only_predicts_a_state(clues: Clues) -> bool:
    """Such a graph most often belongs to a speech recogniser, but nothing in it says so."""
    tokens = main_tokens(clues.inputs)
    if tokens is None or clues.attention or of_kind(clues.inputs, "cache"):
        return False
    scores_tokens = any(scores_about(tokens.vocabulary, output) for output in clues.outputs)
    return not scores_tokens and carries_state(clues.inputs, clues.outputs, clues.flow)
