"""A Windows machine, from kernel32, the registry and the device manager."""

import ctypes
import re
import sys
from functools import cache
from typing import Any

from autoep.facts.host import Arch, CpuFeature, Device
from autoep.host import dxgi, pci
from autoep.host.capacity import Capacity, capacity, cores_in_mask
from autoep.host.failures import attempt
from autoep.host.machine import Machine, cpu_vendor

# The numbers are those of IsProcessorFeaturePresent, which has none for VNNI or AMX.
_FEATURES: dict[Arch, dict[CpuFeature, int]] = {
    "x86_64": {"avx2": 40, "avx512": 41},
    "arm64": {"bf16": 68, "fp16": 67, "dotprod": 43, "i8mm": 66, "sve": 46},
}
_THIS_PROCESS = ctypes.c_void_p(-1)
_ARM64_IMAGE = 0xAA64
_COMPUTE_ACCELERATORS = "{f01a9d53-3ff6-48d2-9f97-c8a7004be10c}"
_SYSTEM_DEVICES = "{4d36e97d-e325-11ce-bfc1-08002be10318}"
_PRESENT_IN_CLASS = 0x300


if sys.platform == "win32":
    import winreg

    def this_machine() -> Machine:
        """This machine, without `platform.uname`, which may start a process."""
        return machine(sys.version, "{}.{}.{}".format(*sys.getwindowsversion()))

    def _processor(value: str) -> str | None:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
            return str(winreg.QueryValueEx(key, value)[0]).strip()

else:

    def _processor(value: str) -> str | None:
        return None


def allowed_cores() -> int | None:
    return cores_in_mask()


def machine(python_build: str, version: str) -> Machine:
    """The machine. The interpreter's build gives the architecture, since the environment's may be inherited."""
    arch: Arch = "x86_64" if "(AMD64)" in python_build else "arm64" if "(ARM64)" in python_build else "other"
    gpus = attempt(lambda: dxgi.gpus(_library("dxgi")))
    size = attempt(capacity) or Capacity()
    return Machine(
        arch=arch,
        os_version=version,
        translated=attempt(lambda: _runs_on_arm() and arch != "arm64"),
        cpu_vendor=attempt(lambda: cpu_vendor(_processor("VendorIdentifier") or "")),
        cpu_name=attempt(_processor, "ProcessorNameString"),
        cpu_features=attempt(_features, arch),
        cores=size.cores,
        physical_cores=size.physical_cores,
        memory_gb=size.memory_gb,
        devices=None if gpus is None else (*gpus, *(attempt(_npus) or ())),
    )


@cache
def _library(name: str) -> Any:
    return ctypes.CDLL(f"{name}.dll")  # 64-bit Windows has one calling convention


def _runs_on_arm() -> bool:
    process, native = ctypes.c_ushort(), ctypes.c_ushort()
    _library("kernel32").IsWow64Process2(_THIS_PROCESS, ctypes.byref(process), ctypes.byref(native))
    return native.value == _ARM64_IMAGE


def _features(arch: Arch) -> tuple[CpuFeature, ...]:
    is_present = _library("kernel32").IsProcessorFeaturePresent
    return tuple(feature for feature, code in _FEATURES[arch].items() if is_present(code))


def _npus() -> list[Device]:
    """AMD's driver of 2024 puts its NPU among the system's devices, where only its exact ids tell it from the rest."""
    found = [npu for device_id in _device_ids(_COMPUTE_ACCELERATORS) if (npu := _npu(device_id))]
    return found or [npu for device_id in _device_ids(_SYSTEM_DEVICES) if (npu := _npu(device_id)) and npu.family]


def _device_ids(device_class: str) -> list[str]:
    ids = ctypes.create_unicode_buffer(65536)
    if _library("cfgmgr32").CM_Get_Device_ID_ListW(device_class, ids, len(ids), _PRESENT_IN_CLASS):
        return []
    return "".join(ids).upper().rstrip("\0").split("\0")


def _npu(device_id: str) -> Device | None:
    if match := re.match(r"PCI\\VEN_([0-9A-F]{4})&DEV_([0-9A-F]{4})", device_id):
        return pci.npu(int(match[1], 16), int(match[2], 16))
    return pci.QUALCOMM_NPU if device_id.startswith(("ACPI\\QCOM", "ACPI\\VEN_QCOM")) else None
