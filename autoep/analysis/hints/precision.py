"""The arithmetic that a model's layers are stored in."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from autoep.analysis.hints.weights import weight_count
from autoep.facts.parts import Quantization
from autoep.facts.traits import Precision
from autoep.graph import operators as ops
from autoep.graph.flow import Flow
from autoep.graph.operators import named
from autoep.graph.types import Graph, Node, Tensor

_FLOATS: dict[str, Precision] = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "float64": "fp64"}
# The inputs that hold each integer operator's weight scale and weight zero point.
_SCALE_SLOTS = {
    **dict.fromkeys(ops.QLINEAR_LAYERS, (4, 5)),
    **dict.fromkeys(named("MatMulInteger ConvInteger"), (None, 3)),
    ops.MS + "DynamicQuantizeMatMul": (2, 3),
    ops.MS + "MatMulIntegerToFloat": (3, 5),
    ops.MS + "QAttention": (4, 7),
    ops.MS + "DynamicQuantizeLSTM": (8, 9),
}
# Quantisers leave some layers in float; this share of the weights is enough to shape how a provider copes.
_QUANTIZED_SHARE = 0.1


class _Grid(NamedTuple):
    """How one tensor is quantised."""

    type: str
    symmetric: bool | None
    per_channel: bool = False
    block_size: int = 0


class _Layer(NamedTuple):
    precision: Precision
    size: int
    weights: _Grid | None = None
    activations: _Grid | None = None


def find_precision(graph: Graph, flow: Flow) -> tuple[Precision | None, Quantization | None, str]:
    layers = _layers(flow)
    quantized = [layer for layer in layers if layer.weights or layer.activations]
    total = sum(layer.size for layer in layers)
    counted = quantized if quantized and sum(layer.size for layer in quantized) >= _QUANTIZED_SHARE * total else layers
    sizes = Counter[Precision]()
    for layer in counted:
        sizes[layer.precision] += layer.size
    if sizes:
        precision, size = sizes.most_common()[0]
        share = f"{size / total:.0%}" if total else "all"
        return precision, _summary(quantized), f"{share} of the weights in its layers are {precision}"
    for kind in _float_types(graph, flow):
        return _FLOATS[kind], None, f"it has no weighted layer, and its tensors are {kind}"
    return None, None, "it has no floating-point tensor"


def _layers(flow: Flow) -> list[_Layer]:
    """The layers that multiply straight by a stored float, which most do, are summed into one for each type."""
    layers, plain = [], dict[Precision, int]()
    for node in flow.nodes_of(ops.WEIGHTED):
        weight = flow.constants.get(node.input(1)) if node.op in ops.PLAIN_LAYERS else None
        if weight and (precision := _FLOATS.get(weight.type.name)):
            plain[precision] = plain.get(precision, 0) + weight.size
        elif layer := _layer(node, flow):
            layers.append(layer)
    return [*(_Layer(precision, size) for precision, size in plain.items()), *layers]


def _float_types(graph: Graph, flow: Flow) -> Iterator[str]:
    largest_first = sorted(flow.constants.values(), key=lambda tensor: -tensor.size)
    declared = (graph.type_of(name).name for name in (*graph.inputs, *graph.outputs))
    return (kind for kind in (*declared, *(tensor.type.name for tensor in largest_first)) if kind in _FLOATS)


def _layer(node: Node, flow: Flow) -> _Layer | None:
    size = weight_count(node, flow)
    if node.op in ops.PACKED_PRODUCTS:
        bits = node.integer("bits", 4)
        grid = _Grid(f"uint{bits}", not node.input(3), True, node.integer("block_size", 0))
        return _Layer("int4" if bits <= 4 else "int8-weights", size, grid)
    found = flow.weight_path(node.input(ops.weight_slot(node)))
    if found is None:
        return None
    stored, path = found
    if node.op in _SCALE_SLOTS:
        scale, zero_point = ("" if slot is None else node.input(slot) for slot in _SCALE_SLOTS[node.op])
        weights = _grid(stored.type.name, scale, zero_point, flow)
        if node.op in ops.QLINEAR_LAYERS:
            return _Layer("int8-static", size, weights, _grid("uint8", node.input(1), node.input(2), flow))
        return _Layer("int8-dynamic", size, weights, _Grid("uint8", False))
    if dequantize := next((step for step in path if step.op in ops.DEQUANTIZE), None):
        kind = "uint8" if stored.type.name in _FLOATS else stored.type.name
        weights = _grid(kind, dequantize.input(1), dequantize.input(2), flow)
        weights = weights._replace(block_size=dequantize.integer("block_size", 0))
        source = flow.producers.get(node.input(0))
        if source and source.op in ops.DEQUANTIZE:
            return _Layer("qdq", size, weights, _grid("uint8", source.input(1), source.input(2), flow))
        return _Layer("int4" if stored.type.bits <= 4 else "int8-weights", size, weights)
    used = flow.weight_of(node) or stored
    return _Layer(_FLOATS[used.type.name], size) if used.type.name in _FLOATS else None


def _grid(default_type: str, scale_name: str, zero_point_name: str, flow: Flow) -> _Grid:
    scale, zero_point = flow.weight(scale_name), flow.weight(zero_point_name)
    kind = zero_point.type.name if zero_point else default_type
    per_channel = any(tensor.size > 1 for tensor in (scale, zero_point) if tensor)
    if not zero_point_name:  # an absent zero point is 0
        return _Grid(kind, not kind.startswith("u"), per_channel)
    return _Grid(kind, _is_centred(zero_point) if zero_point else None, per_channel)


def _is_centred(zero_point: Tensor) -> bool | None:
    """Whether the zero points are at the centre. Judged on the first channels, which is all that the reader keeps."""
    if not zero_point.head:
        return None
    if not zero_point.type.name.startswith("u"):
        return not any(zero_point.head)
    if zero_point.type.bits == 4:
        return all(byte in (0x88, 0x08) for byte in zero_point.head)
    return set(zero_point.first_values()) == {2 ** (zero_point.type.bits - 1)}


def _summary(layers: list[_Layer]) -> Quantization | None:
    weights = [layer.weights for layer in layers if layer.weights]
    activations = [layer.activations for layer in layers if layer.activations]
    if not layers:
        return None
    return Quantization(
        weight_types=tuple(sorted({grid.type for grid in weights})),
        activation_types=tuple(sorted({grid.type for grid in activations})),
        symmetric_weights=_all_known(grid.symmetric for grid in weights),
        symmetric_activations=_all_known(grid.symmetric for grid in activations),
        per_channel=any(grid.per_channel for grid in weights),
        block_size=max((grid.block_size for grid in weights if grid.block_size > 0), default=None),
    )


def _all_known(answers: Iterable[bool | None]) -> bool | None:
    known = {answer for answer in answers if answer is not None}
    return all(known) if known else None
