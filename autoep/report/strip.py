"""A graph's predicted placement, reduced to what a picture of fixed size can show."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from autoep.facts.fit import Fit, Placed
from autoep.facts.view import ModelView
from autoep.providers.targets import CPU, label_of
from autoep.selection.decision import Decision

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


class Strip(NamedTuple):
    """One target's picture."""

    label: str
    others: str  # the providers that get what it leaves
    fit: Fit
    length: int
    runs: list[Run]
    cuts: list[Cut]


def strips(model: ModelView, decision: Decision) -> list[Strip]:
    """One for each target that is in the running, the chosen ones first."""
    found = []
    for target in sorted(decision.fit_queries, key=lambda target: target not in decision.chosen.targets):
        query = decision.fit_queries[target]
        if fit := model.fit(query):
            nodes = [node for node in model.placed(query) or () if node.place != "shape"]
            tail = next((chain.targets[1:] for chain in decision.candidates if chain.head == target), (str(CPU),))
            found.append(
                Strip(label_of(target), " or ".join(map(label_of, tail)), fit, len(nodes), runs(nodes), cuts(nodes))
            )
    return found


def runs(nodes: Sequence[Placed]) -> list[Run]:
    """The nodes as runs. That is exact for a small graph; a larger one is cut into equal slices first."""
    count = min(len(nodes), _MOST_SLICES)
    slices = list(pairwise(len(nodes) * at // count for at in range(count + 1))) if nodes else []

    def refused(span: tuple[int, int]) -> int:
        return math.ceil(HEIGHT * sum(node.place == "cpu" for node in nodes[slice(*span)]) / (span[1] - span[0]))

    merged = ((level, list(spans)) for level, spans in groupby(slices, refused))
    return [Run(spans[0][0], spans[-1][1] - spans[0][0], level) for level, spans in merged]


def cuts(nodes: Sequence[Placed]) -> list[Cut]:
    """The operators that are left to the CPU, commonest first."""
    counts, work = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for node in nodes:
        if node.place == "cpu":
            counts[node.op, node.why] += 1
            work[node.op, node.why] += node.work
    total = sum(node.work for node in nodes) or 1
    return [Cut(*cause, count, work[cause] / total) for cause, count in counts.most_common()]
