"""Whether each provider that was built into ONNX Runtime can work here. ORT lists them all regardless."""

import attrs

from autoep.facts.host import Device, Host, ProviderStatus
from autoep.host import amd, nvidia
from autoep.host.failures import attempt
from autoep.host.libraries.needs import library_status
from autoep.host.runtime import Runtime
from autoep.providers.base import hooks_for
from autoep.providers.spec import Obstacle, ProviderSpec
from autoep.providers.specs import SPEC_BY_ORT_NAME


def built_in_status(spec: ProviderSpec, runtime: Runtime, devices: tuple[Device, ...] | None) -> ProviderStatus:
    """The provider's status. What cannot be found out counts in its favour, as do unknown `devices`."""
    if obstacle := attempt(_missing_device, spec, devices):
        return ProviderStatus(spec.ort_name, obstacle.problem, obstacle.fix)
    status = attempt(library_status, spec, runtime) or ProviderStatus(spec.ort_name)
    return status if status.problem else attempt(hooks_for(spec.kind).built_in_status, status) or status


def driver_obstacle(spec: ProviderSpec, devices: tuple[Device, ...] | None) -> Obstacle | None:
    """What keeps any provider for this vendor's GPUs from working."""
    if (spec.vendor, spec.hardware) == ("nvidia", "gpu"):
        return nvidia.obstacle(attempt(nvidia.visible_gpus))
    if (spec.vendor, spec.hardware) == ("amd", "gpu"):
        return amd.obstacle(lacks_gpu=_lacks(devices, "gpu", "amd"))
    return None


def with_unfit_devices_named(host: Host) -> Host:
    """A build that runs on none of the devices has that for its problem, since installing libraries would not help."""
    statuses = []
    for status in host.providers:
        spec = SPEC_BY_ORT_NAME.get(status.name)
        devices = [device for device in host.devices if spec and spec.vendor == device.vendor and not status.plugin]
        obstacles = [hooks_for(spec.kind).device_obstacle(device, host, status) for device in devices if spec]
        if obstacles and obstacles[0] and all(obstacles):
            status = attrs.evolve(status, problem=obstacles[0].problem, fix=obstacles[0].fix, caution=None)
        statuses.append(status)
    return attrs.evolve(host, providers=tuple(statuses))


def _missing_device(spec: ProviderSpec, devices: tuple[Device, ...] | None) -> Obstacle | None:
    if spec.needs_device and _lacks(devices, spec.needs_device.kind, spec.vendor):
        return spec.needs_device.if_absent
    return driver_obstacle(spec, devices)


def _lacks(devices: tuple[Device, ...] | None, kind: str | None, vendor: str | None) -> bool:
    if devices is None:
        return False
    return not any(kind in (None, device.kind) and vendor in (None, device.vendor) for device in devices)
