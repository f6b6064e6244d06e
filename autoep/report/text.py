"""A report as lines of text: what to do, why, what would change it, the other providers, and a line to paste."""

from collections.abc import Iterable, Iterator

from autoep._support.text import listing
from autoep.facts.shapes import call_text
from autoep.providers.targets import kind_of, label_of
from autoep.report.layout import Line, Style, line, row, screen_rows, section
from autoep.report.model import Report
from autoep.report.not_used import not_used_in_full, not_used_within
from autoep.report.opening import arguments_to_paste, calls_at_once
from autoep.report.summary import fit_summary, host_rows, host_summary, inputs_summary, model_summary, remark_row
from autoep.report.trials import trial_lines
from autoep.selection.decision import Reason

_COLUMN = 14
_SCREEN = 30
_MOST_ROWS = 28  # the rest of the screen is for what a command adds


def explanation(report: Report, *, verbose: bool) -> list[Line]:
    """The report in full, or with as many reasons against the other providers as fit a screen."""
    lines = _explanation(report, verbose=verbose, brief=False)
    if (
        verbose
        or report.trials
        or report.verdicts
        or screen_rows([*lines[:-1], _last_line_to_count(report)]) <= _SCREEN
    ):
        return lines
    return _explanation(report, verbose=False, brief=True)


def _explanation(report: Report, *, verbose: bool, brief: bool) -> list[Line]:
    """`brief` leaves out what the reader knows or has been told: the inputs, a named host's parts, a tip's Python."""
    verdict, tips = list(_verdict(report)), section("Would change this", _tips(report, brief=brief))
    decided_on = list(_decided_on(report, brief=brief))
    remembered = section("Remembered for session(adapt=True), and not followed here", _verdicts(report))
    trials = trial_lines(report.trials, report.request.goal) if report.trials else []
    if verbose:
        others = not_used_in_full(report)
    elif trials:  # they tell of the other providers
        others = []
    else:
        others = not_used_within(report, _rows_left(report, [verdict, tips, decided_on]))
    blocks = [verdict, trials, tips, remembered, others, decided_on, *(_details(report) if verbose else ())]
    return [*_spaced(blocks), line(("literal", arguments_to_paste(report.providers, report.session_options)))]


def _rows_left(report: Report, blocks: Iterable[list[Line]]) -> int:
    """The room for one more block."""
    return _MOST_ROWS - screen_rows([*_spaced(blocks), line(), _last_line_to_count(report)])


def _last_line_to_count(report: Report) -> Line:
    """Cache folders do not count, so that what is told is the same wherever they lie."""
    providers = [step.with_values(dict.fromkeys(report.caches, "")) for step in report.providers]
    return line(("literal", arguments_to_paste(providers, report.session_options)))


def _spaced(blocks: Iterable[list[Line]]) -> list[Line]:
    return [text for block in blocks if block for text in (*block, line())]


def _row(label: str, text: str, style: Style = "plain", column: int = _COLUMN) -> list[Line]:
    return row(label, text, column=column, style=style)


def _verdict(report: Report) -> Iterator[Line]:
    yield line(("strong", "Use  "), ("verdict", report.chain), ("faint", f"   ({report.provenance})"))
    yield from _row("  How", report.first_step)
    for remark in report.remarks:
        yield from remark_row(f"  {remark.label}", remark, _COLUMN)
    if report.device:
        yield from _row("  Device", report.device)
    if report.fit:
        head = label_of(kind_of(report.targets[0]))
        yield from _row("  Placement", f"{head} is predicted to take {fit_summary(report.fit)}.")
    if report.precision:
        yield from _row("  Precision", f"{report.precision}; --precision full avoids this.")
    if calls := calls_at_once(report):
        yield from _row("  Calls", calls)
    for warning in report.warnings:
        yield from _row("  Warning", warning, "warning")


def _decided_on(report: Report, *, brief: bool) -> Iterator[Line]:
    for model in report.models:
        yield from _row("Model", model.name, "strong")
        yield from _row("", model_summary(model.hints))
    if not report.models:
        inputs = "" if brief else inputs_summary(report.hints)
        about_model = filter(None, (report.model_name, model_summary(report.hints), inputs))
        for index, text in enumerate(about_model):
            yield from _row("" if index else "Model", text, "strong")
    if brief and report.host.name:
        yield from _row("Host", host_summary(report.host)[0], "strong")
    else:
        yield from host_rows(report.host, _COLUMN)
    if variables := report.request.from_environment:
        yield from _row("Environment", ", ".join(f"{name}={value}" for name, value in variables.items()), "strong")


def _verdicts(report: Report) -> Iterator[Line]:
    for verdict in report.verdicts:
        yield line(("plain", f"  {call_text(verdict.shapes)}"))
        yield from _row("", verdict.summary, column=4)


def _tips(report: Report, *, brief: bool) -> Iterator[Line]:
    for tip in report.tips:
        if tip.to_type:
            yield from _row("", f"{tip.outcome}:", column=2)
            ways = (tip.to_type,) if brief else (tip.to_type, tip.in_python)
            yield from (line(("plain", "    "), ("literal", text)) for text in ways if text)
        else:
            yield line(("literal", f"  {tip.outcome}"))


def _details(report: Report) -> list[list[Line]]:
    def table(title: str, rows: Iterable[tuple[str, str]], column: int) -> list[Line]:
        return section(title, (text for label, value in rows for text in _row(f"  {label}", value, column=column)))

    return [
        table("Candidates", ((f"{standing.score:+}", standing.chain) for standing in report.standings), _COLUMN),
        table("Predicted placement", ((target, fit_summary(fit)) for target, fit in report.placement.items()), 18),
        section("Rules that applied", (text for reason in report.reasons for text in _applied(reason))),
        table(
            "Rules that wait on an unknown fact",
            ((rule, listing(facts)) for rule, facts in report.undecided.items()),
            34,
        ),
        table("Evidence for the hints", report.hints.evidence.items(), 18),
    ]


def _applied(reason: Reason) -> Iterator[Line]:
    score = f" {reason.score:+}" if reason.score else ""
    basis = f"  ({reason.basis})" if reason.basis else ""
    yield line(("plain", f"  {reason.rule}: {reason.effect} {reason.target}{score}"), ("faint", basis))
    yield from _row("", reason.reason, "strong", column=6)
    for ref in reason.refs:
        yield from ([("faint", text) for _, text in parts] for parts in _row("", ref, column=6))
