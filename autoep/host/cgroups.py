"""The CPU and memory limits of a Linux container, under cgroup v1, v2 or a mixture."""

from collections.abc import Iterator

from autoep.host.machine import number, read


def limits(root: str = "") -> tuple[int | None, int | None]:
    """The container's limits, in whole cores and bytes. A group is held to the least of its own and its parents'."""
    groups, mounts = read(f"{root}/proc/self/cgroup"), read(f"{root}/proc/self/mountinfo")
    cores = [_cores(root + folder, v2) for folder, v2 in _folders("cpu", groups, mounts)]
    memory = [
        number(read(f"{root}{folder}/{'memory.max' if v2 else 'memory.limit_in_bytes'}"))
        for folder, v2 in _folders("memory", groups, mounts)
    ]
    return min(filter(None, cores), default=None), min(filter(None, memory), default=None)


def _cores(folder: str, v2: bool) -> int | None:
    if v2:
        quota, _, period = read(f"{folder}/cpu.max").partition(" ")
    else:
        quota, period = read(f"{folder}/cpu.cfs_quota_us"), read(f"{folder}/cpu.cfs_period_us")
    allowed, every = number(quota), number(period)
    return max(1, allowed // every) if allowed and every else None  # a thread too many gets all of them throttled


def _folders(controller: str, groups: str, mounts: str) -> Iterator[tuple[str, bool]]:
    """The folder of this process's group and of each parent in sight, and whether it is of v2."""
    paths: dict[str, str] = {}
    for line in groups.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        paths |= dict.fromkeys(controllers.split(","), path)
    v2 = controller not in paths
    path = paths.get("" if v2 else controller, "/")
    for line in mounts.splitlines():
        mount, found, options = line.partition(" - cgroup2 " if v2 else " - cgroup ")
        if not found or not (v2 or controller in options.split()[-1].split(",")):
            continue
        top, folder = mount.split()[3:5]
        yield folder, v2
        # A container has its own group mounted as the top, while its path may still be the host's.
        above = top.rstrip("/") + "/"
        if path.startswith(above) and "/.." not in path:
            for name in filter(None, path.removeprefix(above).split("/")):
                folder = f"{folder}/{name}"
                yield folder, v2
