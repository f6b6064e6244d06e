"""The GPUs of a Windows machine, in the order that the system numbers them."""

import ctypes
import re
import struct
from collections.abc import Iterator
from itertools import count
from typing import Any

from autoep.facts.host import Device
from autoep.host import pci
from autoep.host.machine import gigabytes

_FACTORY_1 = struct.pack("<IHH", 0x770AAE78, 0xF26F, 0x4DBA) + bytes.fromhex("a829253c83d1b387")
_RELEASE, _GET_DESC_1, _ENUM_ADAPTERS_1 = 2, 10, 12  # places in the COM method tables
_DESCRIPTION = struct.Struct("<256sI12xQ24xI4x")  # DXGI_ADAPTER_DESC1: name, vendor, own memory, flags
_SOFTWARE, _MICROSOFT = 2, 0x1414
_AMD_APU_NAMES = r"Graphics$|\b\d{3}M\b|\b8\d{3}S\b"


def gpus(library: Any) -> tuple[Device, ...]:
    return tuple(gpu for description in _descriptions(library) if (gpu := _gpu(description)))


def _descriptions(library: Any) -> Iterator[bytes]:
    factory = ctypes.c_void_p()
    if library.CreateDXGIFactory1(_FACTORY_1, ctypes.byref(factory)) < 0:
        raise OSError("DXGI is not available.")
    try:
        for index in count():
            adapter, description = ctypes.c_void_p(), ctypes.create_string_buffer(_DESCRIPTION.size)
            if _call(factory, _ENUM_ADAPTERS_1, ctypes.c_uint(index), ctypes.pointer(adapter)) < 0:
                return
            failed = _call(adapter, _GET_DESC_1, ctypes.pointer(description)) < 0
            _call(adapter, _RELEASE)
            if not failed:
                yield description.raw
    finally:
        _call(factory, _RELEASE)


def _call(interface: ctypes.c_void_p, place: int, *arguments: Any) -> int:
    methods = ctypes.cast(interface, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, *map(type, arguments))
    return int(signature(methods[place])(interface, *arguments))


def _gpu(description: bytes) -> Device | None:
    label, vendor_id, memory, flags = _DESCRIPTION.unpack(description)
    if flags & _SOFTWARE or vendor_id == _MICROSOFT:
        return None
    # Leaving out an adapter of an unknown maker would shift the numbers of the rest.
    vendor = pci.GPU_VENDORS.get(vendor_id, "other")
    name = label.decode("utf-16-le", errors="replace").partition("\0")[0].strip()
    integrated = _is_integrated(vendor, name, memory)
    return Device("gpu", vendor, name, None if integrated else gigabytes(memory), integrated=integrated)


def _is_integrated(vendor: str, name: str, memory: int) -> bool | None:
    """An estimate, since DXGI does not say. An AMD APU may have any share of the memory set aside for it."""
    if vendor == "amd":
        return memory < 1e9 or re.search(_AMD_APU_NAMES, name) is not None
    return {"nvidia": False, "qualcomm": True, "intel": memory < 3e9}.get(vendor)
