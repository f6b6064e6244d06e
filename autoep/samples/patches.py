"""The image size that a vision transformer needs, though its file leaves the sides free."""

import math

from autoep.facts.parts import FreeAxis
from autoep.facts.shapes import Range, Sizes
from autoep.graph import operators as ops
from autoep.graph.flow import Flow

_MOST_EXTRA_TOKENS = 2  # for the class, and for distillation


def with_needed_sides(sizes: Sizes, axes: tuple[FreeAxis, ...], flow: Flow) -> Sizes:
    """Fills in only the sides that the caller has not given."""
    free = dict(sizes.free_inputs)
    for axis in axes:
        shape = free[axis.input] or ()
        if axis.role == "spatial" and shape[axis.index] is None and (side := _needed_side(axis.input, flow)):
            free[axis.input] = (*shape[: axis.index], Range(side, side, side), *shape[axis.index + 1 :])
    return sizes._replace(free_inputs=free)


def _needed_side(image: str, flow: Flow) -> int | None:
    """A stored table with one position for each patch is added to the patches, so their number is fixed."""
    first = next((node for node, _ in flow.downstream(image).ends if node.op in ops.CONVOLUTIONS), None)
    kernel = flow.weight_of(first) if first else None
    if not (first and first.outputs and kernel and len(kernel.dims) == 4):
        return None
    added = (name for node in flow.downstream(first.outputs[0]).passed if node.op == "Add" for name in node.inputs)
    for table in filter(None, map(flow.weight, added)):
        if len(table.dims) == 3 and table.dims[2] == kernel.dims[0]:
            across = math.isqrt(table.dims[1])
            if across > 1 and table.dims[1] - across**2 <= _MOST_EXTRA_TOKENS:
                return across * kernel.dims[-1] if first.attributes.get("strides") == kernel.dims[2:] else None
    return None
