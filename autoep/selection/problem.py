"""All that a decision depends on."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs

from autoep.facts.fit import OperatorList
from autoep.facts.host import Host
from autoep.request import Request
from autoep.rulebook.rule import Rule

if TYPE_CHECKING:
    from autoep.facts.view import ModelView


@attrs.frozen(eq=False, repr=False)
class Problem:
    """A model on a host, under a request and rules. To ask another question, decide on `attrs.evolve(problem, ...)`."""

    model: "ModelView"  # as it was read; the request's sizes and corrections are laid over it
    host: Host
    request: Request
    rules: tuple[Rule, ...]
    operator_lists: Mapping[str, OperatorList]  # by name; a provider whose list is absent has an unknown fit
