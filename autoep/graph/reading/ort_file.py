"""A model in ONNX Runtime's own format. The slots are those of its schema, ort.fbs."""

import struct
from typing import Any

from autoep.frozen import FrozenDict
from autoep.graph.reading.flatbuffer import Buffer
from autoep.graph.reading.limits import CutOff, Damaged, Tally, check_nesting, check_rank, tensor_dims
from autoep.graph.reading.wire import Read
from autoep.graph.types import (
    DATA_TYPES,
    HEAD_BYTES,
    UNKNOWN_TYPE,
    UNTYPED,
    Graph,
    LongList,
    Model,
    Node,
    Tensor,
    ValueType,
    kept_tensor,
    operator_name,
)

_FLOAT, _INT, _STRING, _TENSOR, _GRAPH, _FLOATS, _INTS, _STRINGS = range(1, 9)
_LONGEST_LIST = 256


def read_ort(read: Read, size: int) -> Model:
    buffer = Buffer(read, size)
    try:
        model = buffer.table(buffer.root(), 1)
        if not buffer.table(model, 7):
            raise Damaged("it holds no graph")
        graph = _OrtReader(buffer).graph(buffer.table(model, 7), 0)
        opsets = {
            buffer.string(entry, 0) or "ai.onnx": buffer.scalar(entry, 1, "q") for entry in buffer.tables(model, 1)
        }
        metadata = {buffer.string(entry, 0): buffer.string(entry, 1) for entry in buffer.tables(model, 9)}
        producer = f"{buffer.string(model, 2)} {buffer.string(model, 3)}".strip()
    except struct.error:
        raise CutOff("an offset in it points past the end") from None
    return Model(graph, FrozenDict(opsets), producer, metadata, "ort", size)


class _OrtReader:
    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self._tally = Tally()

    def graph(self, graph: int, depth: int) -> Graph:
        check_nesting(depth)
        buffer = self._buffer
        self._tally.add(nodes=buffer.length(graph, 2), tensors=sum(buffer.length(graph, slot) for slot in (0, 1, 7)))
        initializers = {buffer.string(entry, 0): self._tensor(entry) for entry in buffer.tables(graph, 0)}
        for sparse in buffer.tables(graph, 7):
            values, dims = buffer.table(sparse, 0), tensor_dims(list(buffer.numbers(sparse, 2, "q")))
            initializers[buffer.string(values, 0)] = Tensor(self._tensor(values).type, dims)
        inputs = tuple(name for name in buffer.strings(graph, 5) if name not in initializers)
        outputs = buffer.strings(graph, 6)
        ends = {*inputs, *outputs}
        named = ((buffer.string(entry, 0), entry) for entry in buffer.tables(graph, 1))
        types = {name: self._type(buffer.table(entry, 2), 0) for name, entry in named if name in ends}
        return Graph(
            [self._node(entry, depth) for entry in buffer.tables(graph, 2)], inputs, outputs, initializers, types
        )

    def _node(self, node: int, depth: int) -> Node:
        buffer = self._buffer
        self._tally.add(tensors=buffer.length(node, 9), links=buffer.length(node, 8) + buffer.length(node, 10))
        attributes = {buffer.string(entry, 0): self._attribute(entry, depth) for entry in buffer.tables(node, 10)}
        graphs = tuple(value for value in attributes.values() if isinstance(value, Graph))
        op = operator_name(buffer.string(node, 2), buffer.string(node, 5))
        return Node(op, buffer.strings(node, 8), buffer.strings(node, 9), attributes, graphs)

    def _attribute(self, attribute: int, depth: int) -> Any:
        buffer = self._buffer
        kind = buffer.scalar(attribute, 2, "i")
        slot = kind + 2  # each kind of value has the slot after the last one's
        if kind in (_FLOAT, _INT):
            return buffer.scalar(attribute, slot, "f" if kind == _FLOAT else "q")
        if kind == _STRING:
            return buffer.string(attribute, slot)
        if kind == _TENSOR:
            return self._tensor(buffer.table(attribute, slot))
        if kind == _GRAPH:
            return self.graph(buffer.table(attribute, slot), depth + 1)
        if kind not in (_FLOATS, _INTS, _STRINGS):
            return ()
        if (length := buffer.length(attribute, slot)) > _LONGEST_LIST:
            return LongList(length if kind == _FLOATS else 0)
        if kind == _STRINGS:
            return buffer.strings(attribute, slot)
        return buffer.numbers(attribute, slot, "f" if kind == _FLOATS else "q")

    def _tensor(self, tensor: int) -> Tensor:
        buffer = self._buffer
        kind = DATA_TYPES.get(buffer.scalar(tensor, 3, "i"), UNKNOWN_TYPE)
        return kept_tensor(
            kind, tensor_dims(list(buffer.numbers(tensor, 2, "q"))), buffer.first_bytes(tensor, 4, HEAD_BYTES)
        )

    def _type(self, info: int, depth: int) -> ValueType:
        check_nesting(depth)
        buffer = self._buffer
        family, value = buffer.scalar(info, 1, "B"), buffer.table(info, 2)
        if family == 2:
            return ValueType(f"sequence({self._type(buffer.table(value, 0), depth + 1).name})")
        if family not in (1, 3):
            return UNTYPED
        element = DATA_TYPES.get(buffer.scalar(value, 0, "i"), UNKNOWN_TYPE).name
        if family == 3:
            return ValueType(f"map({element}, {self._type(buffer.table(value, 1), depth + 1).name})")
        shape = buffer.table(value, 1)
        check_rank(buffer.length(shape, 0))
        return ValueType(element, tuple(map(self._axis, buffer.tables(shape, 0))) if shape else None)

    def _axis(self, dimension: int) -> int | str | None:
        value = self._buffer.table(dimension, 0)
        if self._buffer.scalar(value, 0, "b") == 1:
            size: int = self._buffer.scalar(value, 1, "q")
            return size if size >= 0 else None
        return self._buffer.string(value, 2) or None
