"""Shapes, and small values, through operators that create, measure or rearrange tensors."""

import math

from autoep.graph import operators as ops
from autoep.graph.operators import named
from autoep.graph.tracing.call import Call, ShapeRules, Value, broadcast, expanded, is_small, picked, replaced
from autoep.graph.types import Tensor, constant_of

RULES = ShapeRules()


def value_of(tensor: Tensor) -> Value:
    data = tensor.first_values() if is_small(tensor.dims) else None
    return Value(tensor.dims, data if data is not None and len(data) == tensor.size else None)


@RULES.rule(["Constant"])
def _constant(call: Call) -> list[Value]:
    tensor = constant_of(call.node)
    return [value_of(tensor)] if tensor else []


@RULES.rule(["ConstantOfShape"])
def _filled(call: Call) -> Value:
    fill = constant_of(call.node)
    return expanded(Value((), fill.first_values()[:1] or None if fill else (0.0,)), call.ints("shape", 0))


@RULES.rule(named("RandomNormal RandomUniform"))
def _random(call: Call) -> Value:
    return Value(call.ints("shape"))


@RULES.rule(["Range"])
def _range(call: Call) -> Value:
    start, limit, step = (call.data(slot) for slot in range(3))
    if not (start and limit and step):
        return Value((call.guess(),))
    count = max(math.ceil((limit[0] - start[0]) / step[0]), 0)
    return Value((count,), tuple(start[0] + step[0] * index for index in range(count)) if is_small((count,)) else None)


@RULES.rule(["Shape"])
def _shape(call: Call) -> Value:
    shape = call.shape()
    sizes = shape[call.node.integer("start", 0) : call.node.integer("end", len(shape))]
    return Value((len(sizes),), sizes)


@RULES.rule(["Size"])
def _size(call: Call) -> Value:
    return Value((), (math.prod(call.shape()),))


@RULES.rule(["Reshape"])
def _reshape(call: Call) -> Value:
    target = call.ints("shape", 1)
    if call.node.inputs[0] not in call.values and min(target, default=1) > 0:
        return Value(target)
    shape, data = call.value(0)
    if not call.node.integer("allowzero", 0):
        target = tuple(size or shape[axis] for axis, size in enumerate(target))
    if -1 in target:
        rest = -math.prod(target)
        target = replaced(target, target.index(-1), max(math.prod(shape) // rest, 0 not in shape) if rest else 0)
    return Value(target, data)


@RULES.rule(["Flatten"])
def _flatten(call: Call) -> Value:
    (shape, data), axis = call.value(0), call.node.integer("axis", 1)
    return Value((math.prod(shape[:axis]), math.prod(shape[axis:])), data)


@RULES.rule(["Squeeze"])
def _squeeze(call: Call) -> Value:
    shape, data = call.value(0)
    gone = {range(len(shape))[axis] for axis in call.ints("axes", 1, ())}
    return Value(tuple(size for axis, size in enumerate(shape) if (axis not in gone if gone else size != 1)), data)


@RULES.rule(["Unsqueeze"])
def _unsqueeze(call: Call) -> Value:
    (shape, data), axes = call.value(0), call.ints("axes", 1)
    sizes = list(shape)
    for axis in sorted(range(len(shape) + len(axes))[axis] for axis in axes):
        sizes.insert(axis, 1)
    return Value(tuple(sizes), data)


@RULES.rule(["Transpose"])
def _transpose(call: Call) -> Value:
    value = call.value(0)
    return picked(value, list(map(range, value.shape)), call.ints("perm", default=range(len(value.shape))[::-1]))


@RULES.rule(["Expand"])
def _expand(call: Call) -> Value:
    return expanded(call.value(0), broadcast(call.shape(), call.ints("shape", 1)))


@RULES.rule(["Tile"])
def _tile(call: Call) -> Value:
    repeats = call.ints("repeats", 1)
    return expanded(call.value(0), tuple(size * times for size, times in zip(call.shape(), repeats, strict=True)))


@RULES.rule(["Concat"])
def _concat(call: Call) -> Value:
    parts = [call.value(slot) for slot in range(len(call.node.inputs))]
    axis = call.axis(0, len(parts[0].shape))
    shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    if math.prod(shape[:axis]) != 1 or not is_small(shape) or any(part.data is None for part in parts):
        return Value(shape)
    return Value(shape, tuple(item for part in parts for item in part.data or ()))


@RULES.rule(["Split"])
def _split(call: Call) -> list[Value]:
    value, count = call.value(0), len(call.node.outputs)
    axis = call.axis(0, len(value.shape))
    whole, start, parts = list(map(range, value.shape)), 0, []
    for size in call.ints("split", 1, ()) or [-(-value.shape[axis] // count)] * count:
        parts.append(picked(value, [*whole[:axis], whole[axis][start : start + size], *whole[axis + 1 :]]))
        start += size
    return parts


@RULES.rule(["Slice"])
def _slice(call: Call) -> Value:
    value = call.value(0)
    try:
        starts, ends = call.ints("starts", 1), call.ints("ends", 2)
    except LookupError:  # cut to a length that the data decides: take it all
        call.guess()
        return Value(value.shape)
    axes, steps = call.ints("axes", 3, range(len(starts))), call.ints("steps", 4, [1] * len(starts))
    indices = list(map(range, value.shape))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        indices[axis] = indices[axis][max(start, -value.shape[axis]) : end : step]
    return picked(value, indices)


@RULES.rule(ops.LOOKUPS)
def _gather(call: Call) -> Value:
    value, indices = call.value(0), call.value(1)
    axis = call.axis(call.node.integer("gather_axis", 0), len(value.shape))
    shape = replaced(value.shape, axis, *indices.shape)
    if value.data is None or indices.data is None:
        return Value(shape)
    whole = list(map(range, value.shape))
    return Value(shape, picked(value, [*whole[:axis], [whole[axis][i] for i in indices.data], *whole[axis + 1 :]]).data)


@RULES.rule(["GatherElements"])
def _gather_elements(call: Call) -> Value:
    return Value(call.shape(1))


@RULES.rule(["GatherND"])
def _gather_nd(call: Call) -> Value:
    *places, depth = call.shape(1)
    return Value((*places, *call.shape(0)[call.node.integer("batch_dims", 0) + depth :]))


@RULES.rule(["OneHot"])
def _one_hot(call: Call) -> Value:
    shape = call.shape()
    axis = call.axis(-1, len(shape) + 1)
    return Value((*shape[:axis], call.ints("depth", 1)[0], *shape[axis:]))


@RULES.rule(["Pad"])
def _pad(call: Call) -> Value:
    sizes, pads = list(call.shape()), call.ints("pads", 1)
    axes = call.ints("axes", 3, range(len(sizes)))
    for place, axis in enumerate(axes):
        sizes[axis] += pads[place] + pads[place + len(axes)]
    return Value(tuple(sizes))


@RULES.rule(named("Resize Upsample"))
def _resize(call: Call) -> Value:
    sizes = list(call.shape())
    axes = call.ints("axes", default=range(len(sizes)))
    scales = call.data(1 if len(call.node.inputs) == 2 else 2) or call.node.attributes.get("scales")
    new = [int(sizes[axis] * float(scale)) for axis, scale in zip(axes, scales, strict=True)] if scales else None
    for axis, size in zip(axes, new or call.ints("sizes", 3), strict=True):
        sizes[axis] = size
    return Value(tuple(sizes))


@RULES.rule(named("DepthToSpace SpaceToDepth"))
def _shuffle_pixels(call: Call) -> Value:
    (batch, depth, height, width), block = call.shape(), call.node.integer("blocksize", 1)
    if call.node.op == "DepthToSpace":
        return Value((batch, depth // block**2, height * block, width * block))
    return Value((batch, depth * block**2, height // block, width // block))


@RULES.rule(["GridSample"])
def _grid_sample(call: Call) -> Value:
    return Value((*call.shape(0)[:2], *call.shape(1)[1:-1]))


@RULES.rule(["RoiAlign"])
def _align(call: Call) -> Value:
    window = (call.node.integer(name, 1) for name in ("output_height", "output_width"))
    return Value((call.shape(1)[0], call.shape(0)[1], *window))
