"""A provider's verdict on one node, from its operator list."""

from collections.abc import Mapping

from autoep.analysis.kernels import Use, has_kernel, parts_of
from autoep.analysis.placement.limits import LimitContext, applies, breach
from autoep.analysis.placement.steps import FoldedNode
from autoep.facts.fit import FitQuery, Limit
from autoep.facts.registry import DEFAULT_DOMAIN, domain_of
from autoep.facts.versions import leading_version, version_key
from autoep.graph import operators as ops

# ORT expands these into their parts when a provider does not take them whole. For the lists with no kernel table.
_PARTS = {
    "CastLike": ("Cast",),
    "HardSwish": ("HardSigmoid", "Mul"),
    "Mish": ("Softplus", "Tanh", "Mul"),
    "Swish": ("Sigmoid", "Mul"),
    "GroupNormalization": ("Reshape", "ReduceMean", "Sub", "Mul", "Add", "Sqrt", "Div"),
}
_UNLISTED = "not among its operators"


class Support:
    """A list, narrowed to one ORT version, opset and set of options."""

    def __init__(self, query: FitQuery, opsets: Mapping[str, int]) -> None:
        self.list = query.operators
        self.enters_subgraphs = self.list.subgraphs == "always" or (self.list.subgraphs == "asked" and query.subgraphs)
        version = leading_version(query.ort_version or "")
        self._operators = query.operator_set(opsets)
        opset = opsets.get(DEFAULT_DOMAIN, 1)
        self._context = LimitContext(version_key(version) if version else None, query.plugin, opset, self._operators)
        self._every = [*self.list.every, *([{"inputs": "all", "static": True}] if query.static_only else [])]
        self._limits: dict[str, list[Limit]] = {}

    def refusal(self, step: FoldedNode, taken: Mapping[str, str]) -> str:
        """Why the provider leaves this step, or nothing. `taken` has the operator behind each tensor it makes."""
        why = self._refusal_as(step.op, step, taken)
        parts = _PARTS.get(step.op) if why and self.list.kernels is None else None
        return "" if parts and not any(self._refusal_as(op, step, taken) for op in parts) else why

    def _refusal_as(self, op: str, step: FoldedNode, taken: Mapping[str, str]) -> str:
        if op == ops.EP_CONTEXT:
            source = str(step.node.attributes.get("source", ""))
            return "" if source.lower() in self.list.contexts else "it was compiled for another provider"
        return self._absence(op, step) or self.breach(op, step, taken)

    def _absence(self, op: str, step: FoldedNode) -> str:
        if self.list.domains and domain_of(op) in self.list.domains:
            return ""
        if self.list.kernels is None:
            return "" if op in self.list.operators or (self.list.lenient and _is_light(step)) else _UNLISTED
        use = Use(op, *(tuple([operand.type for operand in side]) for side in (step.inputs, step.outputs)))
        if self._has_kernels_for(use):
            return ""
        if has_kernel(Use(op, ()), self.list.kernels, self._operators):
            return "not for these types"
        release = self._operators.release.minor
        at_another_opset = any(row.holds_for(release) for row in self.list.kernels.rows(op))
        return f"not at opset {self._context.opset}" if at_another_opset else _UNLISTED

    def _has_kernels_for(self, use: Use) -> bool:
        """For the operator itself, or for each part of a function that ORT expands."""
        if has_kernel(use, self.list.kernels, self._operators):
            return True
        parts = None if has_kernel(use, self.list.cpu_kernels, self._operators) else parts_of(use, self._operators)
        return bool(parts) and all(map(self._has_kernels_for, parts or ()))

    def breach(self, op: str, step: FoldedNode, taken: Mapping[str, str]) -> str:
        """Which of the list's limits on this operator the step breaks, or nothing."""
        if op not in self._limits:
            limits = (*self.list.operators.get(op, ()), *self._every)
            self._limits[op] = [limit for limit in limits if applies(limit, self._context)]
        for limit in self._limits[op]:
            if why := breach(limit, step, self._context, taken, self.list.qdq_groups):
                return why
        return ""


def _is_light(step: FoldedNode) -> bool:
    return ":" not in step.op and step.op not in ops.COMPUTE and not step.bodies
