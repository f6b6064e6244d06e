"""A Windows machine, from kernel32, the registry and the device manager."""

import ctypes
import re
import struct
import sys
from functools import cache
from typing import Any

from autoep.facts.host import Arch, CpuFeature, Device
from autoep.host import dxgi, pci
from autoep.host.failures import attempt
from autoep.host.machine import Machine, cpu_vendor, gigabytes

# The numbers are those of IsProcessorFeaturePresent, which has none for VNNI or AMX.
_FEATURES: dict[Arch, dict[CpuFeature, int]] = {
    "x86_64": {"avx2": 40, "avx512": 41},
    "arm64": {"bf16": 68, "fp16": 67, "dotprod": 43, "i8mm": 66, "sve": 46},
}
_THIS_PROCESS = ctypes.c_void_p(-1)
_ARM64_IMAGE = 0xAA64
_COMPUTE_ACCELERATORS = "{f01a9d53-3ff6-48d2-9f97-c8a7004be10c}"
_PRESENT_IN_CLASS = 0x300


def machine(python_build: str, version: str) -> Machine:
    """The interpreter's build gives the architecture: the environment's may be inherited from another process."""
    arch: Arch = "x86_64" if "(AMD64)" in python_build else "arm64" if "(ARM64)" in python_build else "other"
    gpus = attempt(lambda: dxgi.gpus(_library("dxgi")))
    return Machine(
        arch=arch,
        os_version=version,
        translated=attempt(lambda: _runs_on_arm() and arch != "arm64"),
        cpu_vendor=attempt(lambda: cpu_vendor(_processor("VendorIdentifier") or "")),
        cpu_name=attempt(_processor, "ProcessorNameString"),
        cpu_features=attempt(_features, arch),
        physical_cores=attempt(_physical_cores),
        memory_gb=attempt(_memory_gb),
        devices=None if gpus is None else (*gpus, *(attempt(_npus) or ())),
    )


def allowed_cores() -> int | None:
    """None unless a mask narrows them: a mask covers only 64, and a process without one may use more."""
    own, system = ctypes.c_size_t(), ctypes.c_size_t()
    _library("kernel32").GetProcessAffinityMask(_THIS_PROCESS, ctypes.byref(own), ctypes.byref(system))
    return own.value.bit_count() if own.value not in (0, system.value) else None


@cache
def _library(name: str) -> Any:
    return ctypes.CDLL(f"{name}.dll")  # 64-bit Windows has one calling convention


def _runs_on_arm() -> bool:
    process, native = ctypes.c_ushort(), ctypes.c_ushort()
    _library("kernel32").IsWow64Process2(_THIS_PROCESS, ctypes.byref(process), ctypes.byref(native))
    return native.value == _ARM64_IMAGE


def _processor(value: str) -> str | None:
    if sys.platform != "win32":
        return None
    import winreg

    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
        return str(winreg.QueryValueEx(key, value)[0]).strip()


def _features(arch: Arch) -> tuple[CpuFeature, ...]:
    is_present = _library("kernel32").IsProcessorFeaturePresent
    return tuple(feature for feature, code in _FEATURES[arch].items() if is_present(code))


def _physical_cores() -> int | None:
    describe_cores, size = _library("kernel32").GetLogicalProcessorInformationEx, ctypes.c_uint32()
    describe_cores(0, None, ctypes.byref(size))
    records = ctypes.create_string_buffer(size.value)
    if not describe_cores(0, records, ctypes.byref(size)):
        return None
    cores = offset = 0
    while offset < size.value:  # one record for each core: its kind, its length, then details
        offset += struct.unpack_from("<II", records, offset)[1] or size.value
        cores += 1
    return cores or None


def _memory_gb() -> float | None:
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size, then the physical total
    return gigabytes(status[1]) if _library("kernel32").GlobalMemoryStatusEx(status) else None


def _npus() -> list[Device]:
    ids = ctypes.create_unicode_buffer(8192)
    if _library("cfgmgr32").CM_Get_Device_ID_ListW(_COMPUTE_ACCELERATORS, ids, len(ids), _PRESENT_IN_CLASS):
        return []
    return [npu for each in "".join(ids).upper().split("\0") if (npu := _npu(each))]


def _npu(device_id: str) -> Device | None:
    if match := re.match(r"PCI\\VEN_([0-9A-F]{4})&DEV_([0-9A-F]{4})", device_id):
        return pci.npu(int(match[1], 16), int(match[2], 16))
    return pci.QUALCOMM_NPU if device_id.startswith(("ACPI\\QCOM", "ACPI\\VEN_QCOM")) else None
