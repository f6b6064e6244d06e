"""The element types that a node writes, given its schema and those that it reads."""

from collections.abc import Sequence
from functools import lru_cache

from autoep.facts.registry import Schema
from autoep.graph import operators as ops
from autoep.graph.operators import named
from autoep.graph.types import DATA_TYPES, UNKNOWN_TYPE, Node, constant_of

UNKNOWN = UNKNOWN_TYPE.name

_FIXED_TYPES = {*(kind.name for kind in DATA_TYPES.values()), "sequence", "map", "optional"}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
# Where no attribute states the type of the result: the type, or the input that has it.
_UNSTATED: dict[str, str | int] = {
    **dict.fromkeys(named("RandomNormalLike RandomUniformLike EyeLike Bernoulli"), 0),
    **dict.fromkeys(ops.DEQUANTIZE, 1),
    **dict.fromkeys(ops.QUANTIZE, "uint8"),
    "ConstantOfShape": "float32",
}


def bound_types(slots: Sequence[str], types: Sequence[str]) -> dict[str, str]:
    """The type that each of a schema's variables stands for: that of its first slot whose type is known."""
    bound: dict[str, str] = {}
    for index, kind in enumerate(types if slots else ()):
        if kind != UNKNOWN:
            bound.setdefault(slots[min(index, len(slots) - 1)], kind)
    bound.pop("?", None)
    return bound


@lru_cache(maxsize=4096)
def implied_types(schema: Schema | None, inputs: tuple[str, ...], count: int) -> tuple[str, ...]:
    """The types of a node's outputs, as far as those of its inputs settle them."""
    if schema is None or not schema.outputs:
        return (UNKNOWN,) * count
    bound = bound_types(schema.inputs, inputs)
    slots = (schema.outputs[min(index, len(schema.outputs) - 1)] for index in range(count))
    return tuple(slot if slot in _FIXED_TYPES else bound.get(slot, UNKNOWN) for slot in slots)


def result_types(node: Node, schema: Schema | None, inputs: tuple[str, ...]) -> tuple[str, ...]:
    """The types of a node's outputs. Nothing is guessed: what neither schema nor attributes tell is unknown."""
    implied = implied_types(schema, inputs, len(node.outputs))
    if schema is None or implied[:1] != (UNKNOWN,):
        return implied
    return _stated_type(node, schema, inputs), *implied[1:]


def passed_out(node: Node, results: Sequence[str]) -> tuple[str, ...] | None:
    """The types of the outputs of an If, Loop or Scan, from those of a body's results."""
    passed = tuple(results[1:] if node.op == "Loop" else results)  # a Loop's first is its condition
    return passed if node.op in ("If", "Loop", "Scan") and len(passed) == len(node.outputs) else None


def _stated_type(node: Node, schema: Schema, inputs: tuple[str, ...]) -> str:
    if node.op in ("Constant", "ConstantOfShape") and node.attributes:
        value = constant_of(node)
        return value.type.name if value else UNKNOWN
    if node.op == "SequenceEmpty":  # its dtype is that of the items
        return "sequence"
    for attribute in _TYPE_ATTRIBUTES:
        number = node.attributes.get(attribute, schema.defaults.get(attribute))
        if isinstance(number, int) and number in DATA_TYPES:
            return DATA_TYPES[number].name
    unstated = _UNSTATED.get(node.op, UNKNOWN)
    if node.op in ops.QUANTIZE and node.input(2):  # a zero point of unknown type
        return UNKNOWN
    return unstated if isinstance(unstated, str) else inputs[unstated] if unstated < len(inputs) else UNKNOWN
