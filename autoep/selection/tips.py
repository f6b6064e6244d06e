"""What would change the verdict, found by deciding again on a changed problem."""

import shlex
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from attrs import evolve

from autoep.errors import AutoEPError
from autoep.facts.shapes import MAX_AXIS_SIZE, Range, sizes_text
from autoep.facts.view import CorrectedModel, ModelView
from autoep.frozen import FrozenDict
from autoep.providers.targets import CPU, label_of
from autoep.rulebook.situation import situation_of
from autoep.selection.availability import usable_targets
from autoep.selection.decide import decide
from autoep.selection.problem import Problem

ExampleShapes = dict[str, Range | tuple[Range, ...]]

_FIXING_TOOL = "python -m onnxruntime.tools.make_dynamic_shape_fixed --help"
_MOST_FLAGS = 6  # past this, a tip is no longer something to paste


class Tip(NamedTuple):
    outcome: str
    to_type: str = ""

    def __str__(self) -> str:
        return f"{self.outcome}: {self.to_type}" if self.to_type else self.outcome


class _WhatIf(NamedTuple):
    problem: Problem
    change: str
    to_type: str


def find_tips(problem: Problem) -> tuple[Tip, ...]:
    """The smallest change that would put another accelerator first, if there is one."""
    if problem.request.provider or usable_targets(problem.host) == [CPU]:
        return ()
    head = decide(problem).chosen.head
    for what_if in _what_ifs(problem):
        try:
            new_head = decide(what_if.problem).chosen.head
        except AutoEPError:  # these arguments are ours, so a clash with a user's rules is not the user's mistake
            continue
        if new_head not in (head, str(CPU)):
            return (Tip(f"{label_of(new_head)} comes first with {what_if.change}", what_if.to_type),)
    return ()


def _what_ifs(problem: Problem) -> Iterator[_WhatIf]:
    """Changes to the problem, smallest first. Sizes that the caller gave in full are left alone."""
    request, situation = problem.request, situation_of(problem.model, problem.host, problem.request)
    all_shapes = [ExampleShapes()]
    if not situation.sizes.bounded:
        all_shapes += [_example_shapes(situation.model, ranged=ranged) for ranged in (True, False)]
    for shapes, add_cache in product(all_shapes, (False, True) if request.cache_dir is None else (False,)):
        if len(shapes) > _MOST_FLAGS or not (shapes or add_cache):
            continue
        changed = request._replace(shapes=FrozenDict(shapes or request.shapes))
        flags = ["--shape " + shlex.quote(f"{name}={sizes_text(sizes)}") for name, sizes in shapes.items()]
        if add_cache:
            changed = changed._replace(cache_dir="DIR")
            flags.append("--cache-dir DIR")
        change = "this" if changed.shapes == request.shapes else "your own sizes in place of these"
        yield _WhatIf(evolve(problem, request=changed), change, " ".join(flags))
    if request.precision == "full":
        yield _WhatIf(evolve(problem, request=request._replace(precision="native")), "this", "--precision native")
    if any(not axis.pinnable for axis in situation.model.free_axes or ()):
        edited = evolve(problem, model=_as_if_fixed(situation.model), request=request._replace(shapes={}, hints={}))
        yield _WhatIf(edited, "fixed shapes; these axes cannot be pinned, so edit the .onnx", _FIXING_TOOL)


def _as_if_fixed(model: ModelView) -> ModelView:
    shapes = {
        name: tuple(axis if isinstance(axis, int) else 1 for axis in shape or ())
        for name, shape in (model.input_shapes or {}).items()
    }
    return CorrectedModel(model, {"input_shapes": shapes, "static_shapes": True})


def _example_shapes(model: ModelView, *, ranged: bool) -> ExampleShapes:
    """A size for every dynamic axis: by axis name where that works, else by input."""
    work, axes = model.work, model.free_axes
    if not work or not axes or any(axis.index >= len(work.shapes.get(axis.input, ())) for axis in axes):
        return {}
    by_input = {axis.input: list(map(_exactly, work.shapes[axis.input])) for axis in axes}
    for axis in axes:
        usual = by_input[axis.input][axis.index].opt
        if ranged and axis.role in ("batch", "sequence"):
            by_input[axis.input][axis.index] = Range(1, usual, max(4 * usual, 8))
    if all(axis.pinnable for axis in axes):
        return {str(axis.name): by_input[axis.input][axis.index] for axis in axes}
    return {name: tuple(sizes) for name, sizes in by_input.items()}


def _exactly(size: int) -> Range:
    size = min(max(size, 1), MAX_AXIS_SIZE // 4)  # so that a range can be four times as wide
    return Range(size, size, size)
