"""How well a graph fits a provider: the question, and the predicted answer."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Limit = Mapping[str, Any]


class OperatorList(NamedTuple):
    """One file of rules/operators. docs/placement.md explains the fields."""

    source: str
    runs: Literal["kernels", "partitions"]
    subgraphs: Literal["always", "asked", "never"]
    operators: Mapping[str, tuple[Limit, ...]]
    every: tuple[Limit, ...]
    qdq_groups: bool
    lenient: bool
    never_alone: frozenset[str]

    def __hash__(self) -> int:
        return hash(self.source)  # quicker than hashing every limit


class FitQuery(NamedTuple):
    """All that a prediction depends on, but for the graph."""

    operators: OperatorList
    ort_version: str | None = None  # None stands for the newest
    plugin: bool = False
    pins: tuple[tuple[str, int], ...] = ()  # the axes that the session options will fix
    all_pinned: bool = False  # as if the file had a size for every axis
    static_only: bool = False  # the provider is told to refuse nodes with dynamic axes
    subgraphs: bool = False  # it is told to enter subgraphs, which it otherwise would not


class Fit(NamedTuple):
    """A provider's predicted share of a graph. Nodes are counted after folding, and without shape arithmetic."""

    work_share: float  # of the model's work, from 0 to 1
    partitions: int
    nodes: int
    taken: int
    cuts: Mapping[str, int]  # the operators that it leaves to the CPU, commonest first


class Placed(NamedTuple):
    """One node of the folded graph."""

    op: str
    output: str
    work: int
    place: Literal["target", "cpu", "shape"]  # shape arithmetic is no work, wherever it runs
    why: str = ""  # for a node that the target refuses
