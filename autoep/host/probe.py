"""This machine, found out without opening a session or starting a process."""

import os
import sys
from functools import cache
from typing import Literal

from autoep.facts.host import Device, Host, System
from autoep.host import built_in
from autoep.host.failures import attempt
from autoep.host.machine import Machine, number
from autoep.host.plugins import emulators, plugin_statuses
from autoep.host.runtime import Runtime, installed_runtime

_SYSTEMS: dict[str, System] = {
    "linux": "linux",
    "darwin": "macos",
    "win32": "windows",
    "ios": "ios",
    "android": "android",
}


def this_host() -> Host:
    machine, runtime, plugins = _machine(), installed_runtime(), plugin_statuses()
    cores, core_limit = usable_cores(machine, attempt(_allowed_cores))
    return Host(
        origin="probed",
        os=_SYSTEMS.get(sys.platform, "other"),
        os_version=machine.os_version,
        arch=machine.arch,
        translated=machine.translated,
        cpu_vendor=machine.cpu_vendor,
        cpu_name=machine.cpu_name,
        cpu_features=machine.cpu_features,
        cores=cores,
        core_limit=core_limit,
        machine_cores=machine.cores,
        physical_cores=machine.physical_cores,
        memory_gb=machine.memory_gb,
        ort_package=runtime.package,
        ort_version=runtime.version,
        ort_threads=number(os.environ.get("ORT_INTRA_OP_NUM_THREADS", "").strip()),
        ort_problem=runtime.problem,
        ort_fix=runtime.fix,
        devices=(*_devices(machine.devices or (), runtime), *emulators(plugins)),
        providers=(*(built_in.status(name, runtime, machine.devices) for name in runtime.providers), *plugins),
    )


def usable_cores(machine: Machine, allowed: int | None) -> tuple[int | None, Literal["quota", "affinity"] | None]:
    cores = allowed or machine.cores
    if machine.core_quota and (cores is None or machine.core_quota < cores):
        return machine.core_quota, "quota"
    return cores, "affinity" if cores and machine.cores and cores < machine.cores else None


def _devices(found: tuple[Device, ...], runtime: Runtime) -> tuple[Device, ...]:
    suspected = built_in.CUDA in runtime.providers or any(device.vendor == "nvidia" for device in found)
    # WSL and some sandboxes hide the GPU from /sys, but have one of these.
    if not suspected and not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):
        return found
    from autoep.host import nvidia

    gpus = attempt(nvidia.visible_gpus)
    return found if gpus is None else nvidia.with_driver_facts(found, gpus, built_in.DIRECTML in runtime.providers)


@cache
def _machine() -> Machine:
    machine = attempt(_ask_system) or Machine()
    return machine._replace(cores=machine.cores or os.cpu_count())


def _ask_system() -> Machine:
    """Avoids `platform.uname`, which may start a process on Windows."""
    if sys.platform == "win32":
        from autoep.host import windows

        return windows.machine(sys.version, "{}.{}.{}".format(*sys.getwindowsversion()))
    if _SYSTEMS.get(sys.platform) in ("macos", "ios"):
        from autoep.host import macos

        return macos.machine(os.uname().machine)
    from autoep.host import linux

    return linux.machine(os.uname().machine, os.uname().release)


def _allowed_cores() -> int | None:
    if sys.platform == "win32":
        from autoep.host import windows

        return windows.allowed_cores()
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
