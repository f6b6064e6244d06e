"""Why a config cannot be used: ORT would refuse it, it computes too low, or it cannot be handed over."""

import re
from collections.abc import Iterable, Iterator, Mapping

from autoep._support.text import capitalized, listing, printable
from autoep.facts.host import Device
from autoep.facts.versions import is_older
from autoep.facts.workload import PRECISION_LEVELS, PrecisionLevel
from autoep.providers.base import Lowering, Objection, Provider, hooks_for
from autoep.providers.options import GRAPH_CAPTURE, set_fields, traits_of
from autoep.providers.targets import Target
from autoep.request import Request
from autoep.rulebook.rule import Rule
from autoep.rulebook.situation import Situation
from autoep.selection.availability import device_obstacle, reaches, status_of

_DEVICE_OPTIONS = ("device_id", "device_type")


def refusals(
    config: Provider, devices: list[Device], device: Device | None, situation: Situation
) -> Iterator[Objection]:
    """What this host's ORT would answer by silently falling back."""
    hooks, version = hooks_for(config.kind), situation.host.ort_version
    yield from hooks.conflicts(config, device)
    if (status := status_of(config.kind, situation.host)) and (found := hooks.build_obstacle(config, status)):
        yield found
    for name, value in set_fields(config).items():
        traits = traits_of(type(config), name)
        if (since := traits.get("since")) and is_older(version, since):
            yield Objection(f"{name} needs ONNX Runtime {since}, and this host has {version}. Leave it out.", (name,))
        captures = value is True and traits.get("caller_only") == GRAPH_CAPTURE
        if captures and (flow := situation.model.control_flow):
            yield Objection(
                f"This model has {listing(flow)}, so its graph cannot be captured. Leave out {name}.", (name,)
            )
    if devices and device is None:
        index = hooks.device_index(config, devices)
        text = f"This host has no device {index}; its highest device_id is {len(devices) - 1}."
        yield Objection(text, _DEVICE_OPTIONS)
    if device and (unfit := device_obstacle(Target(config.kind), device, situation.host)):
        yield Objection(unfit, _DEVICE_OPTIONS)
    for hardware in hooks.named_hardware(config):
        if not reaches(config.kind, hardware, situation.host):
            yield Objection(f"This host has no {hardware.upper()} that {config.label} can use.", _DEVICE_OPTIONS)


def unsafe_entry(rule: Rule, request: Request) -> str | None:
    """Why a rule's session entries cannot stand. They are free text, and could get round what holds for options."""
    for key, value in rule.session.get("config_entries", {}).items():
        if value != "0" and re.search("graph_?capture|cuda_graph", key, re.IGNORECASE):
            return f"A rule cannot set {printable(key)}: {GRAPH_CAPTURE}."
        if value != "0" and "fastmath" in key and request.precision != "fast":
            return f"{printable(key)} computes in bf16, which needs precision=fast."
    return None


def too_low(lowerings: Iterable[Lowering], given: Mapping[str, object], level: PrecisionLevel) -> Iterator[Objection]:
    for lowering in lowerings:
        # A caller who sets the option has asked for the lowering; only "full" forbids even that.
        asked_for = level != "full" and any(name in given for name in lowering.options)
        if PRECISION_LEVELS.index(level) < PRECISION_LEVELS.index(lowering.needs) and not asked_for:
            text = f"{capitalized(lowering.text)}, which precision={level} rules out."
            yield Objection(f"{text} To allow that, give precision={lowering.needs}.", lowering.options)


def lost_in_handover(config: Provider, situation: Situation) -> Iterator[Objection]:
    accepts, status = situation.request.accepts, status_of(config.kind, situation.host)
    if accepts != "session" and status and status.session_only:
        yield Objection(f"No provider list reaches the {config.label} plugin, which accepts={accepts} rules out.", ())
    if accepts == "names" and (needed := essential_options(config)):
        yield Objection(f"{config.label} needs {listing(needed)}, and accepts=names passes on no options.", ())


def essential_options(config: Provider) -> list[str]:
    """The options whose loss would change the device, the precision or what is safe."""
    options = set_fields(hooks_for(config.kind).stated(config)).items()
    return [name for name, value in options if value not in traits_of(type(config), name).get("unset_means", (value,))]
