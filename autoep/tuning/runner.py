"""One contender in a race, and what has been measured of it."""

import statistics
from collections.abc import Sequence

import attrs

from autoep.errors import NotStartedError, SessionError
from autoep.facts.trials import BatchGain, Trial, Verdict
from autoep.runtime.child import Child, ChildDied, Killed, TimedOut
from autoep.runtime.worker import Start, Timing
from autoep.tuning.checking import Finding
from autoep.tuning.contenders import Contender
from autoep.tuning.models import RacedModel


@attrs.define(eq=False)
class Runner:
    model: RacedModel
    contender: Contender
    child: Child | None = None
    starts: list[Start] = attrs.Factory(list)
    timings: list[Timing] = attrs.Factory(list)
    costs: list[float] = attrs.Factory(list)  # one for each round
    callers: int | None = None
    batching: tuple[BatchGain, ...] = ()
    finding: Finding | None = None
    verdict: Verdict | None = None  # None while it is in the race
    detail: str = ""
    opening_s: float = 0  # how long its opening and check took, or were allowed to take
    pace: float = 0  # how long its last turn took
    could_not_start: bool = False  # through no fault of its own
    lacked_time: bool = False

    @property
    def label(self) -> str:
        variant = self.model.variant
        return f"{variant.name} on {self.contender.label}" if variant else self.contender.label

    @property
    def head(self) -> str:
        return self.contender.candidate.head

    @property
    def is_measured(self) -> bool:
        """Whether its verdict says something about it. One that is not measured has not lost."""
        return self.verdict != "not tried" and not self.lacked_time

    @property
    def peak_bytes(self) -> int | None:
        peaks = [measured.peak_bytes for measured in self.starts] + [measured.peak_bytes for measured in self.timings]
        return max(filter(None, peaks), default=None)

    def fail(self, error: SessionError) -> None:
        self.could_not_start = isinstance(error, NotStartedError | Killed)
        self.retire("not tried" if self.could_not_start else _verdict_on(error), str(error))

    def run_out_of_time(self, verdict: Verdict, detail: str) -> None:
        self.lacked_time = True
        self.retire(verdict, detail)

    def retire(self, verdict: Verdict, detail: str = "") -> None:
        self.verdict, self.detail = verdict, detail
        self.rest()

    def rest(self) -> None:
        if self.child:
            self.child.close()
        self.child = None

    def trial(self, needed_budget: float | None = None, generated: tuple[str, ...] = ()) -> Trial:
        calls = sorted(call for timing in self.timings for call in timing.calls)
        candidate, cost = self.contender.candidate, statistics.median(self.costs) if self.costs else None
        needs = f" Not measured: it needs a budget of about {needed_budget:g} s." if self.lacked_time else ""
        return Trial(
            label=self.label,
            providers=candidate.providers,
            threads=candidate.session_options.intra_op_num_threads,
            verdict=self.verdict or "not tried",
            detail=self.detail + needs,
            load_ms=_median_ms([start.load for start in self.starts[1:] or self.starts]),
            first_call_ms=_median_ms([start.first_call for start in self.starts[1:] or self.starts]),
            median_ms=_median_ms([statistics.median(timing.calls) for timing in self.timings]),
            p95_ms=_median_ms(calls[int(len(calls) * 0.95) :][:1]),
            cpu_ms=_median_ms([timing.cpu_per_call for timing in self.timings]),
            peak_mb=self.peak_bytes and round(self.peak_bytes / 1e6, 1),
            nodes=self.starts[0].nodes if self.starts else None,
            error=self.finding.error if self.finding else None,
            cost=cost,
            calls_per_s=round(1 / cost, 3) if cost and self.callers else None,
            callers=self.callers,
            concurrency=candidate.concurrency,
            batching=self.batching,
            needs_budget_s=needed_budget if self.lacked_time else None,
            generated_inputs=generated if self.finding else (),
            file=self.model.variant.name if self.model.variant else None,
            agreement=self.finding.agreement if self.finding else None,
        )


def _median_ms(seconds: Sequence[float]) -> float | None:
    return round(statistics.median(seconds) * 1000, 4) if seconds else None


def _verdict_on(error: SessionError) -> Verdict:
    return "timed out" if isinstance(error, TimedOut) else "crashed" if isinstance(error, ChildDied) else "failed"
