"""All that is told of a plan. The terminal, `explain()`, the page and `--check` each show their part of this."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import attrs

from autoep.facts.chain import Step
from autoep.facts.fit import Fit
from autoep.facts.host import Host
from autoep.facts.model import ModelHints
from autoep.facts.trials import Trial
from autoep.facts.verdicts import RouteVerdict
from autoep.request import Request
from autoep.selection.decision import Reason
from autoep.selection.details import NamedModel
from autoep.selection.tips import Tip

Provenance = Literal["as you asked", "as a fallback", "measured", "from rules, not measured here"]


class Remark(NamedTuple):
    """A sentence under a heading, with the rule behind it if there is one."""

    label: str
    text: str
    rule: str | None = None
    basis: str | None = None
    refs: tuple[str, ...] = ()


class NotUsed(NamedTuple):
    """A provider that is ruled out or marked down."""

    label: str
    remarks: tuple[Remark, ...]  # the weightiest first, without the one that is given under Why
    fit: Fit | None  # if it would leave nodes to the CPU
    is_runner_up: bool  # still a candidate
    is_unavailable: bool  # the host lacks something that it needs
    runs_nothing: bool  # whatever the model


class Contribution(NamedTuple):
    remark: Remark
    score: int
    outbid: bool  # an offer that does not count, since there is a higher one


class Standing(NamedTuple):
    """A candidate, and how its score comes about."""

    chain: str
    score: int
    contributions: tuple[Contribution, ...]
    capped: bool  # the shipped rules would have taken off more than they may


@attrs.frozen(kw_only=True)
class Report:
    # The verdict
    chain: str
    provenance: Provenance
    first_step: str
    remarks: tuple[Remark, ...]  # Why, Also and Despite
    device: str | None
    fit: Fit | None
    precision: str | None
    warnings: tuple[str, ...]
    # What ORT is given
    targets: tuple[str, ...]
    providers: tuple[Step, ...]
    caches: tuple[str, ...]
    session_options: Mapping[str, Any]
    concurrency: int | None
    # What was decided on
    model_name: str | None
    hints: ModelHints
    models: tuple[NamedModel, ...]  # of a plan for several
    host: Host
    request: Request
    whole_request: bool
    versions: Mapping[str, str | None]
    # The others
    runners_up: str | None
    not_used: tuple[NotUsed, ...]
    ruled_out: tuple[Remark, ...]
    standings: tuple[Standing, ...]  # the chosen candidate's first
    trials: tuple[Trial, ...]
    verdicts: tuple[RouteVerdict, ...]
    tips: tuple[Tip, ...]
    # Everything else
    placement: Mapping[str, Fit]
    reasons: tuple[Reason, ...]
    undecided: Mapping[str, tuple[str, ...]]
