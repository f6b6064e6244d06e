"""ONNX Runtime's rewriting of a Reshape whose target is put together from the sizes of tensors."""

from autoep.analysis.placement.steps import Operand
from autoep.graph.operators import named
from autoep.graph.tracing.call import MOST_VALUES
from autoep.graph.tracing.trace import Trace
from autoep.graph.types import Graph, Node

SIZE_CARRIERS = named("Shape Gather Unsqueeze Slice Cast Concat")


class ReshapeTargets:
    """A target becomes a constant if 0 can stand for the axes that are kept, and -1 for at most one other."""

    def __init__(self, graph: Graph, usual: Trace, other: Trace) -> None:
        self._traces = usual, other
        self._parts: dict[str, tuple[tuple[str, ...], tuple[Operand, ...]]] = {}  # of each Concat of sizes
        self._measured: dict[str, str] = {}  # the tensor that each size is taken from
        self._named_axes = {
            self._axis(name, index)
            for name in graph.inputs
            for index, axis in enumerate(graph.type_of(name).shape or ())
            if isinstance(axis, str)
        }

    def note(self, node: Node, names: tuple[str, ...], inputs: tuple[Operand, ...]) -> None:
        """Every node of `SIZE_CARRIERS` passes through here, in execution order."""
        if not (names and node.outputs):
            return
        if node.op == "Concat":
            if len(names) <= MOST_VALUES and all(part.sizes or part.constant for part in inputs):
                self._parts[node.outputs[0]] = names, inputs
        elif node.op == "Shape":
            self._measured[node.outputs[0]] = names[0]
        elif names[0] in self._measured:
            self._measured[node.outputs[0]] = self._measured[names[0]]

    def constant_target(self, reshape: Node, names: tuple[str, ...], inputs: tuple[Operand, ...]) -> Operand | None:
        """What ORT puts in place of the target, if anything."""
        if len(names) != 2 or not inputs[1].sizes or names[1] not in self._parts or reshape.integer("allowzero", 0):
            return None
        sizes: list[int] = []
        for name, part in zip(*self._parts[names[1]], strict=True):
            if part.constant and part.values is not None:
                sizes += part.values
            elif part.shape == (1,):
                sizes.append(0 if self._is_kept(name, names[0], inputs[0].opaque, len(sizes)) else -1)
            else:
                return None
        return None if sizes.count(-1) > 1 else inputs[1]._replace(constant=True, sizes=False, values=tuple(sizes))

    def _is_kept(self, size: str, data: str, is_opaque: bool, index: int) -> bool:
        """Whether ORT can tell that an axis keeps its size: that is read off the tensor, or is a named input axis."""
        axis = self._axis(data, index)
        values = [trace.values.get(size) for trace in self._traces]
        if tuple([value and value.data for value in values]) != axis:
            return False
        return self._measured.get(size) == data or (not is_opaque and axis in self._named_axes)

    def _axis(self, name: str, index: int) -> tuple[tuple[int, ...], ...]:
        return tuple([(trace.shape(name) or ())[index : index + 1] for trace in self._traces])
