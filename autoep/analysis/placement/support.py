"""A provider's verdict on one node, from its operator list."""

from collections.abc import Mapping
from functools import lru_cache

from autoep.analysis.kernels import Use, has_kernel, parts_of
from autoep.analysis.placement.limits import SHAPELESS, LimitContext, applies, breach
from autoep.analysis.placement.steps import FoldedNode
from autoep.facts.fit import FitQuery, Limit
from autoep.facts.registry import DEFAULT_DOMAIN, domain_of
from autoep.facts.versions import leading_version, version_key
from autoep.frozen import FrozenDict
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

    def refusal(self, node: FoldedNode, after: str = "") -> str:
        """Why the provider leaves this node, or nothing. `after` made the first input, and is taken."""
        why = self._refusal_as(node.op, node, after)
        parts = _PARTS.get(node.op) if why and self.list.kernels is None else None
        return "" if parts and not any(self._refusal_as(op, node, after) for op in parts) else why

    def _refusal_as(self, op: str, node: FoldedNode, after: str) -> str:
        if op == ops.EP_CONTEXT:
            source = str(node.attributes.get("source", ""))
            return "" if source.lower() in self.list.contexts else "it was compiled for another provider"
        return self._absence(op, node) or self.breach(op, node, after)

    def _absence(self, op: str, node: FoldedNode) -> str:
        if self.list.domains and domain_of(op) in self.list.domains:
            return ""
        if self.list.kernels is None:
            return "" if op in self.list.operators or (self.list.lenient and _is_light(node)) else _UNLISTED
        use = Use(op, *(tuple([operand.type for operand in side]) for side in (node.inputs, node.outputs)))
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

    def breach(self, op: str, node: FoldedNode, after: str = "") -> str:
        """Which of the list's limits on this operator the node breaks, or nothing."""
        for limit in self._limits_on(op):
            if why := breach(limit, node, self._context, after, self.list.qdq_groups):
                return why
        return ""

    def looks_back(self, op: str) -> bool:
        """Whether the verdict can depend on the node before."""
        return "after" in self._keys_for(op)

    def needs_no_shapes(self, op: str) -> bool:
        return self._keys_for(op) <= SHAPELESS

    def _keys_for(self, op: str) -> set[str]:
        return {key for part in (op, *_PARTS.get(op, ())) for limit in self._limits_on(part) for key in limit}

    def _limits_on(self, op: str) -> list[Limit]:
        op = op if op in self.list.operators else ""  # so that a file's own names do not pile up here
        if op not in self._limits:
            limits = (*self.list.operators.get(op, ()), *self._every)
            self._limits[op] = [limit for limit in limits if applies(limit, self._context)]
        return self._limits[op]


@lru_cache(maxsize=64)
def support_for(query: FitQuery, opsets: FrozenDict[str, int]) -> Support:
    """Models of the same opsets share one, and so share the limits that it has looked up."""
    return Support(query, opsets)


def _is_light(node: FoldedNode) -> bool:
    return ":" not in node.op and node.op not in ops.COMPUTE and not node.has_bodies
