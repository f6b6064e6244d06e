"""Whether a plan suits the model and the machine that `session` is to follow it on."""

from collections.abc import Iterator

from autoep._support.text import printable
from autoep.errors import SessionError
from autoep.facts.host import Host
from autoep.facts.view import ModelView
from autoep.plan.state import PlanState
from autoep.providers.targets import kind_of
from autoep.selection.availability import unusable_accelerators
from autoep.selection.decision import EXCLUDED, REQUESTED, Decision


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
