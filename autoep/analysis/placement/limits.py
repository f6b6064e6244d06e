"""The vocabulary in which an operator list says when a provider refuses a node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from autoep.analysis.placement.steps import FoldedNode, Operand
from autoep.facts.fit import Limit
from autoep.facts.registry import OperatorSet
from autoep.facts.versions import version_key
from autoep.graph.element_types import UNKNOWN


class LimitContext(NamedTuple):
    """What a limit may depend on, beyond the node."""

    ort_version: tuple[int, ...] | None  # None stands for the newest
    plugin: bool
    opset: int
    operators: OperatorSet

    def is_before(self, version: str) -> bool:
        return self.ort_version is not None and self.ort_version < version_key(version)


class Case(NamedTuple):
    node: FoldedNode
    inputs: list[Operand]  # those that the limit is about
    context: LimitContext
    after: str  # the operator that makes the first input, if the provider takes that node
    grouped: bool  # DequantizeLinear is part of the node that reads it


def applies(limit: Limit, context: LimitContext) -> bool:
    if "before" in limit and not context.is_before(limit["before"]):
        return False
    return "below_opset" not in limit or context.opset < limit["below_opset"]


def breach(limit: Limit, node: FoldedNode, context: LimitContext, after: str, grouped: bool) -> str:
    """Why the node breaks the limit, or nothing."""
    if "when" in limit and any(_attribute(node, name, context) != value for name, value in limit["when"].items()):
        return ""
    if "with_input" in limit and not _is_given(node.input(limit["with_input"])):
        return ""
    slots = limit.get("inputs", (0,))
    inputs = [operand for operand in (node.inputs if slots == "all" else map(node.input, slots)) if operand.given]
    case = Case(node, inputs, context, after, grouped)
    for key, wanted in limit.items():
        for why in CHECKS[key](case, wanted) if key in CHECKS else ():
            return why
    return ""


def _is_given(operand: Operand) -> bool:
    """Before opset 13 an optional input is left out by giving an empty tensor."""
    return operand.given and operand.shape != (0,)


def _attribute(node: FoldedNode, name: str, context: LimitContext) -> Any:
    """An attribute that is left out has the default of the operator's schema."""
    if name in node.attributes:
        return node.attributes[name]
    schema = context.operators.schema(node.op)
    return schema.defaults.get(name) if schema else None


def _since(case: Case, version: str) -> Iterator[str]:
    if case.context.is_before(version):
        yield f"needs ONNX Runtime {version}"


def _plugin(case: Case, _: bool) -> Iterator[str]:
    if not case.context.plugin:
        yield "only the plugin takes it"


def _opset(case: Case, bounds: Sequence[int]) -> Iterator[str]:
    if not bounds[0] <= case.context.opset <= bounds[1]:
        yield f"not at opset {case.context.opset}"


def _operator_version(case: Case, bounds: Sequence[int]) -> Iterator[str]:
    schema = case.context.operators.schema(case.node.op)
    if schema and not bounds[0] <= schema.version <= bounds[1]:
        yield f"not at opset {case.context.opset}"


def _types(case: Case, names: Sequence[str]) -> Iterator[str]:
    return (
        f"not for {operand.type}" for operand in case.inputs if operand.type not in names and operand.type != UNKNOWN
    )


def _rank(case: Case, bounds: Sequence[int]) -> Iterator[str]:
    ranks = (len(operand.shape) for operand in case.inputs if operand.shape is not None)
    return (f"not at rank {rank}" for rank in ranks if not bounds[0] <= rank <= bounds[1])


def _ranked(case: Case, _: bool) -> Iterator[str]:
    return ("the rank of an input is not known" for operand in case.inputs if operand.unranked)


def _sizes(case: Case, bounds: Sequence[int]) -> Iterator[str]:
    sizes = (size for operand in case.inputs for size in operand.shape or () if size is not None)
    return (f"not with an axis of {size}" for size in sizes if not bounds[0] <= size <= bounds[1])


def _static(case: Case, which: bool | str | tuple[int, ...]) -> Iterator[str]:
    axes = (_attribute(case.node, "axis", case.context),) if which == "axis" else which
    first_axis = 1 if which == "but batch" else 0
    for operand in case.inputs:
        shape = operand.shape or (None,)
        if isinstance(axes, tuple) and all(isinstance(axis, int) for axis in axes):
            shape = tuple(shape[axis % len(shape)] for axis in axes)
        if not operand.static and (which is True or None in shape[first_axis:]):
            yield "a shape is not fixed"


def _constant(case: Case, slots: Sequence[int]) -> Iterator[str]:
    for slot in slots:
        operand = case.node.input(slot)
        if not (operand.stored if case.grouped else operand.constant):
            yield f"input {slot} is not a constant"


def _absent(case: Case, slots: Sequence[int]) -> Iterator[str]:
    return (f"not with input {slot}" for slot in slots if case.node.input(slot).given)


def _zero(case: Case, slots: Sequence[int]) -> Iterator[str]:
    return (f"input {slot} is not 0" for slot in slots if case.node.input(slot).nonzero)


def _attributes(case: Case, allowed: Mapping[str, Sequence[Any]]) -> Iterator[str]:
    for name, values in allowed.items():
        found, rank = _attribute(case.node, name, case.context), len(case.node.input(0).shape or ())
        if name == "axis" and isinstance(found, int) and rank:
            found, values = found % rank, [value % rank for value in values]
        if found is not None and any(item not in values for item in (found if type(found) is tuple else [found])):
            yield f"not with this value of `{name}`"


def _without(case: Case, names: Sequence[str]) -> Iterator[str]:
    return (f"not with {name}" for name in names if name in case.node.attributes)


def _outputs(case: Case, most: int) -> Iterator[str]:
    if sum(operand.given for operand in case.node.outputs) > most:
        yield "too many outputs"


def _padded_axes(case: Case, count: int) -> Iterator[str]:
    amounts = case.node.input(1).values or ()
    half = len(amounts) // 2
    if any(amounts[:half][:-count]) or any(amounts[half:][:-count]):
        yield f"only along the last {count} axes"


def _even_pads(case: Case, _: bool) -> Iterator[str]:
    pads = case.node.attributes.get("pads")
    if type(pads) is tuple and pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
        yield "not with uneven pads"


def _after(case: Case, operators: Sequence[str]) -> Iterator[str]:
    if case.after not in operators:
        yield f"only straight after {' or '.join(operators)}"


CHECKS: dict[str, Callable[[Case, Any], Iterator[str]]] = {
    "since": _since,
    "plugin": _plugin,
    "opset": _opset,
    "operator_version": _operator_version,
    "types": _types,
    "rank": _rank,
    "ranked": _ranked,
    "sizes": _sizes,
    "static": _static,
    "constant": _constant,
    "absent": _absent,
    "zero": _zero,
    "attributes": _attributes,
    "without": _without,
    "outputs": _outputs,
    "padded_axes": _padded_axes,
    "even_pads": _even_pads,
    "after": _after,
}
SCOPES = ("inputs", "when", "with_input", "before", "below_opset")  # the keys that say where a limit's checks apply
# The keys that a node's types and attributes settle. If they pass with no shapes, they pass with any.
SHAPELESS = {*SCOPES, "since", "plugin", "opset", "operator_version", "types"}
SHAPELESS |= {"absent", "attributes", "without", "outputs", "even_pads"}
