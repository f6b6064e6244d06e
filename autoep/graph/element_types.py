"""The element types that a node writes, given those that it reads."""

from collections.abc import Sequence

from autoep.graph import operators as ops
from autoep.graph.operators import named
from autoep.graph.types import DATA_TYPES, UNKNOWN_TYPE, Node, constant_of

UNKNOWN = UNKNOWN_TYPE.name

# For each output, a type or the input whose type it has. The last entry stands for all further outputs.
_RESULTS: dict[str, tuple[str | int, ...]] = {
    **dict.fromkeys(named("Equal Less LessOrEqual Greater GreaterOrEqual IsInf IsNaN"), ("bool",)),
    **dict.fromkeys(named("Shape Size ArgMax ArgMin NonZero NonMaxSuppression SequenceLength"), ("int64",)),
    **dict.fromkeys(named("MatMulInteger ConvInteger"), ("int32",)),
    **dict.fromkeys(named("ConstantOfShape RandomNormal RandomUniform", "MatMulIntegerToFloat"), ("float32",)),
    **dict.fromkeys(named("TopK MaxPool Unique"), (0, "int64")),
    **dict.fromkeys(named("Where CastLike") | ops.DEQUANTIZE, (1,)),
    **dict.fromkeys(named("OneHot", "GatherBlockQuantized") | ops.QUANTIZE, (2,)),
    **dict.fromkeys(named(microsoft="QAttention"), (3,)),
    "DynamicQuantizeLinear": ("uint8", "float32", "uint8"),
    "Dropout": (0, "bool"),
    ops.EMBEDDING: (2, "int32", 2),
}


def result_type(node: Node, index: int, inputs: Sequence[str]) -> str:
    """The type of one output. Most operators keep that of their first input."""
    if node.attributes:
        for attribute in ("to", "dtype", "output_dtype"):
            if stated := DATA_TYPES.get(node.integer(attribute, 0)):
                return stated.name
        if node.op in ("Constant", "ConstantOfShape") and (value := constant_of(node)):
            return value.type.name
    if node.graphs or node.op.startswith(ops.ML):
        return UNKNOWN
    if node.op in ops.QUANTIZE and not node.input(2):
        return "uint8"
    results = _RESULTS.get(node.op, (0,))
    result = results[min(index, len(results) - 1)]
    return result if isinstance(result, str) else inputs[result] if result < len(inputs) else UNKNOWN
