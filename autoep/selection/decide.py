"""The decision, from start to finish."""

from autoep.frozen import FrozenDict
from autoep.rulebook.rule import Rule
from autoep.rulebook.situation import situation_of
from autoep.selection import loading
from autoep.selection.asked import resolve_names
from autoep.selection.availability import usable_targets
from autoep.selection.candidates import build_candidate
from autoep.selection.decision import Decision, Need
from autoep.selection.members import Matcher
from autoep.selection.problem import Problem
from autoep.selection.ranking import rank
from autoep.selection.reasons import list_reasons
from autoep.selection.tunings import with_unused_tuning


def decide(problem: Problem, others_needs: frozenset[Need] = frozenset()) -> Decision:
    """Rank the chains that the host could use for the model. It reads nothing but its arguments, and changes nothing.

    `others_needs` are those of the other models that are to share the chain.
    """
    asked, rules = resolve_names(problem.request, problem.host), relevant_rules(problem)
    situation = situation_of(problem.model, problem.host, problem.request)
    situation = situation._replace(requested=frozenset(config.kind for config in asked.chain))
    matcher = Matcher(rules, situation, problem.operator_lists)
    members = {target: matcher.settle(target, target.blank_config()) for target in usable_targets(problem.host)}
    faults = loading.find_faults(problem, members)
    needs = others_needs.union(fault.takers for fault in faults if fault.takers)
    ranking = rank(matcher, members, asked, needs)

    offered = [member for member in ranking.members.values() if member.offer]
    placed = [member for chain in reversed(ranking.chains) for member in chain[:-1]]  # the best chain has the last word
    queries = {str(member.target): member.situation.fit_query for member in (*offered, *placed)}
    candidates = [build_candidate(chain, situation) for chain in ranking.chains]
    about_loading = [*loading.load_reasons(ranking, faults), *loading.newer_runtime(problem, candidates[0].head)]
    decision = Decision(
        candidates=tuple(one.with_notes(*loading.load_problems(one.targets, faults)) for one in candidates),
        reasons=list_reasons(ranking, problem.host, rules, asked, about_loading),
        undecided=FrozenDict(sorted(matcher.undecided.items())),
        fit_queries=FrozenDict({target: query for target, query in queries.items() if query}),
        needs=needs,
    )
    decision = with_unused_tuning(decision, problem.rules, situation)
    return loading.with_overridable_weights(decision, problem.model.overridable_weights)


def relevant_rules(problem: Problem) -> list[Rule]:
    """The rules about targets that the host can use, sorted so that their order in a file cannot matter."""
    usable = usable_targets(problem.host)
    return sorted((rule for rule in problem.rules if any(map(rule.covers, usable))), key=lambda rule: rule.id)
