"""The words for how the caller means to use the model."""

from typing import Any, Literal

Goal = Literal["latency", "startup", "memory", "efficiency", "throughput"]
PrecisionLevel = Literal["full", "native", "fast"]
Accepts = Literal["names", "options", "session"]  # what the code that opens the model can be handed

PRECISION_LEVELS: tuple[PrecisionLevel, ...] = ("full", "native", "fast")  # strictest first

Feed = dict[str, Any]  # the inputs of one call, by name
