"""The decision, from start to finish."""

from autoep.frozen import FrozenDict
from autoep.rulebook.rule import Rule
from autoep.rulebook.situation import situation_of
from autoep.selection.asked import resolve_names
from autoep.selection.availability import usable_targets
from autoep.selection.candidates import build_candidate
from autoep.selection.decision import Decision
from autoep.selection.members import Matcher
from autoep.selection.problem import Problem
from autoep.selection.ranking import rank
from autoep.selection.reasons import list_reasons


def decide(problem: Problem) -> Decision:
    """Rank the chains that the host could use for the model. It reads nothing but the problem, and changes nothing."""
    asked, rules = resolve_names(problem.request, problem.host), relevant_rules(problem)
    situation = situation_of(problem.model, problem.host, problem.request)
    situation = situation._replace(requested=frozenset(config.kind for config in asked.chain))
    matcher = Matcher(rules, situation, problem.operator_lists)
    ranking = rank(matcher, usable_targets(problem.host), asked)

    offered = [member for member in ranking.members.values() if member.offer]
    placed = [member for chain in reversed(ranking.chains) for member in chain[:-1]]  # the best chain has the last word
    queries = {str(member.target): member.situation.fit_query for member in (*offered, *placed)}
    return Decision(
        candidates=tuple(build_candidate(chain, situation) for chain in ranking.chains),
        reasons=list_reasons(ranking, problem.host, rules, asked),
        undecided=FrozenDict(sorted(matcher.undecided.items())),
        fit_queries=FrozenDict({target: query for target, query in queries.items() if query}),
    )


def relevant_rules(problem: Problem) -> list[Rule]:
    """The rules about targets that the host can use, sorted so that their order in a file cannot matter."""
    usable = usable_targets(problem.host)
    return sorted((rule for rule in problem.rules if any(map(rule.covers, usable))), key=lambda rule: rule.id)
