"""What is known of a model."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import attrs

from autoep._support.structuring import pickled_by_keywords, structure, table, unstructure
from autoep.errors import UsageError
from autoep.facts.metadata import read_metadata
from autoep.facts.parts import FreeAxis, Quantization, TensorInfo, Work
from autoep.facts.shapes import InputShapes, is_static, normal_shape
from autoep.facts.tasks import MODALITY_OF, Modality, task_name
from autoep.facts.traits import Architecture, Precision
from autoep.frozen import FrozenDict


def _input_shapes(shapes: Mapping[str, Sequence[int | str | None] | None] | None) -> InputShapes | None:
    if shapes is None:
        return None
    try:
        return FrozenDict({name: normal_shape(shape) for name, shape in table(shapes).items()})
    except ValueError as error:
        raise UsageError(f"hint input_shapes: {error}") from None


@attrs.frozen(kw_only=True)
class ModelHints:
    """The traits of a model that rules decide on. `None` in any field means unknown.

    `autoep.inspect` derives them from a graph. Built by hand, a task implies its modality and `input_shapes`
    implies `static_shapes`. docs/hints.md describes each field.
    """

    __module__ = "autoep"  # pickles name the public place

    fingerprint: str | None = None
    task: str | None = attrs.field(default=None, converter=task_name)
    modality: Modality | None = None
    architecture: Architecture | None = None
    static_shapes: bool | None = None
    autoregressive: bool | None = None
    size_mb: float | None = None
    parameters: int | None = None
    macs: int | None = None
    precision: Precision | None = None
    quantization: Quantization | None = None
    input_shapes: InputShapes | None = attrs.field(default=None, converter=_input_shapes)
    inputs: tuple[TensorInfo, ...] | None = None
    outputs: tuple[TensorInfo, ...] | None = None
    free_axes: tuple[FreeAxis, ...] | None = None
    work: Work | None = None
    node_count: int | None = None
    operators: Mapping[str, int] | None = None
    opsets: Mapping[str, int] | None = None
    fused_operators: tuple[str, ...] | None = None
    custom_operators: tuple[str, ...] | None = None
    control_flow: tuple[str, ...] | None = None
    precompiled_for: tuple[str, ...] | None = None
    file_format: Literal["onnx", "ort"] | None = None
    producer: str | None = None
    evidence: Mapping[str, str] = attrs.field(default=FrozenDict(), eq=False)
    warnings: tuple[str, ...] = attrs.field(default=(), eq=False)

    def __attrs_post_init__(self) -> None:
        settled = {field.name: _checked(field, getattr(self, field.name)) for field in attrs.fields(ModelHints)}
        if self.modality is None and self.task is not None:
            settled["modality"] = MODALITY_OF[self.task]
        if self.autoregressive is None and self.task == "text-generation":
            settled["autoregressive"] = True
        if self.static_shapes is None and self.input_shapes is not None:
            settled["static_shapes"] = is_static(self.input_shapes)
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_by_keywords(type(self), self.to_dict())

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, object]) -> Self:
        """Reads `task`, `input_shape` (an axis of 0 or less is dynamic) and `model_size_mb`. Ignores other keys."""
        return cls(**read_metadata(metadata))

    def to_dict(self) -> dict[str, Any]:
        """The hints as JSON data."""
        data: dict[str, Any] = unstructure(self)
        return data


def _checked(field: "attrs.Attribute[Any]", value: object) -> object:
    if value is None and field.default is None:
        return None
    try:
        checked = structure(value, field.type)
    except ValueError as error:
        raise UsageError(f"hint {field.name}: {error}") from None
    if isinstance(checked, int | float) and checked < 0:
        raise UsageError(f"hint {field.name}: expected 0 or more, got {checked}.")
    return checked
