"""The task that an exporter wrote into the model's metadata."""

import re
from collections.abc import Mapping

from autoep.facts.tasks import find_task
from autoep.model.hints.task.clues import Verdict, found
from autoep.text import quoted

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


def declared_task(metadata: Mapping[str, str], hears_audio: bool) -> Verdict | None:
    entries = {key.lower(): value.strip().lower() for key, value in metadata.items()}
    for key in ("task", "pipeline_tag"):
        value = entries.get(key, "")
        # The hub calls any bare encoder "feature-extraction", whatever it encodes.
        if value != "feature-extraction" and (task := _ULTRALYTICS.get(value) or find_task(value)):
            return found(task, f"its metadata has {key} = {quoted(value)}")
    for key in ("model_type", "framework"):
        for pattern, task in _FAMILIES.items():
            if re.search(pattern, entries.get(key, "")) and (hears_audio or task == "text-to-speech"):
                return found(task, f"its metadata has {key} = {quoted(entries[key])}")
    return None
