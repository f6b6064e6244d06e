"""Those of ONNX Runtime's first optimisations that change which operators a provider is shown."""

from collections import Counter
from functools import cache
from itertools import chain

import attrs

from autoep.analysis.placement.steps import FoldedNode, Operand, Step
from autoep.graph.operators import named

_PADDABLE = named("Conv MaxPool AveragePool")
_FIRSTS, _SECONDS = named("Conv MatMul Pad"), _PADDABLE | named("BatchNormalization Add Mul")


def simplified(steps: list[Step], results: tuple[str, ...]) -> list[Step]:
    """The steps without those that nothing reads, and with pairs fused."""
    live = _live(steps, results)
    readers = cache(lambda: Counter(chain(results, chain.from_iterable(step.inputs for step in live))))
    fuse = cache(_fused)
    kept: list[Step | None] = []
    place: dict[str, int] = {}  # of the steps that can be the first of a pair
    for step in live:
        if step.node.op in _SECONDS and not place.keys().isdisjoint(step.inputs):
            for slot, source in enumerate(step.inputs[:2]):
                first = kept[place[source]] if source in place else None
                if first and (fused := fuse(first.node, step.node, slot)) and readers()[source] == 1:
                    kept[place.pop(source)] = None
                    step = Step(fused, _fused_inputs(first, step, slot), step.outputs)
                    break
        if step.node.op in _FIRSTS and len(step.outputs) == 1:
            place[step.outputs[0]] = len(kept)
        kept.append(step)
    return list(filter(None, kept))


def _live(steps: list[Step], results: tuple[str, ...]) -> list[Step]:
    wanted, live = set(results), []
    for step in reversed(steps):
        wanted.discard("")
        if not wanted.isdisjoint(step.outputs):
            wanted.difference_update(step.outputs)
            wanted.update(step.inputs)
            live.append(step)
    return live[::-1]


def _fused(first: FoldedNode, second: FoldedNode, slot: int) -> FoldedNode | None:
    """One node for two, where the second reads the first at this slot and nothing else reads it."""
    if first.op == "Pad":
        joins = second.op in _PADDABLE and slot == 0 and _pads_with_zeros(first)
        return attrs.evolve(second, inputs=(first.input(0), *second.inputs[1:])) if joins else None
    others = (*second.inputs[:slot], *second.inputs[slot + 1 :])
    if not others or not all(operand.constant for operand in (*first.inputs[1:], *others)):
        return None
    if first.op == "Conv":
        joins = second.op == "BatchNormalization" or (
            second.op in ("Add", "Mul") and _is_per_channel(others[0], first.outputs[0])
        )
        return attrs.evolve(first, outputs=second.outputs) if joins else None
    if second.op == "Add" and _becomes_gemm(first, others[0]):
        return attrs.evolve(first, op="Gemm", inputs=(*first.inputs, others[0]), outputs=second.outputs)
    return None


def _fused_inputs(first: Step, second: Step, slot: int) -> tuple[str, ...]:
    if first.node.op == "Pad":
        return first.input(0), *second.inputs[1:]
    return (*first.inputs, second.inputs[1 - slot]) if first.node.op == "MatMul" else first.inputs


def _pads_with_zeros(pad: FoldedNode) -> bool:
    amounts = pad.input(1).values or pad.attributes.get("pads")
    if not isinstance(amounts, tuple) or pad.attributes.get("mode", "constant") != "constant":
        return False
    half, fill = len(amounts) // 2, pad.input(2)
    return fill.constant and not fill.nonzero and not any((*amounts[:2], *amounts[half : half + 2]))


def _is_per_channel(constant: Operand, result: Operand) -> bool:
    shape, spatial = constant.shape, len(result.shape or ()) - 2
    return shape is not None and spatial > 0 and all(size == 1 for size in shape[-spatial:])


def _becomes_gemm(product: FoldedNode, bias: Operand) -> bool:
    """Whether ORT fuses a MatMul and its bias.

    Above rank 2 ORT flattens the batch around the Gemm, for which it needs the sizes.
    """
    left, right = product.input(0), product.input(1)
    flat = len(left.shape or ()) == 2 or (left.static and len(bias.shape or ()) == 1)
    return flat and len(right.shape or ()) == 2 and "float" in left.type
