"""NVIDIA GPUs, as the driver lists them and as CUDA numbers them."""

import os
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import attrs

from autoep._support.forking import no_fork
from autoep._support.libraries import loads
from autoep.facts.host import Device
from autoep.facts.versions import version_key
from autoep.host.failures import attempt
from autoep.host.machine import gigabytes
from autoep.providers.spec import Obstacle

_WINDOWS = sys.platform == "win32"


class Gpu(NamedTuple):
    device: Device
    uuid: str = ""  # identifies the machine, so it stays out of the device


def visible_gpus() -> tuple[Device, ...] | None:
    """The GPUs that CUDA would see, in its order; None without a driver."""
    installed = installed_gpus()
    return None if installed is None else in_cuda_order(installed, os.environ)


def obstacle(visible: tuple[Device, ...] | None) -> Obstacle | None:
    """Why no NVIDIA GPU can be used. A Jetson may have a driver without the library that lists GPUs."""
    if visible is None and not loads("nvcuda.dll" if _WINDOWS else "libcuda.so.1"):
        return Obstacle("No NVIDIA driver was found.", "Install it; in Docker, pass --gpus all.")
    if visible == ():
        return Obstacle("No NVIDIA GPU is visible.", "Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    return None


def in_cuda_order(installed: Sequence[Gpu], environment: Mapping[str, str]) -> tuple[Device, ...]:
    if environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        installed = sorted(installed, key=_speed, reverse=True)
    mask = environment.get("CUDA_VISIBLE_DEVICES")
    if mask is None:
        return tuple(gpu.device for gpu in installed)
    visible = []
    for entry in map(str.strip, mask.split(",")):  # CUDA stops at the first entry that it cannot use
        named = [gpu for index, gpu in enumerate(installed) if _names(entry, index, gpu)]
        if len(named) == 1:
            visible.append(named[0].device)
        elif entry.startswith("MIG-") and installed:
            visible.append(Device("gpu", "nvidia", "NVIDIA MIG instance", integrated=False))
        else:
            break
    return tuple(visible)


def with_driver_facts(
    found: tuple[Device, ...], nvidia: tuple[Device, ...], *, system_order: bool
) -> tuple[Device, ...]:
    """The system's devices, with NVIDIA's as its driver describes them and as CUDA numbers them."""
    if system_order:  # for a provider that counts adapters as the system does, whatever CUDA sees
        capabilities = {gpu.name: gpu.compute_capability for gpu in nvidia}
        return tuple(attrs.evolve(device, compute_capability=capabilities.get(device.name)) for device in found)
    if any(device.vendor == "nvidia" and device.integrated for device in found):
        nvidia = tuple(attrs.evolve(gpu, integrated=True) for gpu in nvidia)
    rest = iter(nvidia)
    in_place = [next(rest, None) if device.vendor == "nvidia" else device for device in found]
    return (*filter(None, in_place), *rest)


def _names(entry: str, index: int, gpu: Gpu) -> bool:
    return entry == str(index) or (entry.startswith("GPU-") and gpu.uuid.startswith(entry))


def _speed(gpu: Gpu) -> tuple[tuple[int, ...], int]:
    """An estimate of CUDA's unpublished order.

    Whole gigabytes, so that a little reserved memory does not part twins.
    """
    return version_key(gpu.device.compute_capability or "0")[:1], round(gpu.device.memory_gb or 0)


@cache
def installed_gpus() -> tuple[Gpu, ...] | None:
    """Ask the management library, since starting CUDA itself would break a later fork. None without a driver."""
    with no_fork:  # the library has a lock of its own too
        import pynvml

        try:
            _start(pynvml)
        except pynvml.NVMLError:
            return None
        try:
            count = pynvml.nvmlDeviceGetCount()
            handles = [attempt(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)]
            return tuple(_describe(pynvml, handle) for handle in handles if handle is not None)
        except pynvml.NVMLError:
            return None
        finally:
            pynvml.nvmlShutdown()


def nvidia_driver_version() -> str:
    with no_fork:
        import pynvml

        _start(pynvml)
        try:
            return str(pynvml.nvmlSystemGetDriverVersion())
        finally:
            pynvml.nvmlShutdown()


def _start(nvml: Any) -> None:
    try:
        nvml.nvmlInit()
    except nvml.NVMLError_FunctionNotFound:  # a library that has only the older entry point
        if status := nvml.nvmlLib.nvmlInit_v2():
            raise nvml.NVMLError(status) from None


def _describe(nvml: Any, handle: object) -> Gpu:
    """A fact that the driver will not give is unknown."""
    memory, shares_memory = None, False
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle).total
    except nvml.NVMLError as error:
        shares_memory = error.value == nvml.NVML_ERROR_NOT_SUPPORTED
    major, minor = attempt(nvml.nvmlDeviceGetCudaComputeCapability, handle) or (0, 0)
    name = attempt(nvml.nvmlDeviceGetName, handle) or "NVIDIA GPU"
    device = Device("gpu", "nvidia", name, gigabytes(memory), f"{major}.{minor}" if major else None, shares_memory)
    return Gpu(device, attempt(nvml.nvmlDeviceGetUUID, handle) or "")


def nvidia_devices(found: tuple[Device, ...], *, system_order: bool) -> tuple[Device, ...]:
    """The system's devices, with what NVIDIA's driver says of its own if there is one."""
    gpus = attempt(visible_gpus)
    return found if gpus is None else with_driver_facts(found, gpus, system_order=system_order)
