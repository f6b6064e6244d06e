"""Hints from a model's metadata, for callers who have no graph at hand."""

import re
from collections.abc import Mapping
from typing import Any

from autoep._support.text import quoted
from autoep.errors import UsageError
from autoep.facts.shapes import Shape, normal_shape
from autoep.facts.tasks import find_task

_IMAGE_CHANNELS = (1, 3, 4)


def read_metadata(metadata: Mapping[str, object]) -> dict[str, Any]:
    """The arguments of `ModelHints`. Values may be text, since that is all that ONNX metadata holds."""
    if not isinstance(metadata, Mapping):
        raise UsageError(f"metadata must be a mapping such as {{'task': 'tts'}}, got {quoted(metadata)}.")
    task, shape, size = (metadata.get(key) for key in ("task", "input_shape", "model_size_mb"))
    hints: dict[str, Any] = {"task": find_task(task), "size_mb": _size(size)}
    if task and hints["task"] is None:  # others write metadata, so a task that is new to us is no error
        hints["warnings"] = (f"The task {quoted(task)} is not one that autoep knows, so it counts as unknown.",)
    if axes := _shape(shape):
        hints["input_shapes"] = {"input": axes}
        if not task and len(axes) == 4 and (axes[1] in _IMAGE_CHANNELS or axes[3] in _IMAGE_CHANNELS):
            hints["modality"] = "vision"
    return hints


def _size(value: object) -> object:
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise UsageError(f"metadata model_size_mb: expected a number, got {quoted(value)}.") from None


def _shape(value: Any) -> Shape | None:
    if isinstance(value, str):
        words = re.findall(r"[^\s,\[\]()'\"]+", re.sub(r"\s*[xX\u00d7]\s*(?=-?\d)|(?<=\d)\s*[xX\u00d7]", ",", value))
        value = [int(word) if re.fullmatch(r"-?\d{1,18}", word) else word for word in words]
    try:
        shape = normal_shape(value)
    except ValueError as error:
        raise UsageError(f"metadata input_shape: {error}") from None
    return shape and tuple(None if axis == 0 else axis for axis in shape)
