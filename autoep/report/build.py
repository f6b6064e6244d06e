"""The report of a decision: which reasons to give, and under which heading."""

from collections.abc import Iterator, Mapping, Sequence

from autoep._support.text import capitalized
from autoep.facts.fit import Fit
from autoep.facts.trials import Trial
from autoep.facts.verdicts import RouteVerdict
from autoep.providers.options import set_fields
from autoep.providers.targets import find_target, kind_of, label_of
from autoep.report.model import Contribution, NotUsed, Provenance, Remark, Report, Standing
from autoep.report.summary import chain_text
from autoep.rulebook.rule import TUNED
from autoep.selection.decision import (
    BUILT_IN,
    FAILED,
    NOT_OFFERED,
    REQUESTED,
    RULE_DROPPED,
    Candidate,
    Decision,
    Reason,
)
from autoep.selection.details import Details


def build_report(
    decision: Decision, details: Details, trials: tuple[Trial, ...], verdicts: tuple[RouteVerdict, ...]
) -> Report:
    """The report of the decision's first candidate."""
    chosen, hints, why = decision.chosen, details.model.to_hints(), decision.deciding_reason
    about_chosen = list(dict.fromkeys(reason for target in chosen.targets for reason in decision.reasons_about(target)))
    overridden = set(about_chosen)
    return Report(
        chain=chain_text(chosen),
        provenance=_provenance(chosen, why),
        remarks=tuple(_remarks(decision, why, about_chosen)),
        device=chosen.device,
        fit=details.placement.get(chosen.head),
        precision=capitalized("; ".join(chosen.lowerings)) or None,
        warnings=(*chosen.notes, *hints.warnings),
        targets=chosen.targets,
        providers=chosen.providers,
        caches=chosen.caches,
        session_options=set_fields(chosen.session_options),
        concurrency=chosen.concurrency,
        model_name=details.model.name,
        hints=hints,
        host=details.host,
        request=details.request,
        whole_request=details.whole_request,
        versions=details.versions,
        not_used=_not_used(decision, why, details.placement),
        ruled_out=tuple(
            _remark(label_of(reason.target), reason)
            for reason in decision.reasons
            if reason.effect == "exclude" and reason not in overridden
        ),
        standings=tuple(_standing(decision, candidate) for candidate in decision.candidates),
        trials=trials,
        verdicts=verdicts,
        tips=details.tips,
        placement=details.placement,
        reasons=decision.reasons,
        undecided=decision.undecided,
    )


def _remark(label: str, reason: Reason, text: str | None = None) -> Remark:
    rule = None if reason.rule.startswith(BUILT_IN) else reason.rule
    return Remark(label, text or reason.reason, rule, reason.basis, reason.refs)


def _provenance(chosen: Candidate, why: Reason | None) -> Provenance:
    if why and why.rule == REQUESTED:
        return "as you asked"
    if why and why.rule == FAILED:
        return "as a fallback"
    return "measured" if any(rule.startswith(TUNED) for rule in chosen.rules) else "from rules, not measured here"


def _remarks(decision: Decision, why: Reason | None, about_chosen: Sequence[Reason]) -> Iterator[Remark]:
    shaping = set(decision.chosen.rules)
    measured = next(
        (reason for reason in decision.reasons if reason.rule.startswith(TUNED) and reason.rule in shaping), None
    )
    if measured and not (why and why.rule == FAILED):
        why = measured
    if why and why.rule != REQUESTED:
        is_against_another = why.effect != "offer" and why != measured
        yield _remark("Why", why, f"Not {label_of(why.target)}. {why.reason}" if is_against_another else None)
    for reason in about_chosen:
        if reason != why and reason.effect != "offer" and (reason.rule in shaping or reason.rule.startswith(BUILT_IN)):
            yield _remark("Despite" if reason.effect == "exclude" or reason.score < 0 else "Also", reason)


def _not_used(decision: Decision, why: Reason | None, placement: Mapping[str, Fit]) -> tuple[NotUsed, ...]:
    entries = [*_runners_up(decision), *_left_out(decision)]
    last_about = {label: index for index, (label, _) in enumerate(entries)}
    found = []
    for index, (label, reason) in enumerate(entries):
        shows_fit = index == last_about[label] and reason.target not in decision.chosen.targets
        fit = _best_fit(placement, reason.target) if shows_fit else None
        found.append(
            NotUsed(_remark(label, reason, "See Why." if reason == why else None), fit if fit and fit.cuts else None)
        )
    return tuple(found)


def _best_fit(placement: Mapping[str, Fit], target: str) -> Fit | None:
    fits = [fit for name, fit in placement.items() if target in (name, kind_of(name))]
    return max(fits, key=lambda fit: (fit.work_share, -fit.partitions), default=None)


def _runners_up(decision: Decision) -> Iterator[tuple[str, Reason]]:
    chosen = decision.chosen
    for candidate in decision.candidates[1:]:
        label = _runner_up_label(candidate, chosen)
        behind = "".join(f", with {label_of(target)} behind it" for target in candidate.targets[1:-1])
        place = f"An alternative{behind}: it scores {candidate.score}, against {chosen.score}."
        yield label, Reason(NOT_OFFERED, candidate.head, "adjust", place)
        if candidate.head not in chosen.targets:
            for reason in decision.reasons_about(candidate.head):
                if reason.score < 0 or reason.rule == RULE_DROPPED:
                    yield label, reason


def _runner_up_label(candidate: Candidate, chosen: Candidate) -> str:
    label = label_of(candidate.head)
    if candidate.head == chosen.head:
        return f"{label}, by the rules"
    if candidate.head in chosen.targets:
        return f"{label} alone" if len(candidate.targets) <= 2 else f"{label} first"
    return label


def _left_out(decision: Decision) -> Iterator[tuple[str, Reason]]:
    placed = {
        name for candidate in decision.candidates for target in candidate.targets for name in (target, kind_of(target))
    }
    best_offers: dict[str, int] = {}
    for reason in decision.reasons:
        if reason.effect == "offer":
            for name in (reason.target, kind_of(reason.target)):
                best_offers[name] = max(reason.score, best_offers.get(name, reason.score))
    for reason in sorted(decision.reasons, key=lambda reason: (find_target(reason.target) is None, reason.target)):
        sinks_it = reason.score < 0 and reason.target in best_offers and best_offers[reason.target] + reason.score <= 0
        if reason.target not in placed and (reason.effect == "exclude" or reason.rule == RULE_DROPPED or sinks_it):
            yield label_of(reason.target), reason


def _standing(decision: Decision, candidate: Candidate) -> Standing:
    reasons = [reason for reason in decision.reasons_about(candidate.head) if reason.effect != "exclude"]
    reasons.sort(key=lambda reason: (not reason.score, reason.effect != "offer", -abs(reason.score)))
    contributions = tuple(
        Contribution(_remark("", reason), reason.score, outbid=reason.effect == "offer" and index > 0)
        for index, reason in enumerate(reasons)
    )
    total = sum(contribution.score for contribution in contributions if not contribution.outbid)
    return Standing(chain_text(candidate), candidate.score, contributions, capped=total < candidate.score)
