"""The decision, from start to finish."""

from collections.abc import Sequence
from functools import cache

from autoep._version import __version__
from autoep.facts.fit import Fit
from autoep.plan.record import Decision
from autoep.rulebook.rule import Rule, rules_digest
from autoep.rulebook.vocabulary import Situation
from autoep.selection.caching import WeightsDigest
from autoep.selection.candidates import build_candidate
from autoep.selection.members import Member
from autoep.selection.ranking import Ranking, rank
from autoep.selection.reasons import list_reasons
from autoep.selection.request import Request


def decide(now: Situation, rules: Sequence[Rule], request: Request, weights_digest: WeightsDigest) -> Decision:
    """Rank the chains that this host could use for this model. Any I/O is behind `weights_digest`."""
    rules = sorted(rules, key=lambda rule: rule.id)  # so that their order in a file cannot matter
    ranking = rank(now, rules, request)

    @cache
    def tips() -> tuple[str, ...]:
        from autoep.selection.tips import find_tips

        return find_tips(ranking, now, rules, request)

    placed = (member for chain in reversed(ranking.chains) for member in chain[:-1])
    queries = {str(each.target): each.fit_query(now) for each in (*_offered(ranking), *placed)}

    def placement() -> dict[str, Fit]:
        return {target: fit for target, query in queries.items() if (fit := now.model.fit(query))}

    def versions() -> dict[str, str | None]:
        relevant = [rule for rule in rules if any(map(rule.covers, ranking.members))]
        return {"autoep": __version__, "onnxruntime": now.host.ort_version, "rules": rules_digest(relevant)}

    def again(other_rules: Sequence[Rule], unforced: bool) -> Decision:
        asked = request._replace(chain=()) if unforced else request
        return decide(now, other_rules, asked, weights_digest)

    return Decision(
        candidates=tuple(build_candidate(chain, now, weights_digest) for chain in ranking.chains),
        model=now.model,
        host=now.host,
        workload=now.workload,
        reasons=list_reasons(ranking, now, rules, request),
        undecided=ranking.undecided,
        tips=tips,
        placement=placement,
        versions=versions,
        fit_queries=queries,
        rules=rules,
        again=again,
    )


def _offered(ranking: Ranking) -> list[Member]:
    return [member for member in ranking.members.values() if member.offer]
