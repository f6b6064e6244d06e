"""The changes that a tip can propose: each as the problem that it makes, and as the words to paste."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from autoep import facts
from autoep.facts.shapes import MAX_AXIS_SIZE, CallShapes, Range, ShapesArgument, sizes_text
from autoep.facts.traits import Precision
from autoep.facts.view import ModelView
from autoep.frozen import FrozenDict
from autoep.selection.problem import Problem

ANY_FOLDER = "DIR"
_MOST_FLAGS = 6  # past this, a tip is no longer something to paste
_FLOATS = (None, "fp32", "fp16", "bf16", "fp64")


class Change(NamedTuple):
    arguments: Mapping[str, Any] = FrozenDict()  # of `select`; shapes are added to the caller's own
    export: Precision | None = None  # another export of the model

    def __or__(self, other: "Change") -> "Change":
        return Change({**self.arguments, **other.arguments}, other.export or self.export)

    def applied_to(self, problem: Problem) -> Problem:
        request = problem.request._replace(**self.arguments)
        request = request._replace(shapes=FrozenDict({**problem.request.shapes, **request.shapes}))
        if self.export is None:
            return attrs.evolve(problem, request=request)
        hints = FrozenDict({name: value for name, value in request.hints.items() if name != "precision"})
        return attrs.evolve(problem, model=_exported(problem.model, self.export), request=request._replace(hints=hints))

    @property
    def flags(self) -> str:
        found = []
        for name, value in self.arguments.items():
            if name == "shapes":
                found += ["--shape " + shlex.quote(f"{axis}={_flag_sizes(sizes)}") for axis, sizes in value.items()]
            else:
                found.append(f"--{name.replace('_', '-')} {value}")
        return " ".join(found)

    @property
    def keywords(self) -> str:
        return ", ".join(f"{name}={_in_python(value)}" for name, value in self.arguments.items())


def example_sizes(model: ModelView, given: ShapesArgument, *, ranged: bool) -> Change | None:
    """A size for each dynamic axis that lacks one: by axis name where that works, else by input."""
    call, axes = typical_call(model), model.free_axes
    if call is None or not axes:
        return None
    by_input = {axis.input: [Range(size, size, size) for size in call[axis.input]] for axis in axes}
    for axis in axes:
        usual = call[axis.input][axis.index]
        if ranged and axis.role in ("batch", "sequence"):
            by_input[axis.input][axis.index] = Range(1, usual, max(4 * usual, 8))
    shapes: dict[str, Any] = {name: tuple(sizes) for name, sizes in by_input.items()}
    if all(axis.pinnable for axis in axes):
        shapes = {str(axis.name): by_input[axis.input][axis.index] for axis in axes}
    shapes = {name: sizes for name, sizes in shapes.items() if name not in given}
    return Change({"shapes": shapes}) if 0 < len(shapes) <= _MOST_FLAGS else None


def typical_call(model: ModelView) -> CallShapes | None:
    """The shapes that the model's work is counted at, if they are whole."""
    work, declared = model.work, model.input_shapes
    if (
        not work
        or not declared
        or any(len(work.shapes.get(name, ())) != len(declared[name] or ()) for name in declared)
    ):
        return None
    largest = MAX_AXIS_SIZE // 4  # so that a range can be four times as wide
    shapes = work.shapes.items()
    return FrozenDict({name: tuple(min(max(size, 1), largest) for size in shape) for name, shape in shapes})


def _exported(model: ModelView, precision: Precision) -> ModelView:
    if model.precision in _FLOATS:  # quantising leaves its operators, and so its fit, as they are
        return facts.CorrectedModel(model, {"precision": precision})
    other = attrs.evolve(model.to_hints(), precision=precision, quantization=None, operators=None, fused_operators=None)
    return facts.DescribedModel(other, model.name)


def _flag_sizes(sizes: Range | Sequence[Range]) -> str:
    return sizes_text(sizes) + ("," if isinstance(sizes, Sequence) and len(sizes) == 1 else "")


def _in_python(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_in_python(key)}: {_in_python(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Range):
        return str(value.min) if value.min == value.max else f"autoep.Range({value.min}, {value.opt}, {value.max})"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_in_python, value))}]"
    return json.dumps(value, ensure_ascii=False) if str(value).isprintable() else ascii(value)
