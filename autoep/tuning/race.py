"""Running the contenders: each is opened and checked, and then they are timed in turns until the budget is spent."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import attrs

from autoep.errors import NotStartedError, SessionError
from autoep.facts.trials import Trial, Verdict
from autoep.facts.workload import Goal
from autoep.runtime.child import Child, ChildDied, Killed, TimedOut
from autoep.runtime.opening import Job
from autoep.runtime.worker import Start, Timing
from autoep.samples.comparison import OutputDifference
from autoep.tuning.contenders import Contender
from autoep.tuning.judging import TIE, beats, has_lost, ratios

Progress = Callable[[str], None]
Check = Callable[[Contender, list[list[Any]]], OutputDifference]

_OPENING_SHARE = 0.7  # of the budget; the rest is kept for timing
_TURN_SECONDS = 0.1
_MOST_ROUNDS = 30
_MEMORY_SHARE = 0.5  # of the machine's, for all the sessions that wait their turn


@attrs.define(eq=False)
class Runner:
    contender: Contender
    child: Child | None = None
    starts: list[Start] = attrs.Factory(list)
    timings: list[Timing] = attrs.Factory(list)
    costs: list[float] = attrs.Factory(list)  # one for each round
    error: float | None = None
    verdict: Verdict | None = None  # None while it is in the race
    detail: str = ""
    pace: float = 0  # how long its last turn took
    could_not_start: bool = False  # through no fault of its own, so that it has not lost

    def fail(self, error: SessionError) -> None:
        self.could_not_start = isinstance(error, NotStartedError | Killed)
        self.retire("not tried" if self.could_not_start else _verdict_on(error), str(error))

    def retire(self, verdict: Verdict, detail: str = "") -> None:
        self.verdict, self.detail = verdict, detail
        self.rest()

    def rest(self) -> None:
        if self.child:
            self.child.close()
        self.child = None

    @property
    def peak_bytes(self) -> int | None:
        peaks = [measured.peak_bytes for measured in self.starts] + [measured.peak_bytes for measured in self.timings]
        return max(filter(None, peaks), default=None)

    def trial(self) -> Trial:
        calls = sorted(call for timing in self.timings for call in timing.calls)

        def middle(values: Sequence[float]) -> float | None:
            return round(statistics.median(values) * 1000, 4) if values else None

        return Trial(
            label=self.contender.label,
            providers=self.contender.candidate.providers,
            threads=self.contender.candidate.session_options.intra_op_num_threads,
            verdict=self.verdict or "not tried",
            detail=self.detail,
            load_ms=middle([start.load for start in self.starts[1:] or self.starts]),
            first_call_ms=middle([start.first_call for start in self.starts[1:] or self.starts]),
            median_ms=middle([statistics.median(timing.calls) for timing in self.timings]),
            p95_ms=middle(calls[int(len(calls) * 0.95) :][:1]),
            cpu_ms=middle([timing.cpu / len(timing.calls) for timing in self.timings]),
            peak_mb=self.peak_bytes and round(self.peak_bytes / 1e6, 1),
            nodes=self.starts[0].nodes if self.starts else None,
            error=self.error,
            cost=statistics.median(self.costs) if self.costs else None,
        )


@attrs.define
class Race:
    job: Job
    feeds: list[dict[str, Any]]
    goal: Goal
    deadline: float
    check: Check
    progress: Progress
    _least_limit: float = 0  # less time than the CPU needed would prove nothing against a trial
    _children: ExitStack = attrs.Factory(ExitStack)

    def run(self, contenders: Sequence[Contender], reference: int) -> tuple[list[Runner], Runner | None]:
        """The first contender is the rules' choice. The `reference` is opened first; if it fails, that is raised."""
        runners = list(map(Runner, contenders))
        opening_ends = time.monotonic() + self._left() * _OPENING_SHARE
        with self._children:
            self._open(runners[reference], self._left(), is_reference=True)
            waiting = [runner for runner in runners if runner is not runners[reference]]
            for index, runner in enumerate(waiting):
                if runner.contender.reserve and any(not runner.contender.reserve for runner in _racing(runners)):
                    runner.retire("not tried", "Another provider was asked for.")
                    continue
                left = opening_ends - time.monotonic()
                self._open(runner, max(left / 2, left / (len(waiting) - index)))
                self._make_room(runners)
            self._time(_racing(runners))
        return runners, _judge(runners)

    def _left(self) -> float:
        return self.deadline - time.monotonic()

    def _start(self, runner: Runner, limit: float) -> Start:
        runner.rest()
        runner.child = self._children.enter_context(Child())
        start: Start = runner.child.call("start", self.job, runner.contender.candidate, self.feeds, limit=limit)
        runner.starts.append(start._replace(outputs=[]))
        return start

    def _open(self, runner: Runner, limit: float, *, is_reference: bool = False) -> None:
        if limit <= self._least_limit and not is_reference:
            runner.retire("not tried", "The budget was spent.")
            return
        self.progress(runner.contender.label)
        began = time.monotonic()
        try:
            start = self._start(runner, limit)
        except SessionError as error:
            if is_reference:
                raise
            runner.fail(error)
            return
        if is_reference:
            self._least_limit = time.monotonic() - began
        runner.pace = time.monotonic() - began if self.goal == "startup" else start.first_call * len(self.feeds)
        runner.error, wrong = self.check(runner.contender, start.outputs)
        if wrong:
            runner.retire("wrong", wrong)

    def _make_room(self, runners: Sequence[Runner]) -> None:
        """Retire the slowest so far, if the sessions that wait their turn hold too much of the machine's memory."""
        racing = _racing(runners)
        held = sum(runner.peak_bytes or 0 for runner in racing)
        memory_gb = self.job.host.memory_gb
        if memory_gb and held > memory_gb * 1e9 * _MEMORY_SHARE and len(racing) > 2:
            slowest = max(racing[1:], key=lambda runner: runner.starts[0].first_call)
            slowest.retire("slower", "It was the slowest at its first call, and memory was short.")

    def _time(self, racing: list[Runner]) -> None:
        eligible = _eligible(racing)
        for number in range(_MOST_ROUNDS if self.goal != "memory" else 3):
            needed = sum(max(runner.pace, _TURN_SECONDS) for runner in racing) * 1.3
            if not racing or (number and needed > self._left()) or (len(racing) == 1 and number >= 3):
                return
            self.progress(f"round {number + 1}, {len(racing)} left")
            for runner in racing[number % len(racing) :] + racing[: number % len(racing)]:
                self._take_turn(runner)
            racing = _racing(racing)
            timed = [runner for runner in racing if runner.costs]
            contenders = [runner for runner in timed if runner in eligible]
            leader = min(contenders, key=lambda runner: statistics.median(runner.costs), default=None)
            for runner in timed:
                if leader and has_lost(runner.costs, leader.costs):
                    runner.retire("slower", f"Dropped after {len(runner.costs)} rounds.")
            racing = _racing(racing)

    def _take_turn(self, runner: Runner) -> None:
        began, limit = time.monotonic(), min(self._left(), max(20 * runner.pace, 10))
        if limit < runner.pace:
            return
        try:
            if self.goal == "startup":  # only a new process shows what a start costs
                start = self._start(runner, limit)
            assert runner.child
            seconds = 0 if self.goal == "startup" else _TURN_SECONDS
            taken: Timing = runner.child.call("time", seconds, limit=min(limit, self._left()))
        except SessionError as error:
            if not (isinstance(error, TimedOut) and self._left() < 0.05):  # the budget's end is no fault of its own
                runner.fail(error)
            return
        runner.timings.append(taken)
        passes = [sum(taken.calls[at : at + len(self.feeds)]) for at in range(0, len(taken.calls), len(self.feeds))]
        if self.goal == "startup":
            runner.costs.append(start.load + start.first_call)
        elif self.goal == "efficiency":
            runner.costs.append(taken.cpu / len(taken.calls))
        elif self.goal == "memory" and runner.peak_bytes:
            runner.costs.append(runner.peak_bytes)
        else:
            runner.costs.append(statistics.median(passes) / len(self.feeds))
        runner.pace = time.monotonic() - began


def _racing(runners: Sequence[Runner]) -> list[Runner]:
    return [runner for runner in runners if runner.starts and not runner.verdict]


def _eligible(racing: list[Runner]) -> list[Runner]:
    """A reserve may win only if no other is left."""
    return [runner for runner in racing if not runner.contender.reserve] or racing


def _verdict_on(error: SessionError) -> Verdict:
    return "timed out" if isinstance(error, TimedOut) else "crashed" if isinstance(error, ChildDied) else "failed"


def _judge(runners: Sequence[Runner]) -> Runner | None:
    """The rules' order stands, unless a later contender beats the one in the lead beyond the noise."""
    finishers = _racing(runners)
    eligible = _eligible(finishers)
    if not eligible:
        return None
    better = [runner for runner in eligible[1:] if beats(runner.costs, eligible[0].costs)]
    winner = min(better, key=lambda runner: statistics.median(runner.costs), default=eligible[0])
    for runner in finishers:
        losses = ratios(runner.costs, winner.costs)
        if runner is winner:
            runner.verdict = "won"
        elif not losses:
            runner.verdict, runner.detail = "not tried", "It ran, but the budget was spent before it was timed."
        elif runner not in eligible and statistics.median(losses) * TIE < 1:
            runner.verdict, runner.detail = "better", "Another provider was asked for."
        else:
            runner.verdict = "slower" if beats(winner.costs, runner.costs) else "tied"
    return winner
