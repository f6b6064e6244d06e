"""Reading a plan for `session`: what the caller chose in it, and whether it suits this model and machine."""

from collections.abc import Iterator
from contextlib import suppress

from autoep._support.text import printable
from autoep.errors import AutoEPError, SessionError
from autoep.facts.host import Host
from autoep.facts.view import ModelView
from autoep.plan.state import PlanState
from autoep.providers.options import ort_key, set_fields
from autoep.providers.targets import kind_of
from autoep.selection.asked import config_for
from autoep.selection.availability import unusable_accelerators
from autoep.selection.decision import EXCLUDED, REQUESTED, Decision
from autoep.selection.fallback import OptionsByProvider, guarded_options
from autoep.selection.problem import Problem


def callers_options(state: PlanState) -> OptionsByProvider:
    """The options of the plan's chain that the caller set: in a config, by naming a variant, or by editing the list."""
    basis, decided = (
        state.basis,
        {step.provider: step.options for step in state.decision.candidates[state.rank].providers},
    )
    asked: dict[str, set[str]] = {}
    for choice in basis.request.provider if state.rank == 0 else ():
        with suppress(AutoEPError):  # a saved plan may name a provider of a later release
            config = config_for(choice, basis.host)
            asked[config.kind] = {ort_key(type(config), name) for name in set_fields(config)}
    found = {}
    for step in state.chosen.providers:
        keys = (
            asked.get(step.provider, set()) | dict(step.options.items() - decided.get(step.provider, {}).items()).keys()
        )
        if not isinstance(basis, Problem):  # a saved plan does not tell an edit from a rule's choice
            keys |= {"device_id", *guarded_options(step, "memory")}
            if step.provider in asked and not basis.whole_request:
                keys |= guarded_options(step, "device", "precision").keys()
        found[step.provider] = {key: value for key, value in step.options.items() if key in keys}
    return found


def mismatches(state: PlanState, model: ModelView, host: Host) -> Iterator[str]:
    planned, planned_host = state.basis.model.fingerprint, state.basis.host
    if planned and planned != model.fingerprint:
        fingerprints = f"its fingerprint is {printable(planned)}, and this one's {model.fingerprint}"
        yield f"The plan was made for another model: {fingerprints}."
    if (planned_host.ort_package, planned_host.ort_version) != (host.ort_package, host.ort_version):
        made_for = printable(f"{planned_host.ort_package} {planned_host.ort_version}")
        yield f"The plan was made for {made_for}, and this is {host.ort_package} {host.ort_version}."


def check_accelerators(decision: Decision, host: Host) -> None:
    """Raise for a device that is present but unusable, unless the caller has said what they want of it."""
    if decision.reasons_with_id(REQUESTED):
        return
    excluded = {kind_of(reason.target) for reason in decision.reasons_with_id(EXCLUDED)}
    for device, target, problem in unusable_accelerators(host):
        if target.kind not in excluded:
            raise SessionError(
                f"{printable(device.name)} is present, but {target.label} cannot use it. {printable(problem)}"
            )
