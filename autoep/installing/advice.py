"""Choosing one wheel for a host, and the plugins for the devices that it leaves idle."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import attrs

from autoep._support.text import with_fix
from autoep.facts.host import Device, Host
from autoep.facts.versions import is_older, leading_version
from autoep.frozen import FrozenDict
from autoep.installing import commands
from autoep.installing.catalog import PLAIN_WHEEL, Package, catalog, class_of
from autoep.installing.devices import (
    hindrance,
    idle_devices,
    installed_targets,
    is_built_in,
    real_devices,
    working_targets,
)
from autoep.installing.offers import Offer, host_after, offer_of, refusal, repair_of
from autoep.providers.specs import SPECS
from autoep.selection.availability import device_obstacle, status_of


class Advice(NamedTuple):
    host: Host  # as it would be afterwards
    commands: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what no command does, and why a device stays idle
    packages: Mapping[str, str] = FrozenDict()  # by the provider that each puts to work


def advise(host: Host) -> Advice:
    """The commands that would put the host's idle devices to work, or repair its ONNX Runtime."""
    is_sound = bool(host.providers) and not host.ort_problem
    if is_sound and not idle_devices(host) and not any(status.lacks for status in host.providers):
        return Advice(host, notes=tuple(_about_emulation(host)))
    installed = commands.installed_wheels(host)
    after = host if is_sound else attrs.evolve(host, providers=())
    if not is_sound and (by_hand := _vendors_own_wheel(after, installed)):
        return Advice(after, (commands.uninstall(installed),), (by_hand,))
    wheel = _choose_wheel(after, installed)
    if wheel is None and not is_sound:
        if misfit := catalog().plain_wheel.misfit(host):
            return Advice(host, notes=(misfit,))
        wheel = offer_of(catalog().plain_wheel, host)
    offers = [wheel] if wheel else []
    after = host_after(wheel, after) if wheel else after
    for device in _by_importance(after):
        for offer in _plugin_offers(device, after):
            offers.append(offer)
            after = host_after(offer, after)

    replaces_wheel = wheel is not None and not wheel.adds_libraries_only
    to_remove = [*(installed if replaces_wheel else ()), *(name for offer in offers for name in offer.clashing)]
    steps = [commands.uninstall(to_remove)] if to_remove else []
    steps += [commands.install(offer.requirements) for offer in offers]
    notes = [note for offer in offers for note in offer.notes]
    if replaces_wheel:
        notes += _about_the_old_wheel(host, after)
    notes += [f"{device.name} stays idle. {_why_idle(device, after)}" for device in idle_devices(after)]
    notes += _about_emulation(host)
    added = [offer.package for offer in offers if status_of(offer.package.provider, after)]
    packages = FrozenDict({package.provider: package.name for package in added})
    return Advice(after, tuple(steps), tuple(dict.fromkeys(notes)), packages)


def _by_importance(host: Host) -> list[Device]:
    """Among devices of one class, one that is at work keeps its wheel. After that, the catalog's order counts."""
    table = catalog()

    def rank(device: Device) -> tuple[int, bool, int]:
        places = [table.package.index(package) for package in table.packages_for(device, host)]
        is_idle = not working_targets(device, host)
        return table.importance.index(class_of(device)), is_idle, min(places, default=len(table.package))

    return sorted(real_devices(host), key=rank)


def _fitting(device: Device, host: Host) -> list[Package]:
    return [package for package in catalog().packages_for(device, host) if not refusal(package, device, host)]


def _vendors_own_wheel(host: Host, installed: list[str]) -> str | None:
    """How to get back a wheel that no command can install."""
    best = [packages[0] for device in real_devices(host) if (packages := _fitting(device, host))]
    return next((package.by_hand for package in best if package.by_hand and package.name in installed), None)


def _choose_wheel(host: Host, installed: list[str]) -> Offer | None:
    """The wheel of the most important device that needs one. None if the host should keep what it has."""
    for device in _by_importance(host):
        packages = _fitting(device, host)
        own = [package for package in packages if package.name in installed and package.role == "wheel"]
        built_in = [target for target in installed_targets(device, host) if is_built_in(target, host)]
        has_no_code = not own and all(device_obstacle(target, device, host) for target in built_in)
        if built_in and (host.ort_own_build or not has_no_code):
            return repair_of(own[0], host) if own and not own[0].by_hand else None
        if working_targets(device, host) or not packages:
            continue
        best = [*own, *packages][0]  # of wheels that lie over each other, the user chose one for this device
        if best.by_hand:
            continue
        if best.role == "wheel":
            return offer_of(best, host)
        if best.beside:
            return offer_of(catalog().plain_wheel, host) if host.ort_package != best.beside else None
    return None


def _plugin_offers(device: Device, host: Host) -> list[Offer]:
    """The plugin for an idle device, after the newer ONNX Runtime that it needs."""
    packages = _fitting(device, host)
    if working_targets(device, host) or (packages and packages[0].by_hand):
        return []
    for package in packages:
        plugin, status = SPECS[package.provider].plugin, status_of(package.provider, host)
        if package.role != "plugin" or plugin is None or package.beside not in (None, host.ort_package):
            continue
        if plugin.one_device and not _is_left_to_a_plugin_that_chooses(device, host):
            continue
        if not is_older(host.ort_version, plugin.oldest_ort):
            return [] if status else [offer_of(package, host)]
        plain = catalog().plain_wheel
        if host.ort_package == PLAIN_WHEEL and not host.ort_own_build and not plain.misfit(host):
            upgrade = offer_of(plain, host)._replace(requirements=(f"{PLAIN_WHEEL}>={plugin.oldest_ort}",))
            return [upgrade, offer_of(package, host)]
    return []


def _is_left_to_a_plugin_that_chooses(device: Device, host: Host) -> bool:
    """Such a plugin takes the strongest GPU. Nor is it the fix for one whose own provider lacks only a driver."""
    has_own_provider = any(
        package.provider == target.kind and package.role == "wheel"
        for package in _fitting(device, host)
        for target in installed_targets(device, host)
    )
    return device == _by_importance(host)[0] and not has_own_provider


def _why_idle(device: Device, host: Host) -> str:
    fitting = _fitting(device, host)
    for target in installed_targets(device, host):
        if cause := hindrance(target, device, host):
            own = next((package for package in fitting if package.provider == target.kind), None)
            return with_fix(cause, (own.by_hand or own.needs.get(host.os)) if own else None)
    if not fitting:
        refusals = [refusal(package, device, host) for package in catalog().packages_for(device, host)]
        return " ".join(filter(None, refusals)) or "No package that autoep knows can drive it from this Python."
    best = fitting[0]
    if best.by_hand:
        return best.by_hand
    if best.role == "wheel" or best.beside not in (None, host.ort_package):
        wheel = best.beside or best.name
        return f"It needs {wheel} in place of {host.ort_package}, and only one wheel fits in an environment."
    plugin = SPECS[best.provider].plugin
    if plugin and is_older(host.ort_version, plugin.oldest_ort):
        return f"It needs {best.name}, and that needs ONNX Runtime {plugin.oldest_ort} or later."
    return f"Only {best.name} could drive it, and that would take the stronger GPU."


def _about_the_old_wheel(before: Host, after: Host) -> Iterator[str]:
    if before.ort_own_build:
        yield (
            "The installed ONNX Runtime came from conda or from a file, so pip cannot bring it back. "
            "If it came from conda, remove it with conda instead."
        )
    if before.ort_version and is_older(after.ort_version, before.ort_version):
        yield (
            f"This goes back from ONNX Runtime {leading_version(before.ort_version)} to {after.ort_version}, "
            "which may refuse a model with the newest opset."
        )


def _about_emulation(host: Host) -> Iterator[str]:
    if host.translated and host.os in ("macos", "windows"):
        yield "This Python runs under emulation, and cannot reach an NPU. Install an arm64 Python, and ask again."
