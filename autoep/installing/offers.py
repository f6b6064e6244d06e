"""One package as it would be installed on one host: its requirements, and the host afterwards."""

from typing import NamedTuple

import attrs

from autoep.facts.host import Device, Host, ProviderStatus
from autoep.facts.versions import is_older, leading_version
from autoep.installing.catalog import PLAIN_WHEEL, Package
from autoep.installing.devices import lacks_libraries, real_devices
from autoep.providers import nvidia_wheels
from autoep.providers.spec import LISTS_REACH_PLUGINS
from autoep.providers.specs import CPU_NAME, SPEC_BY_ORT_NAME, SPECS, plain_wheel_providers
from autoep.selection.availability import status_of


class Offer(NamedTuple):
    package: Package
    version: str  # what pip would take, as far as is known
    requirements: tuple[str, ...]
    notes: tuple[str, ...] = ()
    clashing: tuple[str, ...] = ()  # libraries to remove first
    adds_libraries_only: bool = False  # the installed wheel stays
    cuda: str | None = None  # what NVIDIA's driver must support; if it does not yet, a note says to update it


def refusal(package: Package, device: Device, host: Host) -> str | None:
    """Why the package would not drive this device on this host."""
    if package.name == nvidia_wheels.PACKAGE and not package.by_hand and not nvidia_wheels.any_has_code(device, host):
        return f"No {package.name} wheel has code for compute capability {device.compute_capability}."
    return package.misfit(host)


def offer_of(package: Package, host: Host) -> Offer:
    """The package, which must have a build for the host, installed afresh."""
    build = package.build_for(host)
    version = (build.version if build else None) or package.version or ""
    notes = [package.needs[host.os]] if host.os in package.needs else []
    if build and build.python and not host.python and package.name != PLAIN_WHEEL:
        notes.append(f"This host's Python is not known. {package.name} has wheels for {', '.join(build.python)}.")
    if package.name == nvidia_wheels.PACKAGE:
        release = nvidia_wheels.best_release(_gpus_of(package, host), host, newest=version)
        notes += filter(None, [release.caution])
        return Offer(package, release.version, release.requirements, tuple(notes), release.clashing, cuda=release.cuda)
    specifier = f"=={version}" if package.exact else f">={package.oldest}" if package.oldest else ""
    return Offer(package, version, (package.name + specifier, *(build.libraries if build else ())), tuple(notes))


def repair_of(package: Package, host: Host) -> Offer | None:
    """What pip can do for the wheel that is installed: another release of it, or the libraries that it misses."""
    status, version = status_of(package.provider, host), leading_version(host.ort_version or "")
    if status is None or version is None or host.ort_own_build:
        return None
    fresh, is_wanting = offer_of(package, host), lacks_libraries(status)
    if package.name == nvidia_wheels.PACKAGE:
        gpus = _gpus_of(package, host)
        if nvidia_wheels.is_outdone(gpus, host, status, needs_libraries=is_wanting):
            return fresh
        libraries = nvidia_wheels.with_libraries(f"=={version}", gpus)
    elif is_wanting and version != fresh.version:
        return fresh
    else:
        libraries = fresh.requirements[1:]
    return Offer(package, version, libraries, adds_libraries_only=True) if is_wanting and libraries else None


def host_after(offer: Offer, host: Host) -> Host:
    """The host as the probe would find it, once the offer and its notes have been followed."""
    package, spec = offer.package, SPECS[offer.package.provider]
    others = tuple(status for status in host.providers if status.name != spec.ort_name)
    if offer.adds_libraries_only:
        return attrs.evolve(host, providers=(ProviderStatus(spec.ort_name), *others))
    if spec.plugin and package.role == "plugin":
        is_listable = spec.plugin.listable and not is_older(host.ort_version, LISTS_REACH_PLUGINS)
        status = ProviderStatus(
            spec.ort_name,
            plugin=package.name,
            plugin_version=offer.version,
            listed_as=spec.plugin.private_name if is_listable and spec.plugin.dropped_by_own_name else None,
            session_only=not is_listable,
        )
        return attrs.evolve(host, providers=(*others, status))
    built_in = plain_wheel_providers(host.os) if package.name == PLAIN_WHEEL else (spec.ort_name, CPU_NAME)
    plugins = [status for status in host.providers if status.name not in built_in and _still_loads(status, offer)]
    return attrs.evolve(
        host,
        ort_package=package.name,
        ort_version=offer.version,
        ort_own_build=False,
        ort_problem=None,
        ort_fix=None,
        ort_wheels=(),
        devices=tuple(_with_driver_for(offer.cuda, device) for device in host.devices),
        providers=(*map(ProviderStatus, built_in), *plugins),
    )


def _with_driver_for(cuda: str | None, device: Device) -> Device:
    return attrs.evolve(device, cuda_version=cuda) if cuda and is_older(device.cuda_version, cuda) else device


def _still_loads(status: ProviderStatus, wheel: Offer) -> bool:
    spec = SPEC_BY_ORT_NAME.get(status.name)
    return bool(status.plugin and spec and spec.plugin and not is_older(wheel.version, spec.plugin.oldest_ort))


def _gpus_of(package: Package, host: Host) -> list[Device]:
    return [device for device in real_devices(host) if package.is_for(device)]
