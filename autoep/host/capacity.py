"""Cores and memory off Linux, from psutil. On Linux, /proc and /sys also give a container's limits."""

from typing import NamedTuple

from autoep._support.forking import no_fork
from autoep.host.machine import gigabytes


class Capacity(NamedTuple):
    cores: int | None = None
    physical_cores: int | None = None
    memory_gb: float | None = None


def capacity() -> Capacity:
    with no_fork:
        import psutil

    return Capacity(psutil.cpu_count(), psutil.cpu_count(logical=False), gigabytes(psutil.virtual_memory().total))


def cores_in_mask() -> int | None:
    """The cores in this process's mask, if it narrows them.

    On Windows a mask covers only 64, even on a larger machine.
    """
    with no_fork:
        import psutil

    allowed = len(psutil.Process().cpu_affinity())
    return allowed if allowed < min(psutil.cpu_count() or 0, 64) else None
