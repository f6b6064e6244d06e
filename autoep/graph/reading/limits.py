"""The limits on a model, all far above real use, and the ways that reading one fails."""

# These three count subgraphs too, and local functions once for each call.
MAX_NODES = 1_000_000
MAX_TENSORS = 3_000_000  # the outputs of nodes, initializers, and declarations of a type
MAX_LINKS = 10_000_000  # the inputs and attributes of nodes
MAX_NESTING = 64  # subgraphs and function calls, one inside another
MAX_RANK = 64


class Damaged(Exception):
    """The bytes break the rules of their format."""


class CutOff(Damaged):
    """The data ends before its own header says it should."""


class OverLimit(Exception):
    """The model is beyond a stated limit."""


class Tally:
    """Counts what takes memory in a graph, and raises `OverLimit` as soon as there is too much."""

    def __init__(self) -> None:
        self.nodes = self.tensors = self.links = 0

    def add(self, nodes: int = 0, tensors: int = 0, links: int = 0) -> None:
        self.nodes += nodes
        self.tensors += tensors
        self.links += links
        if self.nodes > MAX_NODES:
            raise OverLimit(f"it has more nodes than the limit of {MAX_NODES:,}")
        if self.tensors > MAX_TENSORS:
            raise OverLimit(f"it has more tensors than the limit of {MAX_TENSORS:,}")
        if self.links > MAX_LINKS:
            raise OverLimit(f"its nodes have more inputs and attributes than the limit of {MAX_LINKS:,}")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise OverLimit(f"its subgraphs, functions or types nest deeper than the limit of {MAX_NESTING}")


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise OverLimit(f"a tensor in it has more axes than the limit of {MAX_RANK}")


def tensor_dims(dims: list[int]) -> tuple[int, ...]:
    check_rank(len(dims))
    count = 1
    for size in dims:
        count *= size or 1
        if size < 0 or count >= 2**62:
            raise Damaged("a tensor has an impossible size")
    return tuple(dims)
