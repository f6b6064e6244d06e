"""How the caller means to use the model."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from autoep.facts.shapes import ShapesArgument
from autoep.frozen import FrozenDict

Goal = Literal["latency", "startup", "memory", "efficiency"]
PrecisionLevel = Literal["full", "native", "fast"]
Accepts = Literal["names", "options", "session"]


class Workload(NamedTuple):
    goal: Goal = "latency"
    precision: PrecisionLevel = "native"
    shapes: ShapesArgument = FrozenDict()
    workers: int = 1
    cache_dir: str | None = None
    from_environment: Mapping[str, str] = FrozenDict()  # variables that stood in for arguments
    accepts: Accepts = "session"  # what the code that opens the model can be handed
