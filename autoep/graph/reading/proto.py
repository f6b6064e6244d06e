"""An in-memory `onnx.ModelProto` as wire bytes without its weights, so that one reader serves every source."""

from collections.abc import Iterator
from typing import Any

from autoep.graph.reading.limits import MAX_NESTING, check_nesting
from autoep.graph.reading.wire import encoded_varint, tag
from autoep.graph.types import DATA_TYPES, UNKNOWN_TYPE, Tensor

_LARGE_BYTES = 1_000_000  # smaller tensors are cheap to copy, and their first bytes are wanted
_MAY_HOLD_TENSORS = {"GraphProto", "NodeProto", "AttributeProto", "TensorProto", "FunctionProto"}
_TENSOR_HEADER = ("dims", "data_type", "name", "doc_string", "data_location")


def without_weights(message: Any, depth: int = 0) -> tuple[bytes, int]:
    """The message's bytes less its large tensors' data, and how many it would have with them."""
    check_nesting(depth // 3)  # a subgraph is a graph in an attribute in a node
    kind = message.DESCRIPTOR.name
    if kind == "TensorProto":
        return _tensor(message)
    if kind == "NodeProto" and not any(
        attribute.HasField("t") or attribute.HasField("g") for attribute in message.attribute
    ):
        data: bytes = message.SerializeToString()
        return data, len(data)
    plain, pieces, size = {}, [], 0
    for field, value in message.ListFields():
        if field.message_type is None or field.message_type.name not in _MAY_HOLD_TENSORS:
            plain[field.name] = value
            continue
        key = encoded_varint(tag(field.number))
        for child in _children(value):
            data, whole = without_weights(child, depth + 1)
            pieces += [key, encoded_varint(len(data)), data]
            size += len(key) + len(encoded_varint(whole)) + whole
    data = type(message)(**plain).SerializeToString()
    return b"".join([data, *pieces]), size + len(data)


def content_pieces(message: Any, depth: int = 0) -> Iterator[bytes]:
    """Everything in the message, a tensor at a time: a model above 2 GB cannot be serialised whole."""
    if message.DESCRIPTOR.name not in ("ModelProto", "GraphProto") or depth > MAX_NESTING:
        yield message.SerializeToString()
        return
    for field, value in message.ListFields():
        yield field.name.encode()
        if field.message_type is None:
            yield type(message)(**{field.name: value}).SerializeToString()
        else:
            for child in _children(value):
                yield from content_pieces(child, depth + 1)


def _children(value: Any) -> Any:
    return [value] if hasattr(value, "ListFields") else value


def _tensor(tensor: Any) -> tuple[bytes, int]:
    payload = Tensor(DATA_TYPES.get(tensor.data_type, UNKNOWN_TYPE), tuple(tensor.dims)).byte_count
    if payload < _LARGE_BYTES or tensor.external_data:
        data: bytes = tensor.SerializeToString()
        return data, len(data)
    header = {name: getattr(tensor, name) for name in _TENSOR_HEADER if name == "dims" or tensor.HasField(name)}
    data = type(tensor)(**header).SerializeToString()
    if tensor.HasField("raw_data"):
        return data, len(data) + 1 + len(encoded_varint(payload)) + payload
    return data, tensor.ByteSize()
