"""Why a config cannot be used: ORT would refuse it, it computes too low, or it cannot be handed over."""

import re
from collections.abc import Iterable, Iterator, Mapping

import attrs

from autoep.facts.host import Device
from autoep.facts.versions import is_older
from autoep.providers.base import Lowering, Objection, Provider
from autoep.providers.options import GRAPH_CAPTURE, set_fields
from autoep.rulebook.rule import Rule
from autoep.rulebook.vocabulary import Situation
from autoep.selection.availability import reaches, status_of
from autoep.text import listing, printable

_LEVELS = ("full", "native", "fast")


def refusals(config: Provider, devices: list[Device], device: Device | None, now: Situation) -> Iterator[Objection]:
    """What this host's ORT would answer by silently falling back."""
    yield from config._conflicts(device)
    fields, version = attrs.fields_dict(type(config)), now.host.ort_version
    for name in set_fields(config):
        if (since := fields[name].metadata.get("since")) and is_older(version, since):
            yield Objection(f"{name} needs ONNX Runtime {since}, and this host has {version}. Leave it out.", (name,))
        captures = getattr(config, name) is True and fields[name].metadata.get("caller_only") == GRAPH_CAPTURE
        if captures and (flow := now.model.hint("control_flow")):
            yield Objection(f"A graph with {listing(flow)} cannot be captured. Leave out {name}.", (name,))
    choosers = ("device_id", "device_type")
    if devices and device is None:
        index = config._device_index(devices)
        yield Objection(f"This host has no device {index}; its highest device_id is {len(devices) - 1}.", choosers)
    for hardware in config._hardware():
        if not reaches(config.kind, hardware, now.host):
            yield Objection(f"This host has no {hardware.upper()} that {config.label} can use.", choosers)


def unsafe_entry(rule: Rule, now: Situation) -> str | None:
    """Session entries are free text, and could otherwise get round what holds for options."""
    for key, value in rule.session.get("config_entries", {}).items():
        if value != "0" and re.search("graph_?capture|cuda_graph", key, re.IGNORECASE):
            return f"A rule cannot set {printable(key)}: {GRAPH_CAPTURE}."
        if value != "0" and "fastmath" in key and now.workload.precision != "fast":
            return f"{printable(key)} computes in bf16, which needs precision=fast."
    return None


def too_low(lowerings: Iterable[Lowering], given: Mapping[str, object], now: Situation) -> Iterator[Objection]:
    level = now.workload.precision
    for lowering in lowerings:
        # A caller who sets the option has asked for the lowering; only "full" forbids even that.
        asked_for = level != "full" and any(name in given for name in lowering.options)
        if _LEVELS.index(level) < _LEVELS.index(lowering.needs) and not asked_for:
            text = f"{lowering.text[0].upper()}{lowering.text[1:]}, which precision={level} rules out."
            yield Objection(f"{text} It needs precision={lowering.needs}.", lowering.options)


def lost_in_handover(config: Provider, now: Situation) -> Iterator[Objection]:
    accepts, status = now.workload.accepts, status_of(config.kind, now.host)
    if accepts != "session" and status and status.session_only:
        yield Objection(f"No provider list reaches this plugin, which accepts={accepts} rules out.", ())
    if accepts == "names" and (needed := essential_options(config)):
        yield Objection(f"It needs {listing(needed)}, and accepts=names passes on no options.", ())


def essential_options(config: Provider) -> list[str]:
    """Those whose loss would change the device, the precision or what is safe."""
    fields = attrs.fields_dict(type(config))
    options = set_fields(config._stated()).items()
    return [name for name, value in options if value not in fields[name].metadata.get("unset_means", (value,))]
