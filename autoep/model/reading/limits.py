"""The limits on a model, all far above real use, and the ways that reading one fails."""

MAX_NODES = 1_000_000  # with subgraphs, and with local functions expanded
MAX_NESTING = 64  # subgraphs and function calls, one inside another
MAX_RANK = 64


class Damaged(Exception):
    """The bytes break the rules of their format."""


class CutOff(Damaged):
    """The data ends before its own header says it should."""


class OverLimit(Exception):
    """The model is beyond a stated limit."""


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise OverLimit(f"it has more nodes than the limit of {MAX_NODES:,}")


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
