"""ONNX Runtime's rewriting of a Reshape whose target is put together from the sizes of tensors."""

from autoep.analysis.placement.steps import Operand
from autoep.graph.operators import named
from autoep.graph.tracing.call import MOST_VALUES
from autoep.graph.tracing.trace import Trace
from autoep.graph.types import Graph, Node

_PICKS = named("Gather Unsqueeze Slice Cast")


class ReshapeTargets:
    """A target becomes a constant if 0 can stand for the axes that are kept, and -1 for at most one other."""

    def __init__(self, graph: Graph, usual: Trace, other: Trace) -> None:
        self._traces = usual, other
        self._parts: dict[str, tuple[Operand, ...]] = {}  # of each Concat
        self._measured: dict[str, str] = {}  # the tensor that each size is taken from
        self._named_axes = {
            self._axis(name, index)
            for name in graph.inputs
            for index, axis in enumerate(graph.type_of(name).shape or ())
            if isinstance(axis, str)
        }

    def rewritten(self, node: Node, inputs: tuple[Operand, ...]) -> tuple[Operand, ...]:
        """The inputs that the node ends up with. Every node passes through here, in execution order."""
        if not (inputs and node.outputs):
            return inputs
        if node.op == "Concat":
            self._parts[node.outputs[0]] = inputs
        elif node.op == "Shape":
            self._measured[node.outputs[0]] = inputs[0].name
        elif node.op in _PICKS and inputs[0].name in self._measured:
            self._measured[node.outputs[0]] = self._measured[inputs[0].name]
        elif node.op == "Reshape" and len(inputs) == 2 and not node.integer("allowzero", 0):
            return inputs[0], self._target(*inputs)
        return inputs

    def _target(self, data: Operand, target: Operand) -> Operand:
        parts = self._parts.get(target.name)
        if not (parts and target.sizes and len(parts) <= MOST_VALUES):
            return target
        sizes: list[int] = []
        for part in parts:
            if part.constant and part.values is not None:
                sizes += part.values
            elif part.shape == (1,):
                sizes.append(0 if self._is_kept(part, data, len(sizes)) else -1)
            else:
                return target
        return target if sizes.count(-1) > 1 else target._replace(constant=True, sizes=False, values=tuple(sizes))

    def _is_kept(self, size: Operand, data: Operand, index: int) -> bool:
        """Whether ORT can tell that an axis keeps its size: that is read off the tensor, or is a named input axis."""
        axis = self._axis(data.name, index)
        values = (trace.values.get(size.name) for trace in self._traces)
        if tuple(value and value.data for value in values) != axis:
            return False
        return self._measured.get(size.name) == data.name or (not data.opaque and axis in self._named_axes)

    def _axis(self, name: str, index: int) -> tuple[tuple[int, ...], ...]:
        return tuple((trace.shape(name) or ())[index : index + 1] for trace in self._traces)
