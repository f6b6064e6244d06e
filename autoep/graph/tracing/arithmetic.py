"""Shapes, and small values, through element-wise operators and reductions."""

import math
import operator
from collections.abc import Callable
from typing import Any

from autoep.graph import operators as ops
from autoep.graph.operators import named
from autoep.graph.tracing.call import Call, ShapeRules, Value, broadcast, expanded, is_small, replaced
from autoep.graph.types import DATA_TYPES, UNKNOWN_TYPE

RULES = ShapeRules()


def _divide(a: Any, b: Any) -> Any:
    return a / b if float in (type(a), type(b)) else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": operator.mod,
    "Pow": lambda a, b: type(a)(math.pow(a, b)),
    "Neg": operator.neg,
    "Abs": abs,
    "Sqrt": math.sqrt,
    "Reciprocal": lambda a: 1 / a,
    "Floor": lambda a: float(math.floor(a)),
    "Ceil": lambda a: float(math.ceil(a)),
    "Round": lambda a: float(round(a)),
    "Min": lambda *items: min(items),
    "Max": lambda *items: max(items),
    "Sum": lambda *items: sum(items),
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": operator.not_,
    "Where": lambda condition, a, b: a if condition else b,
}
_REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "ReduceProd": math.prod,
    "ReduceSum": sum,
    "ReduceMax": max,
    "ReduceMin": min,
}


@RULES.rule([*_FOLDS, "Mean", "PRelu", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor"])
def _elementwise(call: Call) -> Value:
    known = [call.values[name] for name in call.node.inputs if name in call.values]
    if len(known) < len(call.node.inputs):  # the unknown operand is most often a mask or a scale
        return Value(broadcast(*(value.shape for value in known if value.data is None and len(value.shape) > 1)))
    shape = known[0].shape
    if any(value.shape != shape for value in known):
        shape = broadcast(*(value.shape for value in known))
    if call.node.op not in _FOLDS or any(value.data is None for value in known) or not is_small(shape):
        return Value(shape)
    try:
        return Value(shape, tuple(map(_FOLDS[call.node.op], *(expanded(value, shape).data or () for value in known))))
    except (ArithmeticError, ValueError):
        return Value(shape)


@RULES.rule(
    ops.SOFTMAXES
    | ops.QUANTIZE
    | ops.DEQUANTIZE
    | named(
        """Acos Acosh Asin Asinh Atan Atanh BatchNormalization Bernoulli BitwiseNot Celu Cos Cosh CumSum Dropout Elu
        Erf Exp EyeLike Gelu GroupNormalization HardSigmoid HardSwish Hardmax InstanceNormalization IsInf IsNaN LRN
        LayerNormalization LeakyRelu Log LpNormalization MeanVarianceNormalization Mish RMSNormalization
        RandomNormalLike RandomUniformLike Relu ReverseSequence RotaryEmbedding Scatter ScatterElements ScatterND Selu
        Shrink Sigmoid Sign SimplifiedLayerNormalization Sin Sinh Softplus Softsign Swish Tan Tanh TensorScatter
        ThresholdedRelu Trilu MemcpyFromHost MemcpyToHost""",
        """BiasAdd BiasGelu FastGelu Gelu GroupNorm QuickGelu RotaryEmbedding SkipGroupNorm SkipLayerNormalization
        SkipSimplifiedLayerNormalization QLinearSigmoid QLinearLeakyRelu Trilu""",
    )
    | {ops.ML + name for name in ("Scaler", "Normalizer", "Imputer", "Binarizer")}
    | {"com.microsoft.nchwc:ReorderInput", "com.microsoft.nchwc:ReorderOutput"}
)
def _same_shape(call: Call) -> list[Value]:
    value = call.value(0)
    return [value if value.data is None else Value(value.shape)] * len(call.node.outputs)


@RULES.rule(["Identity", "CastLike"])
def _same_value(call: Call) -> Value:
    return call.value(0)


@RULES.rule(["Clip"])
def _clip(call: Call) -> Value:
    shape, data = call.value(0)
    low, high = (call.data(slot) if call.has(slot) else (bound,) for slot, bound in ((1, -math.inf), (2, math.inf)))
    if data is None or not low or not high or call.node.attributes:
        return Value(shape)
    return Value(shape, tuple(min(max(item, low[0]), high[0]) for item in data))


@RULES.rule(["Cast"])
def _cast(call: Call) -> Value:
    shape, data = call.value(0)
    name = DATA_TYPES.get(call.node.integer("to", 0), UNKNOWN_TYPE).name
    if data is None or not all(map(math.isfinite, data)):
        return Value(shape)
    return Value(shape, tuple(map(bool if name == "bool" else int if "int" in name else float, data)))


@RULES.rule(["DynamicQuantizeLinear"])
def _dynamic_quantize(call: Call) -> list[Value]:
    return [Value(call.shape()), Value(()), Value(())]


@RULES.rule(named(microsoft="QLinearAdd QLinearMul"))
def _quantized_pair(call: Call) -> Value:
    return Value(broadcast(call.shape(0), call.shape(3)))


@RULES.rule(
    [*_REDUCTIONS, *named("ReduceMean ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare ArgMax ArgMin")]
)
def _reduce(call: Call) -> Value:
    (shape, data), node = call.value(0), call.node
    axes = (call.axis(0, len(shape)),) if node.op.startswith("Arg") else call.ints("axes", 1, ())
    if not axes and node.integer("noop_with_empty_axes", 0):
        return Value(shape, data)
    gone = {range(len(shape))[axis] for axis in axes} or set(range(len(shape)))
    keep = node.integer("keepdims", 1)
    result = tuple(1 if axis in gone else size for axis, size in enumerate(shape) if keep or axis not in gone)
    folds = data and node.op in _REDUCTIONS and math.prod(result) == 1
    return Value(result, (_REDUCTIONS[node.op](data),) if folds else None)


@RULES.rule(["TopK"])
def _top(call: Call) -> list[Value]:
    shape = call.shape()
    axis = call.axis(-1, len(shape))
    count = call.node.integer("k", 0) or (call.data(1) or [min(call.guess(), shape[axis])])[0]
    return [Value(replaced(shape, axis, count))] * 2


@RULES.rule(["NonZero"])
def _non_zero(call: Call) -> Value:
    shape = call.shape()
    call.guess()
    return Value((len(shape), math.prod(shape)))


@RULES.rule(["NonMaxSuppression"])
def _suppress(call: Call) -> Value:
    return Value((call.guess(), 3))
