"""NVIDIA GPUs, as the driver lists them and as CUDA numbers them."""

import os
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import attrs

from autoep.facts.host import Device
from autoep.facts.versions import version_key
from autoep.host.libraries import loads
from autoep.host.machine import gigabytes

_WINDOWS = sys.platform == "win32"
_TEXT_BYTES = 96
_NOT_SUPPORTED = 3


class Gpu(NamedTuple):
    device: Device
    uuid: str = ""  # identifies the machine, so it stays out of the device


def visible_gpus() -> tuple[Device, ...] | None:
    """The GPUs that CUDA would see, in its order; None without a driver."""
    installed = installed_gpus()
    return None if installed is None else in_cuda_order(installed, os.environ)


def obstacle(visible: tuple[Device, ...] | None) -> tuple[str, str] | None:
    """A cause and its fix. A Jetson may have a driver without the library that lists GPUs."""
    if visible is None and not loads("nvcuda.dll" if _WINDOWS else "libcuda.so.1"):
        return "No NVIDIA driver was found.", "Install it; in Docker, pass --gpus all."
    if visible == ():
        return "No NVIDIA GPU is visible.", "Check nvidia-smi and CUDA_VISIBLE_DEVICES."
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


def with_driver_facts(found: tuple[Device, ...], nvidia: tuple[Device, ...], directml: bool) -> tuple[Device, ...]:
    """NVIDIA's driver knows its GPUs better than the system does, and CUDA numbers them its own way."""
    if directml:  # which counts adapters as the system does, whatever CUDA sees
        capabilities = {gpu.name: gpu.compute_capability for gpu in nvidia}
        return tuple(attrs.evolve(each, compute_capability=capabilities.get(each.name)) for each in found)
    if any(each.vendor == "nvidia" and each.integrated for each in found):
        nvidia = tuple(attrs.evolve(gpu, integrated=True) for gpu in nvidia)
    rest = iter(nvidia)
    in_place = [next(rest, None) if each.vendor == "nvidia" else each for each in found]
    return (*filter(None, in_place), *rest)


def _names(entry: str, index: int, gpu: Gpu) -> bool:
    return entry == str(index) or (entry.startswith("GPU-") and gpu.uuid.startswith(entry))


def _speed(gpu: Gpu) -> tuple[tuple[int, ...], int]:
    """CUDA does not publish its measure. Whole gigabytes, so that a little reserved memory does not part twins."""
    return version_key(gpu.device.compute_capability or "0")[:1], round(gpu.device.memory_gb or 0)


@cache
def installed_gpus() -> tuple[Gpu, ...] | None:
    """Asks the management library, since starting CUDA itself would break a later fork."""
    import ctypes

    try:
        nvml = ctypes.CDLL("nvml.dll" if _WINDOWS else "libnvidia-ml.so.1")
        if nvml.nvmlInit_v2():
            return None
    except (OSError, AttributeError):
        return None
    count = ctypes.c_uint()
    found = []
    try:
        if nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
            return None
        for index in range(count.value):  # a call that fails leaves its zeros, which read as unknown
            handle, memory, major, minor = ctypes.c_void_p(), (ctypes.c_uint64 * 3)(), ctypes.c_int(), ctypes.c_int()
            name, uuid = ctypes.create_string_buffer(_TEXT_BYTES), ctypes.create_string_buffer(_TEXT_BYTES)
            if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
                continue
            nvml.nvmlDeviceGetName(handle, name, _TEXT_BYTES)
            nvml.nvmlDeviceGetUUID(handle, uuid, _TEXT_BYTES)
            nvml.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor))
            shares_memory = nvml.nvmlDeviceGetMemoryInfo(handle, memory) == _NOT_SUPPORTED
            label = name.value.decode(errors="replace") or "NVIDIA GPU"
            capability = f"{major.value}.{minor.value}" if major.value else None
            device = Device("gpu", "nvidia", label, gigabytes(memory[0]), capability, integrated=shares_memory)
            found.append(Gpu(device, uuid.value.decode(errors="replace")))
    finally:
        nvml.nvmlShutdown()
    return tuple(found)
