"""The versions of the devices' drivers. They are no part of a `Host`, but a measurement holds only under them."""

import sys
from functools import cache

from autoep import host
from autoep.facts.host import Device
from autoep.host.failures import attempt
from autoep.host.machine import read

_KERNEL_MODULES = ("nvidia", "amdgpu", "amdxdna", "i915", "xe", "intel_vpu")  # those in the kernel's tree have none
_WINDOWS_CLASSES = ("{4d36e968-e325-11ce-bfc1-08002be10318}", "{f01a9d53-3ff6-48d2-9f97-c8a7004be10c}")  # GPUs, NPUs


@cache
def driver_versions(devices: tuple[Device, ...]) -> tuple[str, ...]:
    """Those that can be read. On a Mac, and for a driver in the Linux kernel, the system's version stands for them."""
    if not devices:
        return ()
    found = _from_the_system()
    if any(device.vendor == "nvidia" for device in devices):  # WSL and some containers show no module
        found.append(attempt(host.nvidia_driver_version) or "")
    return tuple(sorted(filter(None, found)))


if sys.platform == "win32":
    import winreg

    def _from_the_system() -> list[str]:
        return [attempt(_registered, group, index) or "" for group in _WINDOWS_CLASSES for index in range(16)]

    def _registered(group: str, index: int) -> str:
        path = rf"SYSTEM\CurrentControlSet\Control\Class\{group}\{index:04}"
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            return str(winreg.QueryValueEx(key, "DriverVersion")[0])

else:

    def _from_the_system() -> list[str]:
        return [read("/proc/sys/kernel/osrelease"), *(read(f"/sys/module/{name}/version") for name in _KERNEL_MODULES)]
