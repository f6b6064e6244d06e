"""A graph's inputs and outputs, as records and in words."""

from collections.abc import Iterable

from autoep._support.text import listing
from autoep.analysis.hints.inputs import Input, is_disguised_spectrogram
from autoep.facts.parts import FreeAxis, TensorInfo
from autoep.facts.shapes import InputShapes
from autoep.graph.types import Graph


def describe_tensors(graph: Graph, names: Iterable[str]) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(name, *graph.type_of(name)) for name in names)


def modality_evidence(inputs: Iterable[Input]) -> str | None:
    kinds = {tensor.name: "spectrogram" if is_disguised_spectrogram(tensor) else tensor.kind for tensor in inputs}
    carried = [f"{name} ({kind})" for name, kind in kinds.items() if kind != "other"]
    return f"from the task and the inputs: {listing(carried, 3)}" if carried else None


def shapes_evidence(input_shapes: InputShapes, free_axes: Iterable[FreeAxis]) -> str:
    axes = dict.fromkeys(axis.name or f"axis {axis.index} of {axis.input}" for axis in free_axes)
    unranked = [f"the whole shape of {name}" for name, shape in input_shapes.items() if shape is None]
    return f"dynamic: {listing([*axes, *unranked], 6)}" if axes or unranked else "every axis of every input has a size"
