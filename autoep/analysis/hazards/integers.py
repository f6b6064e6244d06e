"""Whether a graph has integers that a provider with 32-bit arithmetic would cut."""

from autoep.analysis.hints.inputs import Input, main_tokens, words
from autoep.facts.traits import WideIntegers
from autoep.graph import operators as ops
from autoep.graph.flow import Flow
from autoep.graph.operators import named
from autoep.graph.types import DATA_TYPES, Node

_WIDE_TYPES = ("int64", "uint64", "uint32")  # those with values that an int32 lacks
_INT32 = range(-(2**31), 2**31)
_ARITHMETIC = named("Add Sub Mul Div Mod Pow BitShift BitwiseAnd BitwiseOr BitwiseXor Equal MatMul")
# The inputs that hold a position or a size in another tensor, and so are small.
_POSITION_SLOTS = {
    **dict.fromkeys(named("Gather GatherElements GatherND ScatterElements ScatterND", "GatherBlockQuantized"), (1,)),
    **dict.fromkeys(named("Reshape Expand Tile Pad TopK Split ReverseSequence"), (1,)),
    **dict.fromkeys(named("ConstantOfShape OneHot"), (0,)),
    "Slice": (1, 2),
    "Resize": (3,),
    "Range": (0, 1),
    **dict.fromkeys(ops.RECURRENCES, (4,)),
}
_SMALL_BY_NAME = {"mask", "len", "lens", "length", "lengths", "size", "sizes", "shape", "sr"}


def find_wide_integers(flow: Flow, inputs: list[Input]) -> WideIntegers:
    """Whether an integer can need more than 32 bits. Token ids, masks, positions and sizes cannot."""
    if any(_is_wide_constant(name, flow) for node in flow.nodes_of(_ARITHMETIC) for name in node.inputs[:2]):
        return "certain"
    tokens = main_tokens(inputs)
    return "possible" if any(_may_be_wide(model_input, flow, tokens) for model_input in inputs) else "none"


def _is_wide_constant(name: str, flow: Flow) -> bool:
    """The largest and smallest int64 stand for "to the end" in a Slice, and are no data."""
    tensor = flow.constants.get(name)
    if tensor is None or tensor.type.name not in _WIDE_TYPES:
        return False
    return any(value not in _INT32 and abs(value) not in (2**63 - 1, 2**63) for value in tensor.first_values())


def _may_be_wide(model_input: Input, flow: Flow, tokens: Input | None) -> bool:
    if model_input.kind != "other" or not _SMALL_BY_NAME.isdisjoint(words(model_input.name)):
        return False
    uses = [(node, name) for name in _copies(model_input.name, flow) for node in flow.readers(name)]
    is_wide = model_input.type.name in _WIDE_TYPES or any(_widens(node) for node, _ in uses)
    if not (uses and is_wide) or any(_indexes(node, name) for node, name in uses):
        return False
    return tokens is None or tokens.type != model_input.type  # one of the tokens' type and shape is about them


def _widens(node: Node) -> bool:
    target = DATA_TYPES.get(node.integer("to", 0)) if node.op == "Cast" else None
    return target is not None and target.name in _WIDE_TYPES


def _copies(name: str, flow: Flow) -> list[str]:
    """The tensor, and those that one reshape or cast makes of it."""
    reshapes = (node for node in flow.readers(name) if node.op in ops.RESHAPES and node.input(0) == name)
    return [name, *(output for node in reshapes for output in node.outputs[:1])]


def _indexes(node: Node, name: str) -> bool:
    return any(node.input(slot) == name for slot in _POSITION_SLOTS.get(node.op, ()))
