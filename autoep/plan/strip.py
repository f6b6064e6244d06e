"""A graph's predicted placement, reduced to what a picture of fixed size can show."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from autoep.facts.fit import Placed

HEIGHT = 8
_MOST_SLICES = 400


class Run(NamedTuple):
    """Neighbouring nodes that are refused in about the same share."""

    start: int
    length: int
    refused: int  # from 0 to HEIGHT, and 0 only if none is


class Cut(NamedTuple):
    op: str
    why: str
    nodes: int
    work_share: float


def runs(nodes: Sequence[Placed]) -> list[Run]:
    """Exact for a small graph. A larger one is cut into equal slices first."""
    count = min(len(nodes), _MOST_SLICES)
    slices = list(pairwise(len(nodes) * at // count for at in range(count + 1))) if nodes else []

    def refused(span: tuple[int, int]) -> int:
        return math.ceil(HEIGHT * sum(node.place == "cpu" for node in nodes[slice(*span)]) / (span[1] - span[0]))

    merged = ((level, list(spans)) for level, spans in groupby(slices, refused))
    return [Run(spans[0][0], spans[-1][1] - spans[0][0], level) for level, spans in merged]


def cuts(nodes: Sequence[Placed]) -> list[Cut]:
    """Commonest first."""
    counts, work = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for node in nodes:
        if node.place == "cpu":
            counts[node.op, node.why] += 1
            work[node.op, node.why] += node.work
    total = sum(node.work for node in nodes) or 1
    return [Cut(*cause, count, work[cause] / total) for cause, count in counts.most_common()]
