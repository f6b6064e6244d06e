"""Answers the questions about one model, folding its graph once for each set of pins."""

from collections import Counter
from collections.abc import Callable, Mapping

from autoep.facts.fit import Fit, FitQuery, Placed
from autoep.frozen import FrozenDict
from autoep.graph.tracing.call import Dims
from autoep.graph.tracing.trace import Trace
from autoep.graph.types import Model
from autoep.placement.folding import fold
from autoep.placement.partitions import Layout, lay_out
from autoep.placement.steps import Step
from autoep.placement.support import Support, list_names

Shapes = Mapping[str, Dims]


class Predictor:
    def __init__(self, model: Model, shapes: Shapes, trace_at: Callable[[Shapes], Trace]) -> None:
        """`shapes` are those of the inputs in a usual call, at which the work is counted."""
        self._model, self._shapes, self._trace_at = model, shapes, trace_at
        self._folded: dict[tuple[frozenset[tuple[str, int]], bool], list[Step]] = {}
        self._answers: dict[FitQuery, tuple[Fit, tuple[Placed, ...]] | None] = {}

    def fit(self, query: FitQuery) -> Fit | None:
        answer = self._answer(query)
        return answer[0] if answer else None

    def placed(self, query: FitQuery) -> tuple[Placed, ...] | None:
        answer = self._answer(query)
        return answer[1] if answer else None

    def _answer(self, query: FitQuery) -> tuple[Fit, tuple[Placed, ...]] | None:
        if query not in self._answers:
            steps = self._steps(query) if query.operators in list_names() else []
            layout = lay_out(steps, Support(query, self._model.opsets.get("ai.onnx", 1))) if steps else None
            fit = _summary(layout) if layout else None
            self._answers[query] = (fit, tuple(layout.placed)) if fit and layout else None
        return self._answers[query]

    def _steps(self, query: FitQuery) -> list[Step]:
        key = frozenset(query.pins), query.all_pinned
        if key not in self._folded:
            self._folded[key] = self._fold(dict(query.pins), query.all_pinned)
        return self._folded[key]

    def _fold(self, pins: Mapping[str, int], all_pinned: bool) -> list[Step]:
        shapes, stretched = self._sized(pins, 1), self._sized(pins, 1 if all_pinned else 2)
        usual = self._trace_at(shapes)
        if usual.uncounted > len(usual.work):  # a share of the few layers that were traced would mislead
            return []
        other = usual if stretched == shapes else self._trace_at(stretched)
        return fold(self._model, usual, other, pins, all_pinned)

    def _sized(self, pins: Mapping[str, int], stretch: int) -> Shapes:
        """The usual shapes with the pins applied, and each axis that stays free stretched."""
        found = {}
        for name, shape in self._shapes.items():
            axes = zip(self._model.graph.type_of(name).shape or [None] * len(shape), shape, strict=True)
            found[name] = tuple(
                size if isinstance(axis, int) else pins.get(axis or "", size * stretch) for axis, size in axes
            )
        return found


def _summary(layout: Layout) -> Fit | None:
    nodes = [node for node in layout.placed if node.place != "shape"]
    total = sum(node.work for node in nodes)
    if not total:
        return None
    taken = [node.work for node in nodes if node.place == "target"]
    cuts = Counter(node.op for node in nodes if node.place == "cpu")
    return Fit(sum(taken) / total, layout.partitions, len(nodes), len(taken), FrozenDict(cuts.most_common()))
