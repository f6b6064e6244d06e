"""The decision, from start to finish."""

from collections.abc import Sequence
from functools import cache

from autoep.plan.plan import Plan
from autoep.plan.record import Decision
from autoep.rulebook.rule import Rule
from autoep.rulebook.vocabulary import Situation
from autoep.selection.candidates import WeightsDigest, build_candidate
from autoep.selection.ranking import rank
from autoep.selection.reasons import list_reasons
from autoep.selection.request import Request


def decide(now: Situation, rules: Sequence[Rule], request: Request, weights_digest: WeightsDigest) -> Plan:
    """Rank the chains that this host could use for this model. Any I/O is behind `weights_digest`."""
    rules = sorted(rules, key=lambda rule: rule.id)  # so that their order in a file cannot matter
    ranking = rank(now, rules, request)

    @cache
    def tips() -> tuple[str, ...]:
        from autoep.selection.tips import find_tips

        return find_tips(ranking, now, rules, request)

    return Plan._of(
        Decision(
            candidates=tuple(build_candidate(chain, now, weights_digest) for chain in ranking.chains),
            model=now.model,
            host=now.host,
            workload=now.workload,
            reasons=list_reasons(ranking, now, rules, request),
            undecided={rule.id: _unknown_facts(rule, now) for rule in ranking.undecided},
            tips=tips,
        )
    )


def _unknown_facts(rule: Rule, now: Situation) -> tuple[str, ...]:
    return tuple(dict.fromkeys(condition.fact for condition in rule.when if condition.holds(now) is None))
