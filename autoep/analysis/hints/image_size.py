"""The side of an image whose file leaves it dynamic: one that the graph allows, or else a usual one for the task."""

import math
from collections.abc import Callable, Mapping

from autoep.analysis.hints.axes import IMAGE_SIDE
from autoep.facts.parts import FreeAxis
from autoep.graph import operators as ops
from autoep.graph.flow import Flow
from autoep.graph.tracing.call import Call, Dims
from autoep.graph.tracing.layers import operands
from autoep.graph.tracing.trace import Trace
from autoep.graph.types import Graph

_USUAL_SIDES = {
    "object-detection": 640,
    "image-segmentation": 512,
    "depth-estimation": 448,  # whole patches of 14 pixels, and of 16
    "pose-estimation": 256,
    "image-to-image": 256,
}
_ELEMENTWISE = ops.named("Add Sub Mul Div")
_DENSE = ops.GEMMS | ops.MATMULS
_CAN_CLASH = _ELEMENTWISE | _DENSE | {"Reshape"}
_MOST_TRACES = 10
_LARGEST_SIDE = 8192
_NEARBY = 0.04  # how far from an estimate a rounder side is preferred


def usual_side(task: str | None, sides: list[FreeAxis], nominal: Mapping[str, Dims]) -> int:
    """The usual side for the task. A lone dynamic side, such as the width of a text line, keeps its nominal size."""
    if sides_of_one_image(sides) == 1:
        return nominal[sides[0].input][sides[0].index]
    return _USUAL_SIDES.get(task or "", IMAGE_SIDE)


def sides_of_one_image(sides: list[FreeAxis]) -> int:
    return sum(axis.input == sides[0].input for axis in sides)


def patch_size(image: str, flow: Flow) -> int:
    """The side of the patches that the first layer cuts the image into; 1 if its windows overlap."""
    first = next((node for node, _ in flow.downstream(image).ends if node.op in ops.CONVOLUTIONS), None)
    kernel = flow.weight_of(first) if first else None
    if first and kernel and len(kernel.dims) > 2 and first.attributes.get("strides") == kernel.dims[2:]:
        return max(kernel.dims[-1], 1)
    return 1


def fitting_side(start: int, excess_at: Callable[[int], float | None], *, axes: int, step: int) -> int | None:
    """A side at which nothing clashes, if a few traces find one. It is `start`, or a multiple of `step`."""
    too_small, too_large = (0, 0.0), None  # each a side, and its length over the one that is needed
    side: int | None = start
    for _ in range(_MOST_TRACES):
        if side is None or (excess := excess_at(side)) is None:
            return side
        if excess < 1:
            too_small = side, excess ** (1 / axes)
        else:
            too_large = side, excess ** (1 / axes)
        side = _next_side(too_small, too_large, step)
    return None


def _next_side(too_small: tuple[int, float], too_large: tuple[int, float] | None, step: int) -> int | None:
    low, low_ratio = too_small
    if too_large is None:
        high, estimate = _LARGEST_SIDE + 1, low / low_ratio
    else:
        high, high_ratio = too_large
        estimate = low + (high - low) * (1 - low_ratio) / (high_ratio - low_ratio)
    between = range((low // step + 1) * step, high, step)
    nearby = [side for side in between if abs(side - estimate) <= _NEARBY * estimate]
    if nearby and step == 1:
        return max(nearby, key=lambda side: (math.gcd(side, 64), -abs(side - estimate)))
    return min(between, key=lambda side: abs(side - estimate), default=None)


def first_excess(graph: Graph, trace: Trace) -> float | None:
    """At the first node whose stored operand does not fit: the elements that arrive, over those that it needs."""
    from_inputs = set(graph.inputs)
    for node in trace.order(graph):
        if from_inputs.isdisjoint(node.inputs):
            continue
        from_inputs.update(filter(None, node.outputs))
        if node.op not in _CAN_CLASH:
            continue
        try:
            arrived, needed = _counts(Call(node, trace.values, 0), from_inputs)
            if arrived != needed and arrived / needed > 0:
                return arrived / needed
        except (LookupError, ValueError, ArithmeticError):  # a shape was lost, or the node is malformed
            continue
    return None


def _counts(call: Call, from_inputs: set[str]) -> tuple[int, int]:
    node = call.node
    stored = [slot for slot, name in enumerate(node.inputs[:8]) if name not in from_inputs]
    if node.op in _ELEMENTWISE and len(stored) == 1:  # such as a table of positions
        pairs = zip(reversed(call.shape(1 - stored[0])), reversed(call.shape(stored[0])), strict=False)
        clashing = [(arrived, needed) for arrived, needed in pairs if arrived != needed and needed != 1]
        if any(arrived != 1 for arrived, _ in clashing):
            return math.prod(arrived for arrived, _ in clashing), math.prod(needed for _, needed in clashing)
    if node.op in _DENSE and ops.weight_slot(node) in stored:  # a dense head
        left, right = operands(call)
        return left[-1], right[-2:][0]
    if node.op == "Reshape":
        arrived = math.prod(call.shape())
        if arrived != math.prod(call.values[node.outputs[0]].shape):
            return arrived, abs(math.prod(size or 1 for size in call.ints("shape", 1)))
    return 1, 1
