"""From what the inputs carry to the judge for that modality."""

from collections.abc import Mapping

from autoep.analysis.hints.inputs import main_tokens, of_kind
from autoep.analysis.hints.task.audio import audio_task
from autoep.analysis.hints.task.clues import Clues, TaskVerdict, found
from autoep.analysis.hints.task.declared import declared_task
from autoep.analysis.hints.task.text import text_task
from autoep.analysis.hints.task.vision import vision_task
from autoep.graph import operators as ops

_TABULAR_EXPORTERS = ("skl2onnx", "onnxmltools", "catboost")
_TEXT_OPERATORS = {"TfIdfVectorizer", ops.MS + "Tokenizer", "StringSplit"}


def find_task(clues: Clues, metadata: Mapping[str, str], producer: str) -> TaskVerdict:
    sounds, images = of_kind(clues.inputs, "waveform", "spectrogram"), of_kind(clues.inputs, "image")
    tokens = main_tokens(clues.inputs)
    if declared := declared_task(metadata, clues):
        return declared
    classical = any(op.startswith(ops.ML) for op in clues.operators) or producer.lower().startswith(_TABULAR_EXPORTERS)
    if classical and not (sounds or images or clues.attention):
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
        return found("text-generation", "it generates token by token")
    if tokens:
        return text_task(clues, tokens)
    return TaskVerdict(None, None, "no input reaches a layer that marks it as text, image, audio or a table")
