"""What must hold of the facts for some rules to fire and for others not to. Here each fact stands by itself."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autoep.providers.targets import Target
from autoep.rulebook.conditions import Condition
from autoep.rulebook.rule import Rule
from autoep.testing.values import values_near

_OF_A_TARGET = ("config.", "provider.", "device.", "fit.")
_MOST_STEPS = 3000  # choosing among exceptions is as hard as SAT


class Unknown(NamedTuple):
    """A fact whose value is to be chosen."""

    fact: str
    target: Target | None  # the one that it is about, if it differs from target to target


class Demand(NamedTuple):
    unknown: Unknown
    condition: Condition
    outcomes: tuple[bool | None, ...]  # those of the condition that will do

    def is_met_by(self, value: object) -> bool:
        return self.condition.holds_for(value) in self.outcomes


Clause = list[list[Demand]]  # it is met when all the demands of one of its ways are
Solution = dict[Unknown, list[Demand]]


class TooIntricateError(Exception):
    """The search was given up, so nothing is known."""


def demand(condition: Condition, target: Target, *outcomes: bool | None) -> Demand:
    about = target if condition.fact.startswith(_OF_A_TARGET) else None
    return Demand(Unknown(condition.fact, about), condition, outcomes)


def firing(rule: Rule, target: Target) -> list[Clause]:
    outcomes = (True, None) if rule.fire_on_unknown else (True,)
    when = [[demand(condition, target, *outcomes) for condition in rule.when]]
    return [when, *([[demand(condition, target, False, None)] for condition in tests] for tests in rule.unless)]


def silent(rule: Rule, target: Target) -> Clause:
    outcomes = (False,) if rule.fire_on_unknown else (False, None)
    unmet = [[demand(condition, target, *outcomes)] for condition in rule.when]
    return [*unmet, *([demand(condition, target, True) for condition in tests] for tests in rule.unless)]


def values_meeting(demands: Sequence[Demand]) -> list[object]:
    """Values of one fact that meet all these demands on it, plainest first. None stands for unknown."""
    avoided = [one.condition for one in demands if one.condition.test == "has" and True not in one.outcomes]
    unwanted = {name.lower() for condition in avoided for name in condition.operand}
    values = values_near(demands[0].unknown.fact, [one.condition for one in demands], unwanted)
    return [value for value in values if all(one.is_met_by(value) for one in demands)]


def solutions(clauses: Sequence[Clause]) -> Iterator[Solution]:
    """Each choice of one way from every clause under which every fact can have some value."""
    ordered = sorted(clauses, key=len)
    stack: list[tuple[int, Solution]] = [(0, {})]
    for _ in range(_MOST_STEPS):
        if not stack:
            return
        depth, solution = stack.pop()
        if depth == len(ordered):
            yield solution
            continue
        for way in reversed(ordered[depth]):
            extended = dict(solution)
            for one in way:
                extended[one.unknown] = [*extended.get(one.unknown, ()), one]
            if all(values_meeting(extended[one.unknown]) for one in way):
                stack.append((depth + 1, extended))
    raise TooIntricateError
