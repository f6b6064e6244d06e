"""The trials of `tune`, as bars and as a table."""

from collections.abc import Iterator, Sequence

from autoep._support.text import listing, megabytes
from autoep.facts.trials import Agreement, Trial
from autoep.facts.workload import Goal
from autoep.report.layout import Line, line, row

_BAR_WIDTH = 12
_MEASURES: dict[Goal, str] = {
    "latency": "latency",
    "throughput": "calls a second",
    "startup": "time to the first result",
    "memory": "peak memory",
    "efficiency": "CPU time for each call",
}
_HEADER = ("  Times in ms", "Load", "First", "Median", "95%", "CPU", "Peak", "Nodes", "Error")


def cost_text(cost: float, goal: Goal) -> str:
    if goal == "memory" and _is_bytes(cost):
        return megabytes(cost / 1e6)
    if goal == "throughput":
        return f"{_number(1 / max(cost, 1e-9))} calls a second"
    return f"{_number(cost * 1000)} ms" + {"startup": " to start", "efficiency": " of CPU time"}.get(goal, "")


def result_text(label: str, cost: float, goal: Goal) -> str:
    return f"{label} {'answered' if goal == 'throughput' else 'took'} {cost_text(cost, goal)}"


def agreement_text(agreement: Agreement) -> str:
    value = f"{agreement.value:.4g}" if agreement.measure == "cosine similarity" else f"{agreement.value * 100:.3g}%"
    return f"{agreement.measure} of {value}"


def _is_bytes(cost: float) -> bool:
    """Where memory was not read, as by autoep 0.1 on Windows, the cost under that goal is a time."""
    return cost > 1e6


def trial_lines(trials: Sequence[Trial], goal: Goal) -> list[Line]:
    ranked = sorted(trials, key=lambda trial: (trial.verdict != "won", trial.cost is None, trial.cost or 0))
    column, costs = max(len(trial.label) for trial in trials) + 4, [trial.cost for trial in trials if trial.cost]
    was_timed_instead = goal == "memory" and not any(map(_is_bytes, costs))
    measure = f"{_MEASURES['latency']}, since memory was not read" if was_timed_instead else _MEASURES[goal]
    lines = [line(("strong", f"Trials, by {measure}"))]
    for trial in ranked:
        if trial.cost is None or trial.verdict in ("wrong", "crashed", "failed", "timed out"):
            said = trial.detail if trial.needs_budget_s else f"{trial.verdict}. {trial.detail}"
            lines += row(f"  {trial.label}", said, column=column, style="plain")
            continue
        width = round(_share(trial.cost, costs, goal) * _BAR_WIDTH)
        asides = ["(the rules' choice)" if trial is trials[0] and not trial.file else "", trial.detail]
        lines.append(
            line(
                ("plain", f"  {trial.label}".ljust(column)),
                ("verdict" if trial.verdict == "won" else "faint", ("█" * max(width, 1)).ljust(_BAR_WIDTH)),
                ("plain", f"  {cost_text(trial.cost, goal)}  {trial.verdict}"),
                ("faint", "".join(f"  {aside}" for aside in asides if aside)),
            )
        )
    header, *rows = _aligned([_HEADER, *(_cells(trial) for trial in ranked if trial.load_ms is not None)])
    lines += [line(), line(("faint", header)), *(line(("plain", text)) for text in rows)]
    return [*lines, *(text_line for label, text in _footnotes(ranked) for text_line in row(label, text, column=14))]


def _share(cost: float, costs: Sequence[float], goal: Goal) -> float:
    """The length of a bar, which shows the figure that stands beside it."""
    if cost <= 0:
        return 0
    return min(costs) / cost if goal == "throughput" else cost / max(costs)


def _footnotes(ranked: Sequence[Trial]) -> Iterator[tuple[str, str]]:
    won = ranked[0]
    if won.callers:
        yield "  Load", f"{won.callers} threads called without a pause, so the median and 95% include their waiting."
    if won.batching:
        gains = ", ".join(f"{calls} in one {gain:.2f} times" for calls, gain in won.batching)
        yield "  Batching", f"Joining calls changes the items a second: {gains}."
    if won.generated_inputs:
        yield "  Checked", f"Answers were compared on generated inputs ({listing(won.generated_inputs, 4)})."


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
        _difference(trial),
    ]


def _nodes_taken(trial: Trial) -> str:
    if trial.nodes:
        return f"{trial.nodes.get(trial.providers[0].name, 0)} of {sum(trial.nodes.values())}"
    return "all" if len(trial.providers) == 1 else "?"


def _difference(trial: Trial) -> str:
    if trial.agreement and trial.agreement.measure != "relative error":
        return f"{trial.agreement.measure.split()[0]} {trial.agreement.value:.3g}"
    if trial.error is None:
        return "-"
    return f"{trial.error:.0e}" if trial.error else "0"


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
