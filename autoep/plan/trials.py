"""The trials of `tune`, as records and as a table with bars."""

from collections.abc import Mapping, Sequence
from typing import Literal

import attrs

from autoep.facts.workload import Goal
from autoep.plan.layout import Line, line, row
from autoep.plan.record import Step
from autoep.text import megabytes

_BAR = 12
_MEASURES: dict[Goal, str] = {
    "latency": "time a call",
    "startup": "time to the first result",
    "memory": "peak memory",
    "efficiency": "CPU time a call",
}
_HEADER = ("Load", "First", "Median", "95%", "CPU", "Peak", "Nodes", "Error")


Verdict = Literal["won", "better", "tied", "slower", "wrong", "failed", "crashed", "timed out", "not tried"]


@attrs.frozen
class Trial:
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


def cost_text(cost: float, goal: Goal) -> str:
    if goal == "memory" and cost > 1e6:  # where memory cannot be read, the cost is a time
        return megabytes(cost / 1e6)
    return f"{_number(cost * 1000)} ms" + {"startup": " to start", "efficiency": " of CPU time"}.get(goal, "")


def trial_lines(trials: Sequence[Trial], goal: Goal) -> list[Line]:
    ranked = sorted(trials, key=lambda each: (each.verdict != "won", each.cost is None, each.cost or 0))
    column = max(len(each.label) for each in trials) + 4
    longest = max((each.cost or 0 for each in trials), default=0)
    lines = [line(("strong", f"Trials, by {_MEASURES[goal]}"))]
    for each in ranked:
        label = ("  " + each.label).ljust(column)
        if each.cost is None or each.verdict in ("wrong", "crashed", "failed", "timed out"):
            lines += row(label.rstrip(), f"{each.verdict}. {each.detail}", column=column, style="plain")
        else:
            bar = ("█" * max(round(each.cost / longest * _BAR), 1)).ljust(_BAR)
            said = f"  {cost_text(each.cost, goal)}  {each.verdict}"
            aside = "  (the rules' choice)" * (each is trials[0]) + f"  {each.detail}" * bool(each.detail)
            lines.append(
                line(
                    ("plain", label),
                    ("verdict" if each.verdict == "won" else "faint", bar),
                    ("plain", said),
                    ("faint", aside),
                )
            )
    table = [
        ("  Times in ms", *_HEADER),
        *((f"  {each.label}", *_cells(each)) for each in ranked if each.load_ms is not None),
    ]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    rows = [
        cells[0].ljust(widths[0]) + "".join(map(str.rjust, cells[1:], (w + 2 for w in widths[1:]))) for cells in table
    ]
    return [*lines, line(), line(("faint", rows[0])), *(line(("plain", text)) for text in rows[1:])]


def _cells(trial: Trial) -> list[str]:
    times = trial.load_ms, trial.first_call_ms, trial.median_ms, trial.p95_ms, trial.cpu_ms
    nodes = trial.nodes or {}
    return [
        *("-" if each is None else _number(each) for each in times),
        megabytes(trial.peak_mb) if trial.peak_mb else "-",
        f"{nodes.get(trial.providers[0].name, 0)} of {sum(nodes.values())}"
        if nodes
        else "all"
        if len(trial.providers) == 1
        else "?",
        "-" if trial.error is None else f"{trial.error:.0e}" if trial.error else "0",
    ]


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
