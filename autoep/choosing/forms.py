"""What sets one variant apart from another, in the words of the table of preferences."""

from autoep.facts.model import ModelHints

_FLOATS = ("fp32", "fp16", "bf16", "fp64", None)


def is_quantized(hints: ModelHints) -> bool:
    """Whether it is quantised, even in part: that changes results too."""
    return hints.quantization is not None or any("quantize" in op.lower() for op in hints.operators or ())


def special_operators(hints: ModelHints) -> tuple[str, ...]:
    return *(hints.fused_operators or ()), *(hints.custom_operators or ())


def form_of(hints: ModelHints) -> str:
    if is_quantized(hints):
        return "partly quantised" if hints.precision in _FLOATS else str(hints.precision)
    precision = hints.precision or "fp32"
    return f"{precision} fused" if special_operators(hints) else precision
