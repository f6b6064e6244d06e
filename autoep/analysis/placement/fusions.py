"""Those of ONNX Runtime's first optimisations that change which operators a provider is shown."""

from collections import Counter

from autoep.analysis.placement.steps import FoldedNode, Operand
from autoep.graph.operators import named

_PADDABLE = named("Conv MaxPool AveragePool")


def simplified(steps: list[FoldedNode], results: list[str]) -> list[FoldedNode]:
    """The steps without those that nothing reads, and with pairs fused."""
    readers, live = Counter(results), []
    for step in reversed(steps):
        if any(operand.name in readers for operand in step.outputs):
            readers.update(step.reads())
            live.append(step)

    kept: list[FoldedNode | None] = []
    place: dict[str, int] = {}
    for step in reversed(live):
        for source in step.inputs[:2]:
            before = kept[place[source.name]] if source.name in place and readers[source.name] == 1 else None
            if before and (fused := _fused(before, step)):
                kept[place[source.name]], step = None, fused
                break
        if len(step.outputs) == 1:
            place[step.outputs[0].name] = len(kept)
        kept.append(step)
    return [step for step in kept if step]


def _fused(first: FoldedNode, second: FoldedNode) -> FoldedNode | None:
    """One step for two, where only the second reads the first."""
    if first.op not in ("Conv", "MatMul", "Pad"):
        return None
    result = first.outputs[0]
    others = [operand for operand in second.inputs if operand.name != result.name]
    if first.op == "Pad":
        joins = second.op in _PADDABLE and second.input(0).name == result.name and _pads_with_zeros(first)
        return second._replace(inputs=(first.input(0), *second.inputs[1:])) if joins else None
    if not others or not all(operand.constant for operand in (*first.inputs[1:], *others)):
        return None
    if first.op == "Conv":
        joins = second.op == "BatchNormalization" or (
            second.op in ("Add", "Mul") and _is_per_channel(others[0], result)
        )
        return first._replace(outputs=second.outputs) if joins else None
    if second.op == "Add" and _becomes_gemm(first, others[0]):
        return FoldedNode(first.node._replace(op="Gemm"), (*first.inputs, others[0]), second.outputs, first.work)
    return None


def _pads_with_zeros(pad: FoldedNode) -> bool:
    amounts = pad.input(1).values or pad.node.attributes.get("pads")
    if not isinstance(amounts, tuple) or pad.node.attributes.get("mode", "constant") != "constant":
        return False
    half, fill = len(amounts) // 2, pad.input(2)
    return fill.constant and not any((*(fill.values or ()), *amounts[:2], *amounts[half : half + 2]))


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
