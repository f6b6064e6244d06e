"""How many routes there is room for. Each is another copy of the weights."""

from autoep.facts.host import Host
from autoep.host.load import free_memory

MOST_LEARNED, MOST_DECLARED = 8, 32
_COPIES = 2  # of the file that a session holds, with packed weights and working memory
_MEMORY_SHARE = 0.25  # of what would be free with no route
_DEVICE_SHARE = 0.5


def room_for_routes(size_mb: float, held: int, host: Host) -> int:
    """The most routes in all, given that `held` are open."""
    size = max(size_mb, 1) * 1e6
    most = int(_MEMORY_SHARE * (free_memory(host) / (_COPIES * size) + held))
    own_memory = [device.memory_gb * 1e9 for device in host.devices if device.memory_gb and not device.integrated]
    if own_memory:  # which may hold the general session too
        most = min(most, int(_DEVICE_SHARE * max(own_memory) / size) - 1)
    return max(most, 0)
