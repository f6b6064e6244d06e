"""A report as lines of text: the verdict first, then each provider's reason, then a line to paste."""

import json
from collections.abc import Iterable, Iterator

from autoep._support.text import listing
from autoep.facts.shapes import call_text
from autoep.report.layout import Line, Style, line, row
from autoep.report.model import Remark, Report
from autoep.report.summary import fit_summary, host_rows, inputs_summary, model_summary
from autoep.report.trials import trial_lines
from autoep.selection.decision import Reason

_COLUMN = 14


def explanation(report: Report, *, verbose: bool) -> list[Line]:
    blocks = [list(_verdict(report)), list(_decided_on(report))]
    if report.trials:
        blocks.append(trial_lines(report.trials, report.request.goal))
    if verbose or not report.trials:
        blocks.append(_section("Not used", _not_used(report)))
    blocks.append(_section("Remembered for session(adapt=True), and not followed here", _verdicts(report)))
    blocks.append(_section("Would change this", _tips(report)))
    if verbose:
        blocks += _details(report)
    lines = [text for block in blocks if block for text in (*block, line())]
    return [*lines, _paste(report)]


def _row(label: str, text: str, style: Style = "plain", column: int = _COLUMN) -> list[Line]:
    return row(label, text, column=column, style=style)


def _remark_row(label: str, remark: Remark, column: int = _COLUMN) -> list[Line]:
    return row(label, remark.text, f"[{remark.rule}]" if remark.rule else "", column=column, style="plain")


def _section(title: str, body: Iterable[Line]) -> list[Line]:
    lines = list(body)
    return [line(("strong", title)), *lines] if lines else []


def _verdict(report: Report) -> Iterator[Line]:
    yield line(("strong", "Use  "), ("verdict", report.chain), ("faint", f"   ({report.provenance})"))
    for remark in report.remarks:
        yield from _remark_row(f"  {remark.label}", remark)
    if report.device:
        yield from _row("  Device", report.device)
    if report.fit:
        yield from _row("  Placement", f"Predicted: {fit_summary(report.fit)}.")
    if report.precision:
        yield from _row("  Precision", f"{report.precision}; --precision full avoids this.")
    if report.session_options:
        settings = (f"{name}={_literal(value)}" for name, value in report.session_options.items())
        yield from _row("  Session", ", ".join(settings))
    if report.concurrency:
        yield from _row("  Concurrency", f"Let {report.concurrency} at most run at once; autoep.session sees to that.")
    for warning in report.warnings:
        yield from _row("  Warning", warning, "warning")


def _decided_on(report: Report) -> Iterator[Line]:
    about_model = filter(None, (report.model_name, model_summary(report.hints), inputs_summary(report.hints)))
    for index, text in enumerate(about_model):
        yield from _row("" if index else "Model", text, "strong")
    yield from host_rows(report.host, _COLUMN)
    if variables := report.request.from_environment:
        yield from _row("Environment", ", ".join(f"{name}={value}" for name, value in variables.items()), "strong")


def _not_used(report: Report) -> Iterator[Line]:
    column, seen = max([_COLUMN, *(len(entry.remark.label) + 4 for entry in report.not_used)]), set()
    for remark, fit in report.not_used:
        yield from _remark_row("" if remark.label in seen else f"  {remark.label}", remark, column)
        seen.add(remark.label)
        if fit:
            yield from _row("", f"Predicted: {fit_summary(fit)}.", column=column)


def _verdicts(report: Report) -> Iterator[Line]:
    for verdict in report.verdicts:
        yield line(("plain", f"  {call_text(verdict.shapes)}"))
        yield from _row("", verdict.summary, column=4)


def _tips(report: Report) -> Iterator[Line]:
    for tip in report.tips:
        if tip.to_type:
            yield from _row("", f"{tip.outcome}:", column=2)
            yield from (line(("plain", "    "), ("literal", text)) for text in (tip.to_type, tip.in_python) if text)
        else:
            yield line(("literal", f"  {tip.outcome}"))


def _details(report: Report) -> list[list[Line]]:
    def table(title: str, rows: Iterable[tuple[str, str]], column: int) -> list[Line]:
        return _section(title, (text for label, value in rows for text in _row(f"  {label}", value, column=column)))

    return [
        table("Candidates", ((f"{standing.score:+}", standing.chain) for standing in report.standings), _COLUMN),
        table("Predicted placement", ((target, fit_summary(fit)) for target, fit in report.placement.items()), 18),
        _section("Rules that applied", (text for reason in report.reasons for text in _applied(reason))),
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
    yield from (line(("faint", f"      {ref}")) for ref in reason.refs)


def _paste(report: Report) -> Line:
    pairs = ", ".join(f"({_literal(step.name)}, {_literal(step.options)})" for step in report.providers)
    return line(("literal", f"providers=[{pairs}]"))


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
