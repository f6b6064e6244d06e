"""A model's hints, each worked out when it is first asked for."""

from collections import Counter
from functools import cached_property
from typing import Any

from autoep.facts.shapes import ShapesArgument, is_static
from autoep.frozen import FrozenDict
from autoep.graph.types import Model


class Analysis:
    """Has every field of `ModelHints` as an attribute.

    Those set here are read straight off the file, and are all that a decision on a CPU host needs. The rest come
    from `Derived`, whose modules are not even imported until one is asked for.
    """

    def __init__(self, model: Model, shapes: ShapesArgument) -> None:
        self._model, self._shapes = model, shapes
        self.size_mb = model.byte_count / 1e6
        self.input_shapes = FrozenDict({name: model.graph.type_of(name).shape for name in model.graph.inputs})
        self.static_shapes = is_static(self.input_shapes)
        self.opsets = FrozenDict(model.opsets)
        self.file_format = model.file_format
        self.producer = model.producer or None
        self.warnings = model.warnings

    @cached_property
    def operators(self) -> FrozenDict[str, int]:
        counts = Counter(node.op for graph in self._model.graph.nested() for node in graph.nodes)
        return FrozenDict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

    @property
    def node_count(self) -> int:
        return sum(self.operators.values())

    @cached_property
    def _derived(self) -> object:
        from autoep.model.derived import Derived

        return Derived(self._model, self.input_shapes, self._shapes, self.operators)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._derived, name)
