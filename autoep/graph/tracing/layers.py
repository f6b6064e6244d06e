"""Shapes through the operators that do a network's work, and how many multiply-adds each makes."""

import math
from collections.abc import Callable

from autoep.graph import operators as ops
from autoep.graph.operators import named
from autoep.graph.tracing.call import Call, Dims, ShapeRules, Value, broadcast, replaced

RULES = ShapeRules()

# ORT's transform is scalar code. A stage of it costs each value about as much as this many multiply-adds of a product.
_FFT_STAGE_COST = 48


def _weight(call: Call) -> Dims:
    return call.shape(ops.weight_slot(call.node))


def _windows(call: Call, sizes: Dims, kernel: Dims) -> Dims:
    """How many times a kernel fits along each axis."""
    rank, node = len(sizes), call.node
    strides, dilations = (call.ints(name, default=[1] * rank) for name in ("strides", "dilations"))
    pads, extra = call.ints("pads", default=[0] * 2 * rank), call.ints("output_padding", default=[0] * rank)
    same = node.attributes.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")
    found = []
    for axis, size in enumerate(sizes):
        stride, span = strides[axis], dilations[axis] * (kernel[axis] - 1) + 1 - pads[axis] - pads[axis + rank]
        if node.op == "ConvTranspose":
            found.append(size * stride if same else (size - 1) * stride + span + extra[axis])
        elif same:
            found.append(-(-size // stride))
        else:
            found.append(max((size - span + (stride - 1) * node.integer("ceil_mode", 0)) // stride + 1, 1))
    return tuple(found)


def _channels_last(call: Call) -> bool:
    return "Nhwc" in call.node.op or bool(call.node.integer("channels_last", 0))


@RULES.rule(ops.CONVOLUTIONS)
def _convolve(call: Call) -> Value:
    shape, weight = call.shape(), _weight(call)
    if _channels_last(call):
        return Value((shape[0], *_windows(call, shape[1:-1], call.ints("kernel_shape", default=weight[2:])), weight[0]))
    sizes = _windows(call, shape[2:], weight[2:])
    if call.node.op == "ConvTranspose":
        sizes = call.ints("output_shape", default=sizes)[-len(sizes) :]
        return Value((shape[0], weight[1] * call.node.integer("group", 1), *sizes))
    return Value((shape[0], weight[0], *sizes))


@RULES.rule(
    named("MaxPool AveragePool LpPool", "QLinearAveragePool NhwcMaxPool")
    | {"com.microsoft.nchwc:MaxPool", "com.microsoft.nchwc:AveragePool"}
)
def _pool(call: Call) -> list[Value]:
    shape, kernel = call.shape(), call.ints("kernel_shape")
    if _channels_last(call):
        return [Value((shape[0], *_windows(call, shape[1:-1], kernel), shape[-1]))]
    return [Value((*shape[:2], *_windows(call, shape[2:], kernel)))] * 2


@RULES.rule(
    named("GlobalAveragePool GlobalMaxPool GlobalLpPool", "QLinearGlobalAveragePool")
    | {"com.microsoft.nchwc:GlobalAveragePool"}
)
def _pool_all(call: Call) -> Value:
    shape = call.shape()
    kept = (0, len(shape) - 1 if _channels_last(call) else 1)
    return Value(tuple(size if axis in kept else 1 for axis, size in enumerate(shape)))


def operands(call: Call) -> tuple[Dims, Dims]:
    """The two sides of a matrix product, after any transposition that the node folds in."""

    def side(shape: Dims, letter: str) -> Dims:
        if call.node.integer(f"transBatch{letter}", 0):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[-2:][::-1]) if call.node.integer(f"trans{letter}", 0) else shape

    if call.node.op in ops.PACKED_PRODUCTS:
        return call.shape(), (call.node.integer("K", 0), call.node.integer("N", 0))
    return side(call.shape(), "A"), side(_weight(call), "B")


@RULES.rule(ops.PRODUCTS - {"Einsum"})
def _multiply(call: Call) -> Value:
    a, b = operands(call)
    return Value((*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())))


def _einsum_sizes(call: Call) -> tuple[dict[str, Dims], str]:
    """The sizes behind each label, with "." for an ellipsis, and the labels of the result."""
    left, arrow, right = str(call.node.attributes["equation"]).replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Dims] = {}
    for slot, labels in enumerate(left.split(",")):
        rest = call.shape(slot)
        spare = len(rest) - len(labels) + 1
        for label in labels:
            count = spare if label == "." else 1
            sizes[label], rest = broadcast(sizes.get(label, ()), rest[:count]), rest[count:]
    return sizes, right if arrow else "".join(
        sorted(label for label in sizes if label == "." or left.count(label) == 1)
    )


@RULES.rule(["Einsum"])
def _einsum(call: Call) -> Value:
    sizes, result = _einsum_sizes(call)
    return Value(tuple(size for label in result for size in sizes[label]))


@RULES.rule(ops.RECURRENCES)
def _recur(call: Call) -> list[Value]:
    (first, second, _), directions, width = call.shape(), call.shape(1)[0], call.node.integer("hidden_size", 0)
    if call.node.integer("layout", 0):
        return [Value((first, second, directions, width)), *[Value((first, directions, width))] * 2]
    return [Value((first, directions, second, width)), *[Value((directions, second, width))] * 2]


@RULES.rule(ops.ATTENTIONS)
def _attend(call: Call) -> Value:
    shape, node = call.shape(), call.node
    if node.op in ops.PROJECTING_ATTENTIONS:
        return Value((*shape[:-1], call.ints("qkv_hidden_sizes", default=[call.shape(1)[1] // 3])[-1]))
    if len(shape) == 5:  # query, key and value packed as [batch, sequence, heads, 3, size]
        return Value((*shape[:2], shape[2] * shape[4]))
    if not call.has(1):  # or packed along the last axis
        heads = node.integer("num_heads", 1)
        return Value((*shape[:-1], shape[-1] * heads // (heads + 2 * node.integer("kv_num_heads", heads))))
    return Value(replaced(shape, 3, call.shape(2)[3]) if len(shape) == 4 else shape)


@RULES.rule([ops.EMBEDDING])
def _embed(call: Call) -> list[Value]:
    hidden = Value((*call.shape(0), call.shape(2)[1]))
    return [hidden, Value(call.shape(0)[:1]), hidden]


@RULES.rule(["STFT"])
def _spectrogram(call: Call) -> Value:
    (batch, samples, *_), step = call.shape(), call.ints("frame_step", 1)[0]
    length = _transform_length(call)
    return Value(
        (batch, (samples - length) // step + 1, length // 2 + 1 if call.node.integer("onesided", 1) else length, 2)
    )


def _transformed_axis(call: Call) -> int:
    """The default is 1 at opset 17 and -2 from 20. They differ only above rank 3, where the later one is taken."""
    rank = len(call.shape())
    if call.has(2):
        return range(rank)[call.ints("axis", 2)[0]]
    return call.axis(-2, rank)


def _transform_length(call: Call) -> int:
    if call.node.op == "STFT":
        return call.shape(2)[0] if call.has(2) else call.ints("frame_length", 3)[0]
    if call.node.op == "DFT":
        return call.ints("dft_length", 1)[0] if call.has(1) else call.shape()[_transformed_axis(call)]
    return call.shape()[-1] if call.node.op.endswith(":Rfft") else 2 * (call.shape()[-2] - 1)


@RULES.rule(["DFT"])
def _spectrum(call: Call) -> Value:
    axis, length, node = _transformed_axis(call), _transform_length(call), call.node
    if node.integer("onesided", 0) and node.integer("inverse", 0):  # back from half a spectrum to a real signal
        return Value((*replaced(call.shape()[:-1], axis, length if call.has(1) else 2 * (length - 1)), 1))
    return Value((*replaced(call.shape()[:-1], axis, length // 2 + 1 if node.integer("onesided", 0) else length), 2))


@RULES.rule(named(microsoft="Rfft Irfft"))
def _real_transform(call: Call) -> Value:
    length = _transform_length(call)
    return Value(
        (*call.shape()[:-1], length // 2 + 1, 2) if call.node.op.endswith(":Rfft") else (*call.shape()[:-2], length)
    )


def _transform_work(call: Call, result: Dims) -> int:
    """As the matrix product that gives the same result, which is how exporters often write it, up to an FFT's cost."""
    length = _transform_length(call)
    return math.prod(result) * min(length, _FFT_STAGE_COST * length.bit_length())


def _convolution_work(call: Call, result: Dims) -> int:
    return math.prod(call.shape() if call.node.op == "ConvTranspose" else result) * math.prod(_weight(call)[1:])


def _einsum_work(call: Call, _: Dims) -> int:
    return math.prod(size for sizes in _einsum_sizes(call)[0].values() for size in sizes) * call.has(1)


def _attention_work(call: Call, result: Dims) -> int:
    """The work of attention. Scores and mixing each cost one multiply-add for each result element and key."""
    projects = call.node.op in ops.PROJECTING_ATTENTIONS
    keys = call.shape(0 if projects or not call.has(1) else 1)
    past = {"Attention": 4, ops.MS + "GroupQueryAttention": 3, ops.MS + "MultiHeadAttention": 6}.get(call.node.op, 4)
    count = keys[2 if len(keys) == 4 else 1] + (call.shape(past)[-2] if call.has(past) else 0)
    return 2 * math.prod(result) * count + (math.prod(call.shape()) * call.shape(1)[1] if projects else 0)


# Each takes the call and the shape of its first output.
WORK: dict[str, Callable[[Call, Dims], int]] = {
    **dict.fromkeys(ops.CONVOLUTIONS, _convolution_work),
    **dict.fromkeys(ops.PRODUCTS, lambda call, result: math.prod(result) * operands(call)[0][-1]),
    **dict.fromkeys(
        ops.RECURRENCES,
        lambda call, _: math.prod(call.shape()[:2]) * (math.prod(call.shape(1)) + math.prod(call.shape(2))),
    ),
    **dict.fromkeys(ops.ATTENTIONS, _attention_work),
    **dict.fromkeys(ops.FOURIER, _transform_work),
    "Einsum": _einsum_work,
}
