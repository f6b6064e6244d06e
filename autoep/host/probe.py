"""This machine, found out without opening a session or starting a process."""

import os
import sys
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Literal

from autoep import host
from autoep.facts.host import Device, Host, ProviderStatus
from autoep.facts.versions import leading_version
from autoep.host.failures import attempt
from autoep.host.machine import Machine, number, this_system
from autoep.host.packages import cudnn_packages, installed_plugins
from autoep.host.runtime import Runtime, installed_runtime
from autoep.providers.specs import CPU_NAME, SPEC_BY_ORT_NAME

if sys.platform == "win32":
    from autoep.host import windows as system
elif sys.platform == "darwin" or sys.platform == "ios":
    from autoep.host import macos as system
else:
    from autoep.host import linux as system


def this_host() -> Host:
    return host_with(installed_runtime())


def host_with(runtime: Runtime) -> Host:
    machine = _machine()
    plugins = host.plugin_statuses() if runtime.providers and installed_plugins() else ()
    devices = tuple(host.with_driver_version(device) for device in _devices(machine.devices or (), runtime))
    emulators = host.emulators(plugins) if plugins else ()
    cores, core_limit = usable_cores(machine, attempt(system.allowed_cores))
    found = Host(
        origin="probed",
        os=this_system(),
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
        python=_python(),
        glibc=_glibc(),
        ort_package=runtime.package,
        ort_version=runtime.version,
        ort_own_build=runtime.is_own_build,
        ort_threads=number(os.environ.get("ORT_INTRA_OP_NUM_THREADS", "").strip()),
        ort_problem=runtime.problem,
        ort_fix=runtime.fix,
        ort_wheels=runtime.faulty_wheels,
        cudnn_for=cudnn_packages() if any(device.vendor == "nvidia" for device in devices) else (),
        devices=(*devices, *emulators),
        providers=(*(_status(name, runtime, machine) for name in runtime.providers), *plugins),
    )
    has_vendors_libraries = any(status.built_for for status in found.providers)
    return host.with_unfit_devices_named(found) if has_vendors_libraries else found


def usable_cores(machine: Machine, allowed: int | None) -> tuple[int | None, Literal["quota", "affinity"] | None]:
    cores = allowed or machine.cores
    if machine.core_quota and (cores is None or machine.core_quota < cores):
        return machine.core_quota, "quota"
    return cores, "affinity" if cores and machine.cores and cores < machine.cores else None


def _python() -> str:
    """As in a wheel's tags. Windows has no `sys.abiflags`, and `sysconfig` is slow to load."""
    major, minor = sys.version_info[:2]
    is_free_threaded = any(f"{major}{minor}t-" in suffix for suffix in EXTENSION_SUFFIXES)
    return f"{major}.{minor}t" if is_free_threaded else f"{major}.{minor}"


def _glibc() -> str | None:
    if sys.platform == "linux":
        return leading_version((attempt(os.confstr, "CS_GNU_LIBC_VERSION") or "").removeprefix("glibc "))
    return None


def _status(name: str, runtime: Runtime, machine: Machine) -> ProviderStatus:
    if name == CPU_NAME or name not in SPEC_BY_ORT_NAME:
        return ProviderStatus(name)
    return host.built_in_status(SPEC_BY_ORT_NAME[name], runtime, machine.devices)


def _devices(found: tuple[Device, ...], runtime: Runtime) -> tuple[Device, ...]:
    specs = [SPEC_BY_ORT_NAME[name] for name in runtime.providers if name in SPEC_BY_ORT_NAME]
    vendors = {*(spec.vendor for spec in specs), *(device.vendor for device in found)}
    # WSL and some sandboxes hide the GPU from /sys, but have one of these.
    if "nvidia" not in vendors and not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):
        return found
    return host.nvidia_devices(found, system_order=any(spec.numbers_gpus_as_system for spec in specs))


@cache
def _machine() -> Machine:
    machine = attempt(system.this_machine) or Machine()
    return machine._replace(cores=machine.cores or os.cpu_count())
