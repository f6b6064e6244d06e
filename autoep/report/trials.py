"""The trials of `tune`, as bars and as a table."""

from collections.abc import Sequence

from autoep._support.text import megabytes
from autoep.facts.trials import Trial
from autoep.facts.workload import Goal
from autoep.report.layout import Line, line, row

_BAR_WIDTH = 12
_MEASURES: dict[Goal, str] = {
    "latency": "latency",
    "throughput": "calls a second",
    "startup": "time to the first result",
    "memory": "peak memory",
    "efficiency": "CPU time a call",
}
_HEADER = ("  Times in ms", "Load", "First", "Median", "95%", "CPU", "Peak", "Nodes", "Error")


def cost_text(cost: float, goal: Goal) -> str:
    if goal == "memory" and _is_bytes(cost):
        return megabytes(cost / 1e6)
    return f"{_number(cost * 1000)} ms" + {"startup": " to start", "efficiency": " of CPU time"}.get(goal, "")


def _is_bytes(cost: float) -> bool:
    """Where memory was not read, as by autoep 0.1 on Windows, the cost under that goal is a time."""
    return cost > 1e6


def trial_lines(trials: Sequence[Trial], goal: Goal) -> list[Line]:
    ranked = sorted(trials, key=lambda trial: (trial.verdict != "won", trial.cost is None, trial.cost or 0))
    column, longest = max(len(trial.label) for trial in trials) + 4, max(trial.cost or 0 for trial in trials)
    was_timed_instead = goal == "memory" and not _is_bytes(longest)
    measure = f"{_MEASURES['latency']}, since memory was not read" if was_timed_instead else _MEASURES[goal]
    lines = [line(("strong", f"Trials, by {measure}"))]
    for trial in ranked:
        if trial.cost is None or trial.verdict in ("wrong", "crashed", "failed", "timed out"):
            lines += row(f"  {trial.label}", f"{trial.verdict}. {trial.detail}", column=column, style="plain")
            continue
        width = round(trial.cost / longest * _BAR_WIDTH) if trial.cost > 0 else 0
        asides = ["(the rules' choice)" if trial is trials[0] else "", trial.detail]
        lines.append(
            line(
                ("plain", f"  {trial.label}".ljust(column)),
                ("verdict" if trial.verdict == "won" else "faint", ("█" * max(width, 1)).ljust(_BAR_WIDTH)),
                ("plain", f"  {cost_text(trial.cost, goal)}  {trial.verdict}"),
                ("faint", "".join(f"  {aside}" for aside in asides if aside)),
            )
        )
    header, *rows = _aligned([_HEADER, *(_cells(trial) for trial in ranked if trial.load_ms is not None)])
    return [*lines, line(), line(("faint", header)), *(line(("plain", text)) for text in rows)]


def _aligned(table: Sequence[Sequence[str]]) -> list[str]:
    label_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return [
        label.ljust(label_width) + "".join(cell.rjust(width + 2) for cell, width in zip(cells, widths, strict=True))
        for label, *cells in table
    ]


def _cells(trial: Trial) -> list[str]:
    times = trial.load_ms, trial.first_call_ms, trial.median_ms, trial.p95_ms, trial.cpu_ms
    return [
        f"  {trial.label}",
        *("-" if time is None else _number(time) for time in times),
        megabytes(trial.peak_mb) if trial.peak_mb else "-",
        _nodes_taken(trial),
        _error(trial.error),
    ]


def _nodes_taken(trial: Trial) -> str:
    if trial.nodes:
        return f"{trial.nodes.get(trial.providers[0].name, 0)} of {sum(trial.nodes.values())}"
    return "all" if len(trial.providers) == 1 else "?"


def _error(error: float | None) -> str:
    if error is None:
        return "-"
    return f"{error:.0e}" if error else "0"


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
