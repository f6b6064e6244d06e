"""Which of a host's devices are at work, and through what."""

import re

from autoep.facts.host import Device, Host, ProviderStatus
from autoep.providers.specs import SPEC_BY_ORT_NAME
from autoep.providers.targets import Target
from autoep.selection.availability import device_obstacle, drives, installed_kinds, is_emulated, obstacle, status_of

_LIBRARY_FILE = re.compile(r"(?:lib)?([\w.-]+)\.(?:so|dll)\b")


def real_devices(host: Host) -> list[Device]:
    return [device for device in host.devices if device.kind != "emulator"]


def idle_devices(host: Host) -> list[Device]:
    return [device for device in real_devices(host) if not working_targets(device, host)]


def installed_targets(device: Device, host: Host) -> list[Target]:
    """The targets that the host has for this device, whether or not they work."""
    leaves = (leaf for kind in installed_kinds(host) for leaf in Target(kind).leaves())
    return [leaf for leaf in leaves if leaf.hardware and drives(leaf, device)]


def working_targets(device: Device, host: Host) -> list[Target]:
    targets = installed_targets(device, host)
    return [target for target in targets if not is_emulated(target, host) and not hindrance(target, device, host)]


def hindrance(target: Target, device: Device, host: Host) -> str | None:
    """What keeps the target off this device, and the fix."""
    return device_obstacle(target, device, host) or obstacle(target, host)


def is_built_in(target: Target, host: Host) -> bool:
    status = status_of(target.kind, host)
    return status is not None and status.plugin is None


def lacks_libraries(status: ProviderStatus) -> bool:
    """Whether it misses a library that pip has. A snapshot names that only in the text of its problem."""
    spec = SPEC_BY_ORT_NAME.get(status.name)
    products = spec.libraries.products if spec and spec.libraries else ()
    stems = tuple(stem for product in products for stem in product.stems)
    named = _LIBRARY_FILE.findall((status.problem or "")[:200].lower())
    return bool(status.lacks) or any(name.startswith(stems) for name in named)
