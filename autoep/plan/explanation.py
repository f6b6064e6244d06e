"""A decision in words: the verdict first, then each provider's reason, then a line to paste."""

import json
from collections.abc import Iterator
from functools import partial

import attrs

from autoep.facts.fit import Fit
from autoep.plan.layout import Line, line, row
from autoep.plan.record import (
    CPU_BASELINE,
    FAILED,
    NOT_OFFERED,
    REQUESTED,
    RULE_DROPPED,
    TUNED,
    UNAVAILABLE,
    Candidate,
    Decision,
    Reason,
)
from autoep.plan.summary import fit_summary, host_rows, inputs_summary, model_summary
from autoep.plan.trials import trial_lines
from autoep.providers.options import set_fields
from autoep.providers.registry import find_target, label_of
from autoep.text import listing

_row = partial(row, column=14)


def explanation(decision: Decision, chosen: Candidate, others: list[Candidate], *, verbose: bool) -> list[Line]:
    why = main_reason(decision, chosen)
    blocks = [
        _verdict(decision, chosen, why),
        _situation(decision),
        trial_lines(decision.trials, decision.workload.goal) if decision.trials else [],
        [] if decision.trials and not verbose else _not_used(decision, chosen, others, why),
        _section("Would change this", [[line(("plain", f"  {text}"))] for text in _tip_lines(decision)]),
        *(_details(decision, [chosen, *others]) if verbose else ()),
        _paste(chosen),
    ]
    return [text for block in blocks if block for text in (*block, line())][:-1]


def _tip_lines(decision: Decision) -> Iterator[str]:
    """Flags get a line of their own, unwrapped, so that they can be copied."""
    for tip in decision.tips():
        outcome, _, flags = tip.partition(": ")
        yield from (f"{outcome}:", f"  {flags}")


def _section(title: str, rows: list[list[Line]]) -> list[Line]:
    return [line(("strong", title)), *(text for lines in rows for text in lines)] if rows else []


def chain_text(candidate: Candidate) -> str:
    return " → ".join(map(label_of, candidate.targets))


def reasons_about(decision: Decision, target: str) -> list[Reason]:
    return [reason for reason in decision.reasons if reason.target in (target, target.split(".")[0])]


def _reason_row(label: str, reason: Reason, column: int = 14) -> list[Line]:
    cited = "" if reason.rule.startswith("autoep.") else f"[{reason.rule}]"
    return row(label, reason.reason, cited, column=column, style="plain")


def main_reason(decision: Decision, chosen: Candidate) -> Reason | None:
    if failed := [reason for reason in decision.reasons if reason.rule == FAILED]:
        return failed[0]
    offers = [
        reason
        for target in chosen.targets[:1]
        for reason in reasons_about(decision, target)
        if reason.effect == "offer"
    ]
    why = min(offers, key=lambda reason: (reason.rule != REQUESTED, -reason.score), default=None)
    if why is None or why.rule != CPU_BASELINE or any(each.score > 0 for each in decision.candidates):
        return why
    # For the CPU, the telling reason is what sank the best of the others, or else what kept them out.
    runner_up = [reason for each in decision.candidates[1:2] for reason in reasons_about(decision, each.targets[0])]
    sunk = sorted((reason for reason in runner_up if reason.score < 0), key=lambda reason: reason.score)
    kept_out = [reason for reason in decision.reasons if reason.effect == "exclude" and reason.rule != NOT_OFFERED]
    return next(iter([*sunk, *sorted(kept_out, key=lambda reason: reason.rule == UNAVAILABLE)]), why)


def provenance(decision: Decision, chosen: Candidate) -> str:
    why = main_reason(decision, chosen)
    if why and why.rule in (FAILED, REQUESTED):
        return "as you asked" if why.rule == REQUESTED else "as a fallback"
    return "measured" if any(rule.startswith(TUNED) for rule in chosen.rules) else "from rules, not measured here"


def _verdict(decision: Decision, chosen: Candidate, why: Reason | None) -> list[Line]:
    source = provenance(decision, chosen)
    tuned = [each for each in decision.reasons if each.rule.startswith(TUNED) and each.rule in chosen.rules]
    why = tuned[0] if tuned and not (why and why.rule == FAILED) else why
    lines = [line(("strong", "Use  "), ("verdict", chain_text(chosen)), ("faint", f"   ({source})"))]
    if why and why.rule != REQUESTED:
        against = f"Not {label_of(why.target)}. " if why.effect != "offer" and why not in tuned else ""
        lines += _reason_row("  Why", attrs.evolve(why, reason=against + why.reason))
    for reason in dict.fromkeys(reason for target in chosen.targets for reason in reasons_about(decision, target)):
        if (
            reason != why
            and reason.effect != "offer"
            and (reason.rule in chosen.rules or reason.rule.startswith("autoep."))
        ):
            lines += _reason_row("  Despite" if reason.effect == "exclude" or reason.score < 0 else "  Also", reason)
    if chosen.device:
        lines += _row("  Device", chosen.device, style="plain")
    for target in chosen.targets[:1]:
        if fit := decision.placement().get(target):
            lines += _row("  Placement", f"Predicted: {fit_summary(fit)}.", style="plain")
    if chosen.lowerings:
        lowerings = "; ".join(chosen.lowerings)
        lines += _row(
            "  Precision", f"{lowerings[0].upper()}{lowerings[1:]}; --precision full avoids this.", style="plain"
        )
    if settings := set_fields(chosen.session_options):
        text = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())
        lines += _row("  Session", text, style="plain")
    for note in (*chosen.notes, *decision.model.hints().warnings):
        lines += _row("  Warning", note, style="warning")
    return lines


def _situation(decision: Decision) -> list[Line]:
    hints, host, workload = decision.model.hints(), decision.host, decision.workload
    lines = _row("Model", decision.model.name) if decision.model.name else []
    lines += _row("" if lines else "Model", model_summary(hints))
    lines += _row("", inputs_summary(hints)) if inputs_summary(hints) else []
    lines += host_rows(host, column=14)
    if workload.from_environment:
        lines += _row("Environment", ", ".join(f"{name}={value}" for name, value in workload.from_environment.items()))
    return lines


def _not_used(decision: Decision, chosen: Candidate, others: list[Candidate], why: Reason | None) -> list[Line]:
    entries = [*_runners_up(decision, chosen, others), *_left_out(decision, [chosen, *others])]
    labels = [label for label, _ in entries]
    column = max([14, *(len(label) + 4 for label in labels)])
    rows = []
    for index, (label, reason) in enumerate(entries):
        shown = attrs.evolve(reason, reason="See Why.") if reason == why else reason
        rows.append(_reason_row("" if label in labels[:index] else f"  {label}", shown, column))
        fit = _best_fit(decision, reason.target)
        if fit and fit.cuts and label not in labels[index + 1 :] and reason.target not in chosen.targets:
            rows.append(row("", f"Predicted: {fit_summary(fit)}.", column=column, style="plain"))
    return _section("Not used", rows)


def _best_fit(decision: Decision, target: str) -> Fit | None:
    fits = [fit for name, fit in decision.placement().items() if target in (name, name.split(".")[0])]
    return max(fits, key=lambda fit: (fit.work_share, -fit.partitions), default=None)


def _runners_up(decision: Decision, chosen: Candidate, others: list[Candidate]) -> Iterator[tuple[str, Reason]]:
    for candidate in others:
        head = candidate.targets[0]
        apart = " alone" if len(candidate.targets) <= 2 else " first"
        label = label_of(head) + (", by the rules" if head == chosen.targets[0] else apart * (head in chosen.targets))
        behind = "".join(f", with {label_of(target)} behind it" for target in candidate.targets[1:-1])
        place = f"An alternative{behind}: it scores {candidate.score}, against {chosen.score}."
        yield label, Reason(NOT_OFFERED, head, "adjust", place)
        if head not in chosen.targets:
            yield from (
                (label, each) for each in reasons_about(decision, head) if each.score < 0 or each.rule == RULE_DROPPED
            )


def _left_out(decision: Decision, candidates: list[Candidate]) -> Iterator[tuple[str, Reason]]:
    placed = {target for candidate in candidates for target in candidate.targets}
    placed |= {target.split(".")[0] for target in placed}
    offers = [each for each in decision.reasons if each.effect == "offer"]
    for reason in sorted(decision.reasons, key=lambda reason: (find_target(reason.target) is None, reason.target)):
        best = max((each.score for each in offers if each.target.startswith(reason.target)), default=None)
        decisive = best is not None and reason.score < 0 and best + reason.score <= 0
        if reason.target not in placed and (reason.effect == "exclude" or reason.rule == RULE_DROPPED or decisive):
            yield label_of(reason.target), reason


def _details(decision: Decision, candidates: list[Candidate]) -> list[list[Line]]:
    rules = []
    for reason in decision.reasons:
        effect = f"{reason.effect} {reason.target}" + (f" {reason.score:+}" if reason.score else "")
        rules.append(
            [line(("plain", f"  {reason.rule}: {effect}"), ("faint", f"  ({reason.basis})" if reason.basis else ""))]
        )
        rules.append(_row("", reason.reason, column=6))
        rules += [[line(("faint", f"      {ref}"))] for ref in reason.refs]
    evidence = decision.model.hints().evidence
    return [
        _section("Candidates", [_row(f"  {each.score:+}", chain_text(each), style="plain") for each in candidates]),
        _section(
            "Predicted placement",
            [
                _row(f"  {name}", fit_summary(fit), column=18, style="plain")
                for name, fit in decision.placement().items()
            ],
        ),
        _section("Rules that applied", rules),
        _section(
            "Rules that wait on an unknown fact",
            [_row(f"  {rule}", listing(facts), column=34, style="plain") for rule, facts in decision.undecided.items()],
        ),
        _section(
            "Evidence for the hints",
            [_row(f"  {hint}", text, column=18, style="plain") for hint, text in evidence.items()],
        ),
    ]


def _paste(chosen: Candidate) -> list[Line]:
    quote = partial(json.dumps, ensure_ascii=False)
    pairs = ", ".join(f"({quote(step.name)}, {quote(step.options)})" for step in chosen.providers)
    return [line(("plain", f"providers=[{pairs}]"))]
