"""Finding calls in which given rules fire, however narrow their conditions.

`demands` says which values each fact may have. Facts depend on each other, so the values are then tried on a real
problem, and changed one at a time while that leaves fewer demands unmet.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from autoep.errors import AutoEPError
from autoep.providers.targets import Target
from autoep.rulebook.conditions import Condition
from autoep.rulebook.loader import Rules
from autoep.rulebook.situation import Situation, situation_of
from autoep.rulebook.vocabulary import FACTS
from autoep.selection.asked import resolve_names
from autoep.selection.availability import usable_targets
from autoep.selection.members import Matcher
from autoep.selection.problem import Problem
from autoep.testing.calls import Call, as_data, problems_of
from autoep.testing.demands import Clause, Solution, TooIntricateError, Unknown, demand, solutions, values_meeting
from autoep.testing.editing import LAYOUT, edited
from autoep.testing.layouts import SHAPE_FACTS, layouts
from autoep.testing.machines import hosts_with

_MOST_SOLUTIONS = 24
_MOST_VALUES = 40  # of one fact


def steered(
    clauses: Sequence[Clause], targets: Sequence[Target], rules: Rules, base: Call | None = None
) -> Call | None:
    """A call that meets the clauses on a host that can use the targets, and is otherwise like `base`.

    None if there is none. Raises `TooIntricateError` if that cannot be told.
    """
    found = solutions(clauses)
    for solution in islice(found, _MOST_SOLUTIONS):
        if call := _Search(solution, targets, rules).starting_from(base):
            return call
    if next(found, None) is not None:
        raise TooIntricateError
    return None


def requiring(target: Target, fact: str, value: object, test: str = "is") -> Clause:
    return [[demand(Condition(fact, test, (value,) if test in ("is", "has") else value), target, True)]]


def asking_for(target: Target) -> Clause:
    """The caller names the provider, so that its rules count even where none offers it."""
    return requiring(target, "workload.provider", target.kind, "has")


class _Search:
    def __init__(self, solution: Solution, targets: Sequence[Target], rules: Rules) -> None:
        self._solution, self._targets = solution, tuple(dict.fromkeys(targets))
        # These set a target up before the others are matched.
        self._rules = Rules(
            rule for rule in rules if rule.prefer_device or not rule.reads("config", "provider", "device", "fit")
        )
        self._options: dict[Unknown, list[Any]] = {
            unknown: values_meeting(demands)[:_MOST_VALUES]
            for unknown, demands in solution.items()
            if unknown.fact not in SHAPE_FACTS
        }
        if facts := {unknown.fact for unknown in solution}.intersection(SHAPE_FACTS):
            batch = solution.get(Unknown("workload.batch", None))
            batches = [size for size in values_meeting(batch) if isinstance(size, int) and size] if batch else []
            self._options[LAYOUT] = list(layouts(facts, batches[:2]))

    def starting_from(self, base: Call | None) -> Call | None:
        hosts = [as_data(host) for host in hosts_with(self._targets)]
        starts = [{"model": {}, "host": host} | (base or {}) for host in hosts]
        if base and "host" in base:
            starts = [base, *(base | {"host": host} for host in hosts[:1])]
        elif not any(unknown.target or unknown.fact.startswith("host.") for unknown in self._solution):
            starts = starts[:1]
        scored = [(unmet, start) for start in starts if (unmet := self._unmet(start, {})) is not None]
        if not scored:
            return None
        unmet, start = min(scored, key=lambda pair: len(pair[0]))
        return self._descend(start, unmet)

    def _descend(self, start: Call, unmet: list[Unknown]) -> Call | None:
        # Some facts can be set only together, such as a file's format and what can then be fixed in it.
        values = {unknown: self._options[unknown][0] for unknown in unmet if unknown in self._options}
        if (together := self._unmet(start, values)) is None:
            values = {}
        else:
            unmet = together
        while unmet:
            for changed in self._changes(values, unmet):
                left = self._unmet(start, changed)
                if left is not None and len(left) < len(unmet):
                    values, unmet = changed, left
                    break
            else:
                return None
        return edited(start, values, self._targets)

    def _changes(self, values: dict[Unknown, Any], unmet: list[Unknown]) -> Iterator[dict[Unknown, Any]]:
        suspects = {LAYOUT if unknown.fact in SHAPE_FACTS else unknown for unknown in unmet}
        for unknown in sorted(self._options, key=lambda unknown: unknown not in suspects):
            yield from (values | {unknown: value} for value in self._options[unknown])

    def _unmet(self, start: Call, values: dict[Unknown, Any]) -> list[Unknown] | None:
        """The facts that do not meet their demands; None if there could be no such call."""
        try:
            (problem,) = problems_of(edited(start, values, self._targets), self._rules)
            if not set(self._targets) <= set(usable_targets(problem.host)):
                return None
            situations = self._situations(problem)
        except (AutoEPError, ValueError, OverflowError):
            return None
        read = {unknown: FACTS[unknown.fact].read(situations[unknown.target]) for unknown in self._solution}
        return [unknown for unknown in read if not all(one.is_met_by(read[unknown]) for one in self._solution[unknown])]

    def _situations(self, problem: Problem) -> dict[Target | None, Situation]:
        asked = {config.kind: config for config in resolve_names(problem.request, problem.host).chain}
        general = situation_of(problem.model, problem.host, problem.request)._replace(requested=frozenset(asked))
        situations: dict[Target | None, Situation] = {None: general}
        for target in {unknown.target for unknown in self._solution if unknown.target}:
            matcher = Matcher([rule for rule in self._rules if rule.covers(target)], general, problem.operator_lists)
            config = asked.get(target.kind) or target.blank_config()
            situations[target] = matcher.settle(target, config, wanted=True).situation
        return situations
