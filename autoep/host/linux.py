"""A Linux or Android machine, from /proc and /sys under a root folder."""

import os
import sys

from autoep.facts.host import ARCH_SPELLINGS, CpuFeature
from autoep.facts.versions import leading_version
from autoep.host import cgroups, sysfs
from autoep.host.failures import attempt
from autoep.host.machine import Machine, cpu_vendor, gigabytes, number, read

_FLAGS: dict[CpuFeature, set[str]] = {
    "avx2": {"avx2"},
    "avx512": {"avx512f"},
    "vnni": {"avx512_vnni", "avx_vnni"},
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "fp16": {"avx512_fp16", "asimdhp"},
    "amx": {"amx_tile"},
    "dotprod": {"asimddp"},
    "i8mm": {"i8mm"},
    "sve": {"sve"},
}
_ARM_IMPLEMENTERS = {"0x41": "arm", "0x4e": "nvidia", "0x51": "qualcomm", "0x61": "apple", "0xc0": "ampere"}


if sys.platform != "win32":

    def this_machine() -> Machine:
        return machine(os.uname().machine, os.uname().release)


def allowed_cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


def machine(processor: str, release: str, root: str = "") -> Machine:
    arch = ARCH_SPELLINGS.get(processor.lower(), "other")
    # The kernel writes one block for each core as it is read, which is slow on a server.
    cpu = _fields(read(f"{root}/proc/cpuinfo", until=b"\n\n"))
    emulated_x86 = arch == "x86_64" and "CPU implementer" in cpu  # QEMU may show the real processor
    flags = set() if emulated_x86 else set((cpu.get("flags") or cpu.get("Features", "")).split())
    online = attempt(_cpu_list, read(f"{root}/sys/devices/system/cpu/online")) or []
    quota, memory_limit = attempt(cgroups.limits, root) or (None, None)
    kilobytes = number(_fields(read(f"{root}/proc/meminfo", until=b"\n")).get("MemTotal", "").removesuffix(" kB"))
    return Machine(
        arch=arch,
        os_version=leading_version(release),
        translated=emulated_x86 or cpu.get("vendor_id") == "VirtualApple" if cpu else None,
        cpu_vendor=cpu_vendor(cpu.get("vendor_id", "")) or _ARM_IMPLEMENTERS.get(cpu.get("CPU implementer", "")),
        cpu_name=cpu.get("model name") or None,
        cpu_features=tuple(feature for feature, names in _FLAGS.items() if names & flags) if flags else None,
        cores=len(online) or None,
        physical_cores=attempt(_physical_cores, f"{root}/sys/devices/system/cpu", online) or None,
        core_quota=quota,
        memory_gb=gigabytes(min(kilobytes * 1024, memory_limit or kilobytes * 1024)) if kilobytes else None,
        devices=attempt(sysfs.devices, root),
    )


def _fields(text: str) -> dict[str, str]:
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}


def _cpu_list(text: str) -> list[int]:
    """Read a list of CPUs: `0-2,8` is 0, 1, 2 and 8."""
    spans = [span.split("-") for span in text.split(",")]
    return [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]


def _physical_cores(folder: str, online: list[int]) -> int:
    if read(f"{folder}/smt/active") == "0":
        return len(online)
    counted: set[int] = set()
    cores = 0
    for cpu in online:
        if cpu not in counted:
            counted.update(_cpu_list(read(f"{folder}/cpu{cpu}/topology/thread_siblings_list")))
            cores += 1
    return cores
