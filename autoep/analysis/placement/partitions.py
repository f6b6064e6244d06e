"""Offers each step to a provider, and groups those that it takes as ONNX Runtime's partitioner does."""

from collections import defaultdict
from typing import NamedTuple

from autoep.analysis.placement.steps import FoldedNode, nested
from autoep.analysis.placement.support import Support
from autoep.facts.fit import Placed
from autoep.graph import operators as ops


class Partitioning(NamedTuple):
    placed: list[Placed]
    partitions: int
    whole: bool  # nothing in it is refused


def lay_out(steps: list[FoldedNode], support: Support) -> Partitioning:
    by_kernel = support.list.runs == "kernels"
    inner = {index: [lay_out(body, support) for body in step.bodies] for index, step in enumerate(steps) if step.bodies}
    refusals = _refusals(steps, support, inner)
    if support.list.qdq_groups:
        _join_quantizers(steps, refusals)
    if support.list.most_refused is not None and sum(map(bool, refusals)) > support.list.most_refused:
        given_up = f"it takes nothing once it refuses more than {support.list.most_refused} nodes"
        refusals = [why or given_up for why in refusals]
    partitions = 0
    for group in _groups(steps, refusals, by_kernel):
        if len(group) == 1 and steps[group[0]].op in support.list.never_alone:
            refusals[group[0]] = "not worth a partition of its own"
        else:
            partitions += 1

    placed = []
    for index, (step, why) in enumerate(zip(steps, refusals, strict=True)):
        placed.append(_placed(step, why))
        for body, layout in zip(step.bodies, inner.get(index, ()), strict=True):
            if why and not support.enters_subgraphs:
                placed += (_placed(inner_step, "it does not enter subgraphs") for inner_step in nested(body))
            else:  # a body's first partition continues that of a node which is taken
                placed += layout.placed
                partitions += layout.partitions if why else max(layout.partitions - 1, 0)
    return Partitioning(placed, partitions, not any(refusals))


def _placed(step: FoldedNode, why: str) -> Placed:
    return Placed(step.op, step.outputs[0].name, step.work, "shape" if step.sizes else "cpu" if why else "target", why)


def _refusals(steps: list[FoldedNode], support: Support, inner: dict[int, list[Partitioning]]) -> list[str]:
    refusals, taken = [], dict[str, str]()
    for index, step in enumerate(steps):
        why = support.refusal(step, taken)
        if not why and support.list.runs == "partitions" and not all(body.whole for body in inner.get(index, ())):
            why = "it cannot take all of the subgraph"
        if not why:
            taken[step.outputs[0].name] = step.op
        refusals.append(why)
    return refusals


def _join_quantizers(steps: list[FoldedNode], refusals: list[str]) -> None:
    """A node with DequantizeLinear before it and QuantizeLinear after it is taken or left together with them."""
    maker = {step.outputs[0].name: index for index, step in enumerate(steps)}
    quantizers, fates = defaultdict[int, list[int]](list), defaultdict[int, list[str]](list)
    for index, step in enumerate(steps):
        if step.op in ops.QUANTIZE and step.input(0).name in maker:
            quantizers[maker[step.input(0).name]].append(index)
    for centre, after in quantizers.items():
        sources = [maker[name] for name in steps[centre].reads() if name in maker]
        if before := [source for source in sources if steps[source].op in ops.DEQUANTIZE]:
            for member in (*before, *after):
                fates[member].append(refusals[centre] and "the node that it quantises is refused")
    for member, verdicts in fates.items():  # ORT copies a shared DequantizeLinear for each of its readers
        refusals[member] = min(verdicts)


def _groups(steps: list[FoldedNode], refusals: list[str], by_kernel: bool) -> list[list[int]]:
    """The steps of each partition.

    ORT fills a group until only refused nodes that read from it are ready, and then starts the next.

    So a node's round is the most times that any path to it leaves the provider, and each round makes one group.
    """
    made: dict[str, tuple[int, bool]] = {}  # the round of each tensor, and whether the provider makes it
    rounds = defaultdict[int, list[int]](list)
    for index, (step, why) in enumerate(zip(steps, refusals, strict=True)):
        if by_kernel and step.sizes:  # sizes are at hand on the CPU, so nothing is copied back for them
            continue
        sources = (made[name] for name in step.reads() if name in made)
        number = max((before + 1 if inside and why else before for before, inside in sources), default=0)
        made.update((output.name, (number, not why)) for output in step.outputs)
        if not why:
            rounds[number].append(index)
    return list(rounds.values())
