"""What each system's probe finds out about the hardware."""

import os
import sys
from typing import NamedTuple

from autoep.facts.host import Arch, CpuFeature, Device, System

_SYSTEMS: dict[str, System] = {
    "linux": "linux",
    "darwin": "macos",
    "win32": "windows",
    "ios": "ios",
    "android": "android",
}


class Machine(NamedTuple):
    """The facts that do not change while a process runs. `None` means unknown."""

    arch: Arch = "other"
    os_version: str | None = None
    translated: bool | None = None
    cpu_vendor: str | None = None
    cpu_features: tuple[CpuFeature, ...] | None = None
    cores: int | None = None
    physical_cores: int | None = None
    core_quota: int | None = None
    memory_gb: float | None = None
    devices: tuple[Device, ...] | None = None
    cpu_name: str | None = None


def this_system() -> System:
    return _SYSTEMS.get(sys.platform, "other")


def gigabytes(size: int | None) -> float | None:
    return round(size / 1e9, 2) or None if size and size > 0 else None


def cpu_vendor(label: str) -> str | None:
    """The maker, from the processor's own label, such as `GenuineIntel`."""
    label = label.strip().lower()
    return next((name for name in ("intel", "amd", "apple", "qualcomm") if name in label), label or None)


def read(path: str, until: bytes | None = None) -> str:
    """A file of /proc or /sys, or "" if it cannot be read. Unbuffered, since a server has hundreds to read."""
    data = b""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while not (until and until in data) and (more := os.read(descriptor, 4096)):
                data += more
        finally:
            os.close(descriptor)
    except OSError:
        return ""
    return (data.partition(until)[0] if until else data).decode(errors="replace").strip()


def entries(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def number(text: str) -> int | None:
    """A count above zero; None for `max`, `-1` and anything else."""
    return int(text) or None if text.isdecimal() and len(text) <= 20 else None
