"""Answers the questions about one model, folding its graph once for each set of fixed sizes."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from autoep.analysis.hints.inputs import Input
from autoep.analysis.hints.work import trace_call
from autoep.analysis.kernels import Use
from autoep.analysis.placement.folding import fold
from autoep.analysis.placement.partitions import Partitioning, lay_out
from autoep.analysis.placement.steps import FoldedNode, Step
from autoep.analysis.placement.support import support_for
from autoep.analysis.placement.whole import computes_an_output, kinds_of_node, takes_all
from autoep.facts.fit import Fit, FitQuery, Placed, Split
from autoep.facts.registry import Minor, OperatorSet
from autoep.frozen import FrozenDict
from autoep.graph.tracing.call import Dims
from autoep.graph.tracing.trace import Trace
from autoep.graph.types import Model, Node

Shapes = Mapping[str, Dims]

_WHOLE = Split(work_share=1.0, partitions=1, cuts=FrozenDict())


class Predictor:
    def __init__(self, model: Model, inputs: list[Input], shapes: Shapes, trace: Trace | None) -> None:
        """Work is counted at `shapes`. `trace` is one of every branch at those shapes, if the caller has it."""
        self._model, self._inputs, self._shapes, self._trace = model, inputs, shapes, trace
        self._folded: dict[tuple[frozenset[tuple[str, int]], bool], list[Step]] = {}
        self._fits: dict[FitQuery, Fit | None] = {}
        self._splits: dict[FitQuery, Split | None] = {}
        self._opsets = FrozenDict(model.opsets)
        self._kinds: dict[Minor, list[FoldedNode] | None] = {}
        self._has_work: bool | None = None

    def fit(self, query: FitQuery) -> Fit | None:
        if query not in self._fits:
            self._fits[query] = _summary(self._lay_out(query))
        return self._fits[query]

    def split(self, query: FitQuery, uses: Mapping[Use, list[Node]]) -> Split | None:
        if query not in self._splits:
            if not self._folded and self._is_surely_whole(query, uses):  # once it is folded, asking costs less
                self._splits[query] = _WHOLE
            else:
                fit = self.fit(query)
                self._splits[query] = fit and Split(fit.work_share, fit.partitions, fit.cuts)
        return self._splits[query]

    def placed(self, query: FitQuery) -> tuple[Placed, ...] | None:
        """Each node's place. It is as large as the graph, so it is not kept."""
        if not self.fit(query):
            return None
        layout = self._lay_out(query)
        return tuple(map(_placed, layout.steps, layout.refusals))

    def _is_surely_whole(self, query: FitQuery, uses: Mapping[Use, list[Node]]) -> bool:
        trace = self._trace
        if trace is None or trace.uncounted > len(trace.work) or self._sized(dict(query.pins), 1) != self._shapes:
            return False
        if (release := query.release.minor) not in self._kinds:
            self._kinds[release] = kinds_of_node(uses)
        if not ((kinds := self._kinds[release]) and takes_all(kinds, support_for(query, self._opsets))):
            return False
        if self._has_work is None:
            self._has_work = computes_an_output(self._model.graph, trace.order(self._model.graph))
        return self._has_work

    def _lay_out(self, query: FitQuery) -> Partitioning:
        return lay_out(self._steps(query), support_for(query, self._opsets))

    def _steps(self, query: FitQuery) -> list[Step]:
        key = frozenset(query.pins), query.all_pinned
        if key not in self._folded:
            newest = query._replace(ort_version=None).operator_set(self._model.opsets)  # so that one fold serves all
            self._folded[key] = self._fold(dict(query.pins), query.all_pinned, newest)
        return self._folded[key]

    def _fold(self, pins: Mapping[str, int], all_pinned: bool, operators: OperatorSet) -> list[Step]:
        shapes, stretched = self._sized(pins, 1), self._sized(pins, 1 if all_pinned else 2)
        usual = self._trace_at(shapes)
        if usual.uncounted > len(usual.work):  # a share of the few layers that were traced would mislead
            return []
        other = usual if stretched == shapes else self._trace_at(stretched)
        return fold(self._model, operators, usual, other, pins, all_pinned)

    def _trace_at(self, shapes: Shapes) -> Trace:
        if self._trace and shapes == self._shapes:
            return self._trace
        return trace_call(self._model.graph, self._inputs, shapes, every_branch=True)

    def _sized(self, pins: Mapping[str, int], stretch: int) -> Shapes:
        """The usual shapes with the fixed sizes applied, and each axis that stays dynamic stretched."""
        found = {}
        for name, shape in self._shapes.items():
            axes = zip(self._model.graph.type_of(name).shape or [None] * len(shape), shape, strict=True)
            found[name] = tuple(
                size if isinstance(axis, int) else pins.get(axis or "", size * stretch) for axis, size in axes
            )
        return found


def _placed(step: Step, why: str) -> Placed:
    place: Literal["target", "cpu", "shape"] = "shape" if step.node.sizes else "cpu" if why else "target"
    return Placed(step.node.op, step.outputs[0], step.node.work, place, why)


def _summary(layout: Partitioning) -> Fit | None:
    total = taken_work = taken = 0
    cuts = Counter[str]()
    for (node, why), count in Counter(zip([step.node for step in layout.steps], layout.refusals, strict=True)).items():
        if node.sizes:
            continue
        total += node.work * count
        if why:
            cuts[node.op] += count
        else:
            taken_work += node.work * count
            taken += count
    if not total:
        return None
    return Fit(taken_work / total, layout.partitions, taken + cuts.total(), taken, FrozenDict(cuts.most_common()))
