"""One `shapes` argument, shared out among files that do not all have its names."""

from collections.abc import Iterable, Iterator, Sequence

from autoep.errors import UsageError
from autoep.facts.model import ModelHints
from autoep.facts.shapes import Range, ShapesArgument, shape_text
from autoep.text import printable, unknown
from autoep.variants.finding import ModelFile


def check_names(shapes: ShapesArgument, files: Iterable[ModelFile]) -> None:
    """Each name must be in at least one file."""
    known = {name for file in files for name in _names(file.hints)}
    if absent := [name for name in shapes if name not in known]:
        raise UsageError("shapes: " + unknown("axis or input", absent[0], sorted(known)))


def shapes_for(file: ModelFile, variants: Sequence[ModelFile], shapes: ShapesArgument) -> ShapesArgument:
    """An axis that this file names differently is found by its place in the others. A fixed one must match."""
    names = _names(file.hints)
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
        elif (
            isinstance(axis, int) and ((size.min, size.max) if isinstance(size, Range) else (size, size)) != (axis,) * 2
        ):
            fixed = shape_text((file.hints.input_shapes or {})[tensor])
            raise UsageError(f"shapes: {printable(tensor)} is fixed at {fixed}, so its axis {index} cannot be {size}.")
    return own


def _axes(hints: ModelHints) -> Iterator[tuple[str, int, int | str | None]]:
    for tensor, shape in (hints.input_shapes or {}).items():
        yield from ((tensor, index, axis) for index, axis in enumerate(shape or ()))


def _names(hints: ModelHints) -> set[str]:
    return {*(hints.input_shapes or ()), *(axis for _, _, axis in _axes(hints) if isinstance(axis, str))}
