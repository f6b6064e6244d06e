"""All that a decision depends on."""

from collections.abc import Mapping

import attrs

from autoep.facts.fit import OperatorList
from autoep.facts.host import Host
from autoep.facts.view import ModelView
from autoep.request import Request
from autoep.rulebook.rule import Rule


@attrs.frozen(eq=False, repr=False)
class Problem:
    """To ask another question of the same graph, decide on `attrs.evolve(problem, ...)`."""

    model: ModelView  # as it was read; the request's sizes and corrections are laid over it
    host: Host
    request: Request
    rules: tuple[Rule, ...]
    operator_lists: Mapping[str, OperatorList]  # by name; a provider whose list is absent has an unknown fit
