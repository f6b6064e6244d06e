"""Whether a provider has a kernel for a node, by the tables generated from ONNX Runtime's registries."""

from functools import lru_cache
from typing import NamedTuple

from autoep.facts.registry import OperatorSet, Table
from autoep.graph.element_types import bound_types


class Use(NamedTuple):
    """An operator with the types of its inputs and outputs. A large graph has a few dozen."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...] = ()

    def retyped(self, old: str, new: str) -> "Use":
        return Use(self.op, *(tuple(new if kind == old else kind for kind in side) for side in self[1:]))


@lru_cache(maxsize=4096)
def has_kernel(use: Use, kernels: Table | None, operators: OperatorSet) -> bool:
    """Whether a kernel matches, as in ORT: by the operator's version, and by each type variable that is known."""
    schema = operators.schema(use.op)
    if schema is None or kernels is None:
        return False
    bound = bound_types(schema.outputs, use.outputs) | bound_types(schema.inputs, use.inputs)
    families = {variable: kind.partition("(")[0] for variable, kind in bound.items()}  # a table has just `sequence`
    return any(
        all(families[variable] in types for variable, types in kernel.items() if variable in families)
        for kernel in operators.kernels(kernels, schema)
    )


@lru_cache(maxsize=4096)
def runs_on_cpu(use: Use, cpu_kernels: Table | None, operators: OperatorSet) -> bool:
    """Whether the CPU has a kernel, or ORT gets by without: it computes float16 in float32, and expands functions."""
    if has_kernel(use, cpu_kernels, operators):
        return True
    if "float16" in use.inputs and has_kernel(use.retyped("float16", "float32"), cpu_kernels, operators):
        return True
    parts = parts_of(use, operators)
    return parts is not None and all(runs_on_cpu(part, cpu_kernels, operators) for part in parts)


def parts_of(use: Use, operators: OperatorSet) -> list[Use] | None:
    """What a function comes to, in the type of its first input; None for any other operator."""
    parts = operators.parts(use.op)
    results = use.outputs if use.op == "CastLike" else ()
    return None if parts is None else [Use(part, use.inputs[:1], results) for part in parts]
