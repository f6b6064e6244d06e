"""Which targets a host can use, and why not the others."""

from autoep.facts.host import Device, Host
from autoep.providers.base import Provider
from autoep.providers.registry import CPU, TARGETS, Target


def devices_for(config: type[Provider], host: Host) -> list[Device]:
    return [device for device in host.devices if device.vendor == config.vendor]


def obstacle(target: Target, host: Host) -> str | None:
    """What keeps the host from using this target, and the fix; None if nothing does."""
    if target == CPU:
        return None
    config = target.config
    status = next((status for status in host.providers if status.name == config.ort_name), None)
    if status is None:
        cause = f"It is not in this build of {host.ort_package}." if host.ort_package else "ONNX Runtime is missing."
        return f"{cause} {config.install}"
    if status.problem:
        return " ".join(filter(None, (status.problem, status.fix)))
    needed = config.variants[target.variant].device if target.variant else None
    if needed and all(device.kind != needed for device in devices_for(config, host)):
        return f"This host has no {needed.upper()} that {config.label} can use."
    return None


def usable_targets(host: Host) -> list[Target]:
    return [target for target in TARGETS if obstacle(target, host) is None]


def is_relevant(config: type[Provider], host: Host) -> bool:
    """Whether a user of this host would wonder about the provider: it is in the build, or its hardware is there."""
    return any(status.name == config.ort_name for status in host.providers) or bool(devices_for(config, host))
