"""A provider's verdict on one node, from its operator list."""

from collections.abc import Mapping

from autoep.analysis.placement.limits import LimitContext, applies, breach
from autoep.analysis.placement.steps import FoldedNode
from autoep.facts.fit import FitQuery, Limit
from autoep.facts.versions import leading_version, version_key
from autoep.graph import operators as ops

# ORT expands these into their parts when a provider does not take them whole.
_PARTS = {
    "CastLike": ("Cast",),
    "HardSwish": ("HardSigmoid", "Mul"),
    "Mish": ("Softplus", "Tanh", "Mul"),
    "Swish": ("Sigmoid", "Mul"),
    "GroupNormalization": ("Reshape", "ReduceMean", "Sub", "Mul", "Add", "Sqrt", "Div"),
}


class Support:
    """A list, narrowed to one ORT version, opset and set of options."""

    def __init__(self, query: FitQuery, opset: int) -> None:
        self.list = query.operators
        self.enters_subgraphs = self.list.subgraphs == "always" or (self.list.subgraphs == "asked" and query.subgraphs)
        version = leading_version(query.ort_version or "")
        self._context = LimitContext(version_key(version) if version else None, query.plugin, opset)
        self._every = [*self.list.every, *([{"inputs": "all", "static": True}] if query.static_only else [])]
        self._limits: dict[str, list[Limit]] = {}

    def refusal(self, step: FoldedNode, taken: Mapping[str, str]) -> str:
        """Why the provider leaves this step, or nothing. `taken` has the operator behind each tensor it makes."""
        why = self._refusal_as(step.op, step, taken)
        if why and step.op in _PARTS and not any(self._refusal_as(op, step, taken) for op in _PARTS[step.op]):
            return ""
        return why

    def _refusal_as(self, op: str, step: FoldedNode, taken: Mapping[str, str]) -> str:
        if op not in self.list.operators and not (self.list.lenient and _is_light(step)):
            return "not among its operators"
        if op not in self._limits:
            limits = (*self.list.operators.get(op, ()), *self._every)
            self._limits[op] = [limit for limit in limits if applies(limit, self._context)]
        for limit in self._limits[op]:
            if why := breach(limit, step, self._context, taken, self.list.qdq_groups):
                return why
        return ""


def _is_light(step: FoldedNode) -> bool:
    return ":" not in step.op and step.op not in ops.COMPUTE and not step.bodies
