"""How much of the machine is free just now."""

import os
import time
from typing import NamedTuple

import psutil

from autoep.facts.host import Host


class CpuReading(NamedTuple):
    at: float
    busy_s: float  # of all the cores that this process may use, since the machine started
    own_s: float  # of this process
    cores: int


def read_cpu() -> CpuReading:
    times = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    usable = [core for index, core in enumerate(times) if index in allowed] or times
    busy = sum(core.user + core.system + getattr(core, "nice", 0) for core in usable)
    return CpuReading(time.monotonic(), busy, time.process_time(), len(usable))


def busy_share(before: CpuReading, after: CpuReading, *, apart_from_s: float) -> float:
    """The share of the cores that was taken between two readings, apart from some CPU time of a child."""
    # Some sandboxes report no time for the machine, and then at least this process's own counts.
    others = max(after.busy_s - before.busy_s - apart_from_s, after.own_s - before.own_s)
    return others / max((after.at - before.at) * after.cores, 1e-3)


def free_memory(host: Host) -> float:
    """The bytes that this process could still take. The host's memory is a container's limit, where there is one."""
    available = float(psutil.virtual_memory().available)
    return min(available, host.memory_gb * 1e9 - psutil.Process().memory_info().rss) if host.memory_gb else available
