"""What a decision found, beyond the provider list itself."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

from autoep.facts.fit import Fit, FitQuery
from autoep.facts.host import Host
from autoep.facts.subject import Subject
from autoep.facts.workload import Workload
from autoep.frozen import FrozenDict
from autoep.providers.session import RECORD_PLACEMENT, SessionConfig
from autoep.rulebook.rule import Effect, Rule

if TYPE_CHECKING:
    from onnxruntime import SessionOptions

    from autoep.plan.trials import Trial

# The ids of reasons that come from the mechanism and not from a rule.
CPU_BASELINE = "autoep.cpu"
REQUESTED = "autoep.requested"
TAIL = "autoep.tail"
EXCLUDED = "autoep.excluded"
UNAVAILABLE = "autoep.unavailable"
NOT_ALLOWED = "autoep.not-allowed"
NOT_OFFERED = "autoep.not-offered"
FAILED = "autoep.failed"
RULE_DROPPED = "autoep.rule-dropped"

TUNED = "tuned."  # starts the id of each rule that `tune` writes


@attrs.frozen
class Reason:
    rule: str
    target: str
    effect: Effect
    reason: str
    score: int = 0
    basis: str | None = None
    refs: tuple[str, ...] = ()
    crashes: bool = False


@attrs.frozen
class Step:
    """One provider of a chain."""

    provider: str
    name: str
    options: Mapping[str, str]


@attrs.frozen
class Candidate:
    """A chain, and the session options that it needs."""

    providers: tuple[Step, ...]
    session_options: SessionConfig
    targets: tuple[str, ...]
    score: int
    rules: tuple[str, ...]  # the ids of those that shaped it
    lowerings: tuple[str, ...]
    notes: tuple[str, ...]
    needs_session_options: bool
    device: str | None = None  # the head's, where it had several to choose from
    caches: tuple[str, ...] = ()  # the folders that its options name
    saved_graph: str | None = None  # the folder where `session` keeps the optimised graph

    def ort_options(self, base: "SessionOptions | None") -> "SessionOptions":
        """With an accelerator they also record where each node goes, so that the session can be checked."""
        settings = self.session_options
        if len(self.providers) > 1:
            settings = attrs.evolve(settings, config_entries={RECORD_PLACEMENT: "1", **(settings.config_entries or {})})
        return settings.to_ort(base)


class Decision(NamedTuple):
    """Shared by a plan and its alternatives."""

    candidates: tuple[Candidate, ...]  # best first
    model: Subject
    host: Host
    workload: Workload
    reasons: tuple[Reason, ...]
    undecided: Mapping[str, tuple[str, ...]]  # rule id to the unknown facts that hold it back
    tips: Callable[[], tuple[str, ...]]  # deferred, since each costs another decision
    placement: Callable[[], Mapping[str, Fit]]  # by target; deferred, since it may cost passes over the graph
    versions: Callable[[], Mapping[str, str | None]]  # of autoep, ONNX Runtime and the rules
    trials: tuple["Trial", ...] = ()
    # A saved plan has none of these.
    fit_queries: Mapping[str, FitQuery] = FrozenDict()
    rules: Sequence[Rule] = ()
    again: "Callable[[Sequence[Rule], bool], Decision] | None" = None  # with other rules; True drops the caller's chain
