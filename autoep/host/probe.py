"""This machine, found out without opening a session or starting a process."""

import os
import sys

from autoep.facts.host import ARCH_SPELLINGS, Arch, Device, Host, ProviderStatus, System
from autoep.facts.versions import leading_version
from autoep.host import nvidia
from autoep.host.plugins import emulators, plugin_statuses
from autoep.host.runtime import installed_runtime

_SYSTEMS: dict[str, System] = {
    "linux": "linux",
    "darwin": "macos",
    "win32": "windows",
    "ios": "ios",
    "android": "android",
}


def this_host() -> Host:
    system = _SYSTEMS.get(sys.platform, "other")
    arch, release = _machine(system)
    runtime = installed_runtime()
    gpus = nvidia.gpus() if nvidia.CUDA in runtime.providers or nvidia.may_have_driver() else None
    plugins = plugin_statuses()
    return Host(
        origin="probed",
        os=system,
        os_version=leading_version(release),
        arch=arch,
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        ort_package=runtime.package,
        ort_version=runtime.version,
        ort_problem=runtime.problem,
        ort_fix=runtime.fix,
        devices=(*(gpus or ()), *_apple_devices(system, arch), *emulators(plugins)),
        providers=tuple(
            nvidia.status(name, runtime.cuda_version, gpus) if name in nvidia.PROVIDERS else ProviderStatus(name)
            for name in runtime.providers
        )
        + plugins,
    )


def _machine(system: System) -> tuple[Arch, str]:
    """Avoids `platform.uname`, which may start a process on Windows."""
    if sys.platform == "win32":
        machine, release = os.environ.get("PROCESSOR_ARCHITECTURE", ""), "{}.{}.{}".format(*sys.getwindowsversion())
    else:
        machine, release = os.uname().machine, os.uname().release
    if system == "macos":
        import platform

        release = platform.mac_ver()[0]
    return ARCH_SPELLINGS.get(machine.lower(), "other"), release


def _apple_devices(system: System, arch: Arch) -> tuple[Device, ...]:
    """As ORT does, assume that every arm64 Apple device has a Neural Engine."""
    if system not in ("macos", "ios"):
        return ()
    gpu = Device("gpu", "apple", "Apple GPU")
    return (gpu, Device("npu", "apple", "Neural Engine")) if arch == "arm64" else (gpu,)
