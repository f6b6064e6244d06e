"""One chain for several models: those that every model's own ranking allows."""

from collections.abc import Iterator, Sequence

import attrs

from autoep.facts.model import ModelHints
from autoep.facts.subject import Subject
from autoep.frozen import FrozenDict
from autoep.plan.record import NOT_ALLOWED, Candidate, Decision, Reason, Step
from autoep.providers.session import LEVELS, SessionConfig


def join(decisions: Sequence[Decision], *, forced: bool, had_cache: bool) -> Decision:
    """A chain scores the mean of its scores, weighted by each model's work. The heaviest model's settings lead."""
    names = [each.model.name or f"model {number}" for number, each in enumerate(decisions, 1)]
    work = [each.model.hint("macs") for each in decisions]
    weights = [1] * len(work) if None in work or not any(work) else work
    order = sorted(range(len(decisions)), key=lambda index: -weights[index])
    weights, ranked = [weights[index] for index in order], [decisions[index].candidates for index in order]

    shared, reasons = [], list(_reasons(decisions, names))
    for lead in ranked[0][forced:]:
        alike = [next((each for each in own[forced:] if each.targets[0] == lead.targets[0]), None) for own in ranked]
        found = [each for each in alike if each]
        if len(found) == len(alike) and _agree(found):
            shared.append(_merged(found, weights))
        elif len(found) == len(alike):
            reasons.append(Reason(NOT_ALLOWED, lead.targets[0], "exclude", "The models need different options for it."))
    shared.sort(key=lambda each: (-each.score, len(each.providers) > 1))
    if forced:
        shared.insert(0, _merged([own[0] for own in ranked], weights))

    if had_cache:
        note = "cache_dir is not used, since models that share an engine cache can be given each other's engine."
        shared = [attrs.evolve(each, notes=(*each.notes, note)) for each in shared]

    sizes = [each.model.hint("size_mb") for each in decisions]
    return decisions[0]._replace(
        candidates=tuple(shared),
        model=Subject(ModelHints(size_mb=None if None in sizes else sum(sizes)), name=", ".join(names)),
        reasons=tuple(reasons),
        undecided={rule: facts for each in decisions for rule, facts in each.undecided.items()},
        tips=tuple,
        placement=dict,
        fit_queries=FrozenDict(),
    )


def _reasons(decisions: Sequence[Decision], names: Sequence[str]) -> Iterator[Reason]:
    """A reason that does not hold for all the models says which it is about."""
    for reason in dict.fromkeys(reason for each in decisions for reason in each.reasons):
        about = [name for name, each in zip(names, decisions, strict=True) if reason in each.reasons]
        yield reason if about == names else attrs.evolve(reason, reason=f"For {', '.join(about)}: {reason.reason}")


def _agree(candidates: Sequence[Candidate]) -> bool:
    seen: dict[tuple[str, str], str] = {}
    options = ((step.name, *pair) for each in candidates for step in each.providers for pair in step.options.items())
    return all(seen.setdefault((name, key), value) == value for name, key, value in options)


def _merged(candidates: Sequence[Candidate], weights: Sequence[int]) -> Candidate:
    lead, steps, targets = candidates[0], [], []
    for step, target in zip(lead.providers, lead.targets, strict=True):
        own = [other.options for each in candidates for other in each.providers if other.name == step.name]
        if len(own) == len(candidates):
            options = FrozenDict(pair for each in reversed(own) for pair in each.items())
            steps.append(Step(step.provider, step.name, options))
            targets.append(target)
    clash = [] if _agree(candidates) else ["The models need different options; these are the heaviest one's."]
    return attrs.evolve(
        lead,
        providers=tuple(steps),
        targets=tuple(targets),
        session_options=_merged_session([each.session_options for each in candidates]),
        score=round(sum(each.score * weight for each, weight in zip(candidates, weights, strict=True)) / sum(weights)),
        lowerings=tuple(dict.fromkeys(text for each in candidates for text in each.lowerings)),
        notes=tuple(dict.fromkeys([*(text for each in candidates for text in each.notes), *clash])),
        needs_session_options=any(each.needs_session_options for each in candidates),
    )


def _merged_session(sessions: Sequence[SessionConfig]) -> SessionConfig:
    """What guards one model against a failure or a wrong result is kept for all."""
    levels = [each.graph_optimization_level for each in sessions if each.graph_optimization_level]
    entries = {key: value for each in reversed(sessions) for key, value in (each.config_entries or {}).items()}
    lowest = min(levels, key=list(LEVELS).index, default=None)
    return attrs.evolve(sessions[0], graph_optimization_level=lowest, config_entries=entries or None)
