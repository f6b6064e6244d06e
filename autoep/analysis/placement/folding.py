"""Constant folding, and which shapes are known before a call, as ONNX Runtime works them out.

The graph is traced twice, with different sizes for the free axes. An axis that comes out the same is fixed.
"""

import math
from collections import Counter
from collections.abc import Mapping

from autoep.analysis.placement.fusions import simplified
from autoep.analysis.placement.reshapes import ReshapeTargets
from autoep.analysis.placement.steps import ABSENT, Axes, FoldedNode, Operand
from autoep.facts.registry import OperatorSet
from autoep.graph import operators as ops
from autoep.graph.element_types import UNKNOWN, passed_out, result_types
from autoep.graph.operators import named
from autoep.graph.order import execution_order
from autoep.graph.tracing.call import is_small
from autoep.graph.tracing.trace import Trace
from autoep.graph.types import Graph, LongList, Model, Node, Tensor, constant_of

# ORT keeps DequantizeLinear, so that a provider can still see the quantised weights.
_NEVER_FOLDED = ops.DEQUANTIZE | named(
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial", "EPContext"
)
_SHAPED_BY_DATA = ops.SIZED_BY_DATA | {"Loop"}
# The inputs whose values decide the shape of the result.
_SHAPED_BY = {
    **dict.fromkeys(named("Reshape Expand Tile Pad TopK OneHot Split Squeeze Unsqueeze Upsample"), slice(1, 2)),
    **dict.fromkeys(named("Slice Resize"), slice(1, None)),
    **dict.fromkeys(named("Range ConstantOfShape"), slice(None)),
}


def fold(
    model: Model, operators: OperatorSet, usual: Trace, other: Trace, pins: Mapping[str, int], all_pinned: bool
) -> list[FoldedNode]:
    folder = _Folder(model, operators, usual, other, pins)
    for name in model.graph.inputs:
        folder.admit(model.graph, name, all_pinned)
    return folder.scope(model.graph)[0]


class _Folder:
    """One namespace serves all subgraphs, as in the tracer. A node that ORT removes leaves only an alias in it."""

    def __init__(
        self, model: Model, operators: OperatorSet, usual: Trace, other: Trace, pins: Mapping[str, int]
    ) -> None:
        self._operators, self._overridable = operators, model.overridable
        self._usual, self._other, self._pins = usual, other, pins
        self._operands = {"": ABSENT}
        self._targets = ReshapeTargets(model.graph, usual, other)
        self._opset = model.opsets.get("ai.onnx", 1)
        self._macs = Counter[int]()
        for node, count in usual.work:
            self._macs[id(node)] += count

    def admit(self, graph: Graph, name: str, pinned: bool = False) -> None:
        """A graph's input, of which ORT knows just what the file declares."""
        shape = (self._usual.shape(name) if pinned else None) or self._declared(graph, name)
        static = pinned or _is_static(shape)
        unranked = shape is None and not static
        self._operands[name] = Operand(name, graph.type_of(name).name, shape, static, unranked, unranked)

    def scope(self, graph: Graph) -> tuple[list[FoldedNode], list[Operand]]:
        """The steps of a graph or a body, and its results."""
        steps: list[FoldedNode] = []
        results = self._walk(graph, steps)
        return simplified(steps, [operand.name for operand in results]), results

    def _walk(self, graph: Graph, steps: list[FoldedNode]) -> list[Operand]:
        self._operands.update((name, self._stored(name, tensor)) for name, tensor in graph.initializers.items() if name)
        for node in execution_order(graph):
            inputs = self._targets.rewritten(node, tuple(map(self._operand, node.inputs)))
            outputs = self._replacement(node, inputs, steps)
            if outputs is None:
                steps.append((self._control_flow if node.graphs else self._step)(graph, node, inputs))
                outputs = list(steps[-1].outputs)
            self._operands.update((name, operand) for name, operand in zip(node.outputs, outputs, strict=False) if name)
        return list(map(self._operand, graph.outputs))

    def _stored(self, name: str, tensor: Tensor) -> Operand:
        if name in self._overridable:
            return Operand(name, tensor.type.name, tensor.dims, static=True)
        return _constant(name, tensor)

    def _result_types(self, node: Node, inputs: tuple[Operand, ...]) -> tuple[str, ...]:
        return result_types(node, self._operators.schema(node.op), tuple([operand.type for operand in inputs]))

    def _operand(self, name: str) -> Operand:
        return self._operands.get(name) or Operand(name)

    def _replacement(self, node: Node, inputs: tuple[Operand, ...], steps: list[FoldedNode]) -> list[Operand] | None:
        """What stands for the outputs of a node that ORT removes."""
        first = inputs[0] if inputs else ABSENT
        if node.graphs:
            picked = node.op == "If" and first.values
            branch = node.attributes.get("then_branch" if picked and picked[0] else "else_branch")
            return self._walk(branch, steps) if picked and isinstance(branch, Graph) else None
        if node.op == "Constant" and (tensor := constant_of(node)):
            return [_constant(name, tensor) for name in node.outputs]
        if self._changes_nothing(node, inputs):
            return [first]
        if node.op in _NEVER_FOLDED or not (
            all(operand.constant for operand in inputs) or _measures_fixed(node, first)
        ):
            return None
        folded = []
        for name, kind in zip(node.outputs, self._result_types(node, inputs), strict=True):
            shape, values = self._usual.values.get(name) or (None, None)
            folded.append(Operand(name, kind, shape, static=True, constant=True, stored=True, values=values))
        return folded

    def _changes_nothing(self, node: Node, inputs: tuple[Operand, ...]) -> bool:
        if node.op in ("Cast", "CastLike") and inputs:
            return inputs[0].type != UNKNOWN and self._result_types(node, inputs) == (inputs[0].type,)
        if node.op == "Expand" and len(inputs) == 2 and node.outputs:
            return inputs[1].constant and inputs[0].static and inputs[0].shape == self._usual.shape(node.outputs[0])
        return node.op in ("Identity", "Dropout")

    def _step(
        self, graph: Graph, node: Node, inputs: tuple[Operand, ...], types: tuple[str, ...] | None = None
    ) -> FoldedNode:
        sizes = node.op in ops.MEASURES or (
            node.op not in _NEVER_FOLDED
            and all(operand.sizes or operand.constant for operand in inputs)
            and all(is_small(self._other.shape(name) or ()) for name in node.outputs)
        )
        opaque = not sizes and _is_opaque(node, inputs)
        unranked = opaque and self._loses_rank(node, inputs)
        stored = node.op in ops.DEQUANTIZE and all(operand.constant for operand in inputs)
        # Where the tracer knows no rule for a shape, ORT most often does.
        presumed_static = not opaque and all(operand.static for operand in inputs)
        outputs = []
        for name, inferred in zip(node.outputs, types or self._result_types(node, inputs), strict=True):
            shape = self._shape(graph, name, opaque)
            static = presumed_static if shape is None else _is_static(shape)
            kind = graph.type_of(name).name if inferred == UNKNOWN else inferred
            lost = unranked and graph.type_of(name).shape is None
            outputs.append(Operand(name, kind, shape, static, opaque and not static, lost, stored=stored, sizes=sizes))
        return FoldedNode(node, inputs, tuple(outputs), 0 if sizes else self._work(node), sizes)

    def _loses_rank(self, node: Node, inputs: tuple[Operand, ...]) -> bool:
        """Whether ORT cannot know the rank of the result.

        Only from opset 14 does ORT take a Reshape's rank from the length of its target.
        """
        if node.op == "Reshape":
            return self._opset < 14 and not all(operand.constant for operand in inputs[1:])
        return any(operand.unranked for operand in inputs)

    def _control_flow(self, graph: Graph, node: Node, inputs: tuple[Operand, ...]) -> FoldedNode:
        bodies, captured, types = [], dict[str, None](), None
        for body in node.graphs:
            for name in body.inputs:
                self.admit(body, name)
            steps, results = self.scope(body)
            own = {*body.inputs, *(operand.name for step in steps for operand in step.outputs)}
            read = [*(name for step in steps for name in step.reads()), *(operand.name for operand in results)]
            captured.update((name, None) for name in read if name not in own)
            bodies.append(steps)
            types = passed_out(node, [operand.type for operand in results])
        around = tuple(map(self._operand, captured))
        outputs = self._step(graph, node, inputs + around, types).outputs
        return FoldedNode(node, inputs, outputs, 0, False, tuple(bodies), (*captured,))

    def _shape(self, graph: Graph, name: str, opaque: bool) -> Axes | None:
        declared, usual, other = self._declared(graph, name), self._usual.shape(name), self._other.shape(name)
        if usual is None or _is_static(declared):
            return declared
        if opaque or other is None or len(other) != len(usual):
            return declared or (None,) * len(usual)
        return usual if usual == other else tuple(a if a == b else None for a, b in zip(usual, other, strict=True))

    def _declared(self, graph: Graph, name: str) -> Axes | None:
        shape = graph.type_of(name).shape
        if shape is None:
            return None
        return tuple(self._pins.get(axis) if isinstance(axis, str) else axis for axis in shape)

    def _work(self, node: Node) -> int:
        """The node's multiply-adds; for an estimator, the numbers that it holds; otherwise the elements written."""
        if node.op in ops.ESTIMATORS:
            lists = (value for value in node.attributes.values() if isinstance(value, tuple))
            return 1 + sum(items.floats if isinstance(items, LongList) else len(items) for items in lists)
        written = self._usual.shape(node.outputs[0]) if node.outputs else None
        return self._macs[id(node)] or min(math.prod(written or ()), 2**64) or 1


def _constant(name: str, tensor: Tensor) -> Operand:
    values = tensor.first_values() if len(tensor.dims) < 2 else None
    return Operand(name, tensor.type.name, tensor.dims, static=True, constant=True, stored=True, values=values)


def _is_static(shape: Axes | None) -> bool:
    return shape is not None and None not in shape


def _measures_fixed(node: Node, operand: Operand) -> bool:
    if node.op not in ops.MEASURES or operand.shape is None:
        return node.op in ops.MEASURES and operand.static
    return None not in operand.shape[node.integer("start", 0) : node.integer("end", len(operand.shape))]


def _is_opaque(node: Node, inputs: tuple[Operand, ...]) -> bool:
    """Whether ORT cannot know the shape of the result.

    ORT infers no sizes through a target shape that is computed in the call, though the tracer does.
    """
    deciding = inputs[_SHAPED_BY[node.op]] if node.op in _SHAPED_BY else ()
    if node.op in _SHAPED_BY_DATA or not all(operand.constant for operand in deciding):
        return True
    if node.op == "Reshape" and deciding and min(deciding[0].values or [0]) > 0:
        return False
    return any(operand.opaque for operand in inputs)
