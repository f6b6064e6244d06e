"""Offers each step to a provider, and groups those that it takes as ONNX Runtime's partitioner does."""

from collections import defaultdict
from functools import cache
from itertools import repeat
from typing import NamedTuple

from autoep.analysis.placement.steps import FoldedNode, Step
from autoep.analysis.placement.support import Support
from autoep.graph import operators as ops


class Partitioning(NamedTuple):
    steps: list[Step]  # those of the bodies too, each after the step that holds it
    refusals: list[str]  # for each of them: why it is left, or nothing
    partitions: int
    whole: bool  # nothing in it is refused


def lay_out(steps: list[Step], support: Support) -> Partitioning:
    verdicts = {node: support.refusal(node) for node in {step.node for step in steps}}
    inner = {}
    if any(node.has_bodies for node in verdicts):
        inner = {index: [lay_out(body, support) for body in step.bodies] for index, step in enumerate(steps)}
    refusals = _refusals(steps, support, verdicts, inner)
    if support.list.qdq_groups and any(node.op in ops.QUANTIZE for node in verdicts):
        _join_quantizers(steps, refusals)
    if support.list.most_refused is not None and sum(map(bool, refusals)) > support.list.most_refused:
        given_up = f"it takes nothing once it refuses more than {support.list.most_refused} nodes"
        refusals = [why or given_up for why in refusals]
    partitions = 0
    for group in _groups(steps, refusals, support.list.runs == "kernels"):
        if len(group) == 1 and steps[group[0]].node.op in support.list.never_alone:
            refusals[group[0]] = "not worth a partition of its own"
        else:
            partitions += 1
    own = Partitioning(steps, refusals, partitions, not any(refusals))
    return _with_bodies(own, inner, support) if inner else own


def _with_bodies(own: Partitioning, inner: dict[int, list[Partitioning]], support: Support) -> Partitioning:
    steps, refusals, partitions = [], [], own.partitions
    for index, (step, why) in enumerate(zip(own.steps, own.refusals, strict=True)):
        steps.append(step)
        refusals.append(why)
        for layout in inner[index]:
            steps += layout.steps
            if why and not support.enters_subgraphs:
                refusals += ["it does not enter subgraphs"] * len(layout.steps)
            else:  # a body's first partition continues that of a node which is taken
                refusals += layout.refusals
                partitions += layout.partitions if why else max(layout.partitions - 1, 0)
    return Partitioning(steps, refusals, partitions, own.whole)


def _refusals(
    steps: list[Step], support: Support, verdicts: dict[FoldedNode, str], inner: dict[int, list[Partitioning]]
) -> list[str]:
    """`verdicts` are those of the nodes by themselves. A few also depend on their bodies, or on the node before."""
    refusals = [verdicts[step.node] for step in steps]
    if support.list.runs == "partitions":
        for index, bodies in inner.items():
            if not refusals[index] and not all(body.whole for body in bodies):
                refusals[index] = "it cannot take all of the subgraph"
    if looking_back := {node for node, why in verdicts.items() if why and support.looks_back(node.op)}:
        taken, refusal = dict[str, str](), cache(support.refusal)
        for index, (node, inputs, outputs, _) in enumerate(steps):
            if node in looking_back and inputs and inputs[0] in taken:
                refusals[index] = refusal(node, taken[inputs[0]])
            if not refusals[index]:
                taken[outputs[0]] = node.op
    return refusals


def _join_quantizers(steps: list[Step], refusals: list[str]) -> None:
    """A node with DequantizeLinear before it and QuantizeLinear after it is taken or left together with them."""
    maker = {step.outputs[0]: index for index, step in enumerate(steps)}
    quantizers, fates = defaultdict[int, list[int]](list), defaultdict[int, list[str]](list)
    for index, step in enumerate(steps):
        if step.node.op in ops.QUANTIZE and step.input(0) in maker:
            quantizers[maker[step.input(0)]].append(index)
    for centre, after in quantizers.items():
        sources = [maker[name] for name in steps[centre].computed_inputs() if name in maker]
        if before := [source for source in sources if steps[source].node.op in ops.DEQUANTIZE]:
            for member in (*before, *after):
                fates[member].append(refusals[centre] and "the node that it quantises is refused")
    for member, verdicts in fates.items():  # ORT copies a shared DequantizeLinear for each of its readers
        refusals[member] = min(verdicts)


def _groups(steps: list[Step], refusals: list[str], by_kernel: bool) -> list[list[int]]:
    """The steps of each partition.

    ORT fills a group until only refused nodes that read from it are ready, and then starts the next.

    So a node's round is the most times that any path to it leaves the provider, and each round makes one group.
    """
    # Sizes are at hand on the CPU, so a provider that runs kernel by kernel copies nothing back for them.
    members = [index for index, step in enumerate(steps) if not (by_kernel and step.node.sizes)]
    if not any(map(refusals.__getitem__, members)):
        return [members] if members else []
    crossings: dict[str, int] = {}  # the most times that a path to the tensor enters or leaves; odd on the provider
    rounds = defaultdict[int, list[int]](list)
    for index in members:
        _, inputs, outputs, _ = steps[index]
        count = max(map(crossings.get, inputs, repeat(0))) if inputs else 0
        is_taken = not refusals[index]
        if count % 2 != is_taken:
            count += 1
        for name in outputs:
            if name:
                crossings[name] = count
        if is_taken:
            rounds[count].append(index)
    return list(rounds.values())
