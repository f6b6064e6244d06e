"""What `tune` measured."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from autoep.facts.chain import Step

Verdict = Literal["won", "better", "tied", "slower", "wrong", "failed", "crashed", "timed out", "not tried"]


class Trial(NamedTuple):
    """What `tune` found for one candidate. A figure is None where the trial did not get that far."""

    label: str
    providers: tuple[Step, ...]
    threads: int | None
    verdict: Verdict
    detail: str
    load_ms: float | None
    first_call_ms: float | None
    median_ms: float | None
    p95_ms: float | None
    cpu_ms: float | None
    peak_mb: float | None
    nodes: Mapping[str, int] | None  # by provider, as ORT really placed them
    error: float | None  # against the CPU's outputs
    cost: float | None  # what the goal ranks by, in seconds or bytes
