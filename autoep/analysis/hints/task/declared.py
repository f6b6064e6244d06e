"""The task that an exporter wrote into the model's metadata."""

import re
from collections.abc import Mapping

from autoep._support.text import quoted
from autoep.analysis.hints.inputs import of_kind
from autoep.analysis.hints.task.clues import Clues, TaskVerdict, found
from autoep.facts.tasks import find_task

_ULTRALYTICS = {
    "detect": "object-detection",
    "obb": "object-detection",
    "segment": "image-segmentation",
    "classify": "image-classification",
    "pose": "pose-estimation",
}
# sherpa-onnx and NeMo name the family of the model instead.
_FAMILIES = {
    r"vits|kokoro|matcha|piper|kitten": "text-to-speech",
    r"vad": "audio-classification",
    r"speaker": "audio-embedding",
    r"whisper|former|ctc|rnnt|transducer|sense.?voice|moonshine": "speech-recognition",
}


def declared_task(metadata: Mapping[str, str], clues: Clues) -> TaskVerdict | None:
    entries = {key.lower(): value.strip().lower() for key, value in metadata.items()}
    words = _ULTRALYTICS if of_kind(clues.inputs, "image") else {}
    for key in ("task", "pipeline_tag"):
        value = entries.get(key, "")
        # The hub calls any bare encoder "feature-extraction", whatever it encodes.
        if value != "feature-extraction" and (task := words.get(value) or find_task(value)):
            return found(task, f"its metadata has {key} = {quoted(value)}")
    for key in ("model_type", "framework"):
        for pattern, task in _FAMILIES.items():
            if re.search(pattern, entries.get(key, "")) and _could_be(task, clues):
                return found(task, f"its metadata has {key} = {quoted(entries[key])}")
    return None


def _could_be(task: str, clues: Clues) -> bool:
    """One family serves several tasks: a SegFormer sees, and a Zipformer may tag a whole clip."""
    if task == "speech-recognition" and all(output.is_vector for output in clues.outputs):
        return False
    return task == "text-to-speech" or bool(of_kind(clues.inputs, "waveform", "spectrogram"))
