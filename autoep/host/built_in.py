"""Whether each provider that was built into ONNX Runtime can work here. ORT lists them all regardless."""

import os

from autoep._support.libraries import loads
from autoep.facts.host import Device, ProviderStatus
from autoep.host import amd, nvidia
from autoep.host.failures import attempt
from autoep.host.runtime import Runtime
from autoep.providers.base import hooks_for
from autoep.providers.spec import Libraries, Obstacle, ProviderSpec


def built_in_status(spec: ProviderSpec, runtime: Runtime, devices: tuple[Device, ...] | None) -> ProviderStatus:
    """The provider's status. What cannot be found out counts in its favour, as do unknown `devices`."""
    name = spec.ort_name
    if obstacle := attempt(_unmet_need, spec, devices):
        return ProviderStatus(name, obstacle.problem, obstacle.fix)
    return attempt(hooks_for(spec.kind).built_in_status, name, runtime.build) or ProviderStatus(name)


def driver_obstacle(spec: ProviderSpec, devices: tuple[Device, ...] | None) -> Obstacle | None:
    """What keeps any provider for this vendor's GPUs from working."""
    if (spec.vendor, spec.hardware) == ("nvidia", "gpu"):
        return nvidia.obstacle(attempt(nvidia.visible_gpus))
    if (spec.vendor, spec.hardware) == ("amd", "gpu"):
        return amd.obstacle(lacks_gpu=_lacks(devices, "gpu", "amd"))
    return None


def library_obstacle(libraries: Libraries) -> Obstacle | None:
    for versions in libraries.files:
        if not any(loads(file) or loads(f"{libraries.folder}/{file}") for file in versions):
            return Obstacle(f"{versions[0]} does not load.", libraries.fix)
    return None


def _unmet_need(spec: ProviderSpec, devices: tuple[Device, ...] | None) -> Obstacle | None:
    if spec.needs_device and _lacks(devices, spec.needs_device.kind, spec.vendor):
        return spec.needs_device.if_absent
    if obstacle := driver_obstacle(spec, devices):
        return obstacle
    return library_obstacle(spec.libraries) if spec.libraries and os.name != "nt" else None


def _lacks(devices: tuple[Device, ...] | None, kind: str | None, vendor: str | None) -> bool:
    if devices is None:
        return False
    return not any(kind in (None, device.kind) and vendor in (None, device.vendor) for device in devices)
