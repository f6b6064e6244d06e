"""One `shapes` argument, shared out among files that do not all have its names."""

from collections.abc import Iterable, Iterator, Sequence

from autoep._support.text import printable
from autoep.choosing.finding import ModelFile
from autoep.errors import UsageError
from autoep.facts.model import ModelHints
from autoep.facts.shapes import ShapesArgument, axis_range, check_shape_names, shape_names, shape_text


def check_names(shapes: ShapesArgument, files: Iterable[ModelFile]) -> None:
    check_shape_names(shapes, {name for file in files for name in shape_names(file.hints.input_shapes)})


def shapes_for(file: ModelFile, variants: Sequence[ModelFile], shapes: ShapesArgument) -> ShapesArgument:
    """An axis that this file names differently is found by its place in the others. A fixed one must match."""
    names = shape_names(file.hints.input_shapes)
    own = {name: size for name, size in shapes.items() if name in names}
    elsewhere = {
        (tensor, index): shapes[axis]
        for variant in variants
        for tensor, index, axis in _axes(variant.hints)
        if isinstance(axis, str) and axis in shapes and axis not in names
    }
    for tensor, index, axis in _axes(file.hints):
        if (size := elsewhere.get((tensor, index))) is None:
            continue
        if isinstance(axis, str) and axis != "?":
            own.setdefault(axis, size)
        elif isinstance(axis, int) and axis_range(tensor, size) != axis_range(tensor, axis):
            fixed = shape_text((file.hints.input_shapes or {})[tensor])
            raise UsageError(f"shapes: {printable(tensor)} is fixed at {fixed}, so its axis {index} cannot be {size}.")
    return own


def _axes(hints: ModelHints) -> Iterator[tuple[str, int, int | str | None]]:
    for tensor, shape in (hints.input_shapes or {}).items():
        yield from ((tensor, index, axis) for index, axis in enumerate(shape or ()))
