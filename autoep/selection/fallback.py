"""What to try when a candidate fails. No fallback loosens what the caller set."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from autoep.errors import AutoEPError
from autoep.facts.chain import Step
from autoep.facts.workload import PRECISION_LEVELS
from autoep.frozen import FrozenDict
from autoep.providers.base import Lowering, config_class, hooks_for
from autoep.providers.options import traits_by_ort_key
from autoep.providers.reading import from_ort
from autoep.providers.session import SessionConfig
from autoep.providers.specs import CPU_NAME, SPECS
from autoep.providers.targets import CPU, Target, find_target
from autoep.selection.decision import Candidate

OptionsByProvider = Mapping[str, Mapping[str, str]]

_CPU_ALONE = Candidate((Step(CPU.kind, CPU_NAME, FrozenDict()),), SessionConfig(), (CPU.kind,), 0, (), (), (), False)


def with_fallbacks(ranked: Sequence[Candidate], callers: OptionsByProvider, precision: str | None) -> list[Candidate]:
    """The first candidate, then those others that can keep to the options that the caller gave it, then the CPU."""
    chosen, found = ranked[0], [ranked[0]]
    for other in ranked[1:]:
        adapted = _keeping_to(callers, chosen, other, precision) if any(callers.values()) else other
        if adapted and (adapted is other or all(adapted.providers != earlier.providers for earlier in found)):
            found.append(adapted)
    if all(candidate.providers[0].name != CPU_NAME for candidate in found):  # the caller has edited the plan
        found.append(_CPU_ALONE._replace(session_options=chosen.session_options))
    return found


def guarded_options(step: Step, *guards: str) -> dict[str, str]:
    """The step's options that choose its device, limit its memory or hold its precision."""
    if step.provider not in SPECS:
        return {}
    traits = traits_by_ort_key(config_class(step.provider))
    return {key: value for key, value in step.options.items() if traits.get(key, {}).get("guards") in guards}


def _keeping_to(
    callers: OptionsByProvider, chosen: Candidate, other: Candidate, precision: str | None
) -> Candidate | None:
    """`other` with the caller's options carried over to it, or None if it cannot take them."""
    given = [step._replace(options=callers[step.provider]) for step in chosen.providers if callers.get(step.provider)]
    as_chosen = {step.provider: (step, target) for step, target in zip(chosen.providers, chosen.targets, strict=True)}
    steps = []
    for step, target in zip(other.providers, other.targets, strict=True):
        if step.provider in as_chosen and callers.get(step.provider):
            own_step, own_target = as_chosen[step.provider]
            kept = own_step if own_target == target else None
        else:
            kept = _under(given, step, find_target(target))
        if kept is None:
            return None
        steps.append(kept)

    lowerings = list(_lowerings(steps, precision))
    holds_precision = any(guarded_options(step, "precision") for step in given)
    if holds_precision and _loosest(lowerings) > _loosest(list(_lowerings(chosen.providers, precision))):
        return None
    if tuple(steps) == other.providers:
        return other
    return other._replace(providers=tuple(steps), lowerings=tuple(found.text for found in lowerings), device=None)


def _under(given: Sequence[Step], step: Step, target: Target | None) -> Step | None:
    """Another provider's step, on the device that the caller chose and within the limits, if that can be done."""
    if target is not None and target.hardware == "cpu":
        return step
    for own in given:
        device = guarded_options(own, "device")
        if guarded_options(own, "memory") or (device and not _numbers_devices_alike(own, step)):
            return None
        if device:
            step = step._replace(options=FrozenDict({**step.options, **device}))
    return step


def _numbers_devices_alike(own: Step, other: Step) -> bool:
    vendor = SPECS[own.provider].vendor
    if other.provider not in SPECS or vendor is None or SPECS[other.provider].vendor != vendor:
        return False
    return guarded_options(own, "device").keys() <= traits_by_ort_key(config_class(other.provider)).keys()


def _lowerings(steps: Sequence[Step], precision: str | None) -> Iterator[Lowering]:
    for step in steps:
        if step.provider in SPECS:
            with suppress(AutoEPError):  # an edited plan may hold a value that ORT will refuse too
                config = from_ort(Target(step.provider), guarded_options(step, "device", "precision"))
                yield from hooks_for(step.provider).lowerings(config, precision, None)


def _loosest(lowerings: Sequence[Lowering]) -> int:
    return max((PRECISION_LEVELS.index(lowering.needs) for lowering in lowerings), default=0)
