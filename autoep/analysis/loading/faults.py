"""The closer look at a model that screening left in doubt: what is refused, why, and who else can take it."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache

from autoep.analysis.kernels import Use, parts_of, runs_on_cpu
from autoep.analysis.loading import wording
from autoep.analysis.loading.screening import are_links_refused, is_ir_too_new, opsets_too_new
from autoep.analysis.placement.steps import with_types_alone
from autoep.analysis.placement.support import Support
from autoep.facts.fit import FitQuery, LoadFault, Placed
from autoep.facts.registry import domain_of
from autoep.graph import operators as ops
from autoep.graph.types import Model, Node

Placement = Callable[[FitQuery], tuple[Placed, ...] | None]

_REMOVED_UNREAD = ("Identity", "Dropout", "Shape")  # ORT most often drops or folds these before it needs a kernel
_ORTS_OWN_DOMAIN = "com.ms.internal.nhwc"  # each build has other kernels for it, so the tables leave it out


def find_faults(
    model: Model, doubts: Mapping[Use, list[Node]], cpu: FitQuery, others: Mapping[str, FitQuery], place: Placement
) -> tuple[LoadFault, ...]:
    of_file = list(_file_faults(model, cpu))
    if opsets_too_new(model, cpu) and cpu.operators.registry.knows(cpu.ort_version):
        return tuple(of_file)  # the release knows nothing of these nodes
    judge = _Judge(model, cpu, others, place)
    return tuple(dict.fromkeys([*of_file, *(fault for doubt in doubts.items() for fault in judge.faults(*doubt))]))


def _file_faults(model: Model, cpu: FitQuery) -> Iterator[LoadFault]:
    too_new = opsets_too_new(model, cpu)
    if cpu.operators.registry.knows(cpu.ort_version) and (too_new or is_ir_too_new(model, cpu)):
        yield wording.too_new(model.ir_version, too_new, cpu)
    if are_links_refused(model, cpu):
        yield wording.linked_weights(cpu)


class _Judge:
    def __init__(self, model: Model, cpu: FitQuery, others: Mapping[str, FitQuery], place: Placement) -> None:
        self._model, self._cpu, self._others = model, cpu, others
        self._operators = cpu.operator_set(model.opsets)
        self._support = cache(lambda query: Support(query, model.opsets))
        self._refusals = cache(lambda query: {node.output: node.why for node in place(query) or ()})
        self._in_main_graph = set(map(id, model.graph.nodes))

    def faults(self, use: Use, nodes: list[Node]) -> Iterator[LoadFault]:
        if use.op in self._model.functions or domain_of(use.op) == _ORTS_OWN_DOMAIN or _is_removed(use):
            return
        by_fault: dict[LoadFault, list[Node]] = {}
        describe = cache(lambda: wording.no_kernel(use, self._model.opsets, self._cpu))
        for node in nodes:
            fault = self._special_fault(use, node)
            if fault is None and not runs_on_cpu(use, self._cpu.operators.kernels, self._operators):
                fault = describe()
            if fault and self._survives_folding(node):
                by_fault.setdefault(fault, []).append(node)
        for fault, refused in by_fault.items():
            takers = (name for name, query in self._others.items() if all(self._takes(query, use, n) for n in refused))
            yield fault._replace(takers=frozenset(takers))

    def _special_fault(self, use: Use, node: Node) -> LoadFault | None:
        """A fault that depends on the node's attributes."""
        if use.op == ops.EP_CONTEXT:
            return wording.compiled_for(str(node.attributes.get("source", "")))
        why = self._support(self._cpu).breach(use.op, with_types_alone(use, node))
        return wording.over_a_limit(use.op, why, self._cpu) if why else None

    def _survives_folding(self, node: Node) -> bool:
        """ORT folds a node only with a CPU kernel. But it drops the branch that a constant condition rules out."""
        if id(node) in self._in_main_graph or not node.outputs:
            return True
        live = self._refusals(self._cpu)
        return not live or node.outputs[0] in live

    def _takes(self, query: FitQuery, use: Use, node: Node) -> bool:
        support = self._support(query)
        if id(node) not in self._in_main_graph and not support.enters_subgraphs:
            return False
        if self._operators.schema(use.op) is None and self._cpu.operators.registry.knows(self._cpu.ort_version):
            return domain_of(use.op) in query.operators.domains  # ORT needs a schema, which such a provider brings
        if not support.refusal(with_types_alone(use, node)):
            return not (node.outputs and self._refusals(query).get(node.outputs[0]))  # now with shapes, if it has any
        return self._takes_in_parts(support, use)

    def _takes_in_parts(self, support: Support, use: Use) -> bool:
        parts = parts_of(use, self._operators)
        return parts is not None and all(
            runs_on_cpu(part, self._cpu.operators.kernels, self._operators)
            or not support.refusal(with_types_alone(part, Node(part.op, ("x",), (), {})))
            or self._takes_in_parts(support, part)
            for part in parts
        )


def _is_removed(use: Use) -> bool:
    return use.op in _REMOVED_UNREAD or (use.op in ("Cast", "CastLike") and use.inputs[:1] == use.outputs)
