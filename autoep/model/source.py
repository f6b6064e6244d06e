"""The `model` argument, whatever its kind, as a graph."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from autoep.errors import InputError, UsageError
from autoep.files import opened
from autoep.graph.types import Model
from autoep.model.reading.external import find_external_files
from autoep.model.reading.limits import CutOff, Damaged, OverLimit
from autoep.model.reading.onnx_file import NotAModel, read_onnx
from autoep.model.reading.wire import Span
from autoep.text import printable

if TYPE_CHECKING:
    from onnx import ModelProto

ModelArgument: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"

_HEAD_BYTES = 1024
_ORT_MAGIC = b"ORTM"


class ModelSource(NamedTuple):
    """A graph, and where its weights can be read should a cache need their digest."""

    model: Model
    name: str | None = None
    files: tuple[Path, ...] = ()
    content: Callable[[], Iterable[bytes | memoryview]] | None = None  # for a model that is wholly in memory


def open_model(model: ModelArgument) -> ModelSource:
    if isinstance(model, str | os.PathLike):
        return _from_path(model)
    if isinstance(model, bytes | bytearray | memoryview):
        view = memoryview(model).cast("B")
        with _diagnosed("the model given as bytes", bytes(view[:_HEAD_BYTES])):
            if view[4:8] == _ORT_MAGIC:
                return ModelSource(_read_ort(bytes(model)), content=lambda: [view])
            return _from_memory(view, len(view), lambda: [view])
    if getattr(getattr(model, "DESCRIPTOR", None), "name", None) == "ModelProto":
        return _from_proto(model)
    raise UsageError(f"model must be a path, bytes or an onnx.ModelProto; got {printable(type(model).__name__)}.")


def _from_path(path: str | os.PathLike[str]) -> ModelSource:
    name = os.fsdecode(path)
    with opened(name, "model file") as file:
        head = file.read(_HEAD_BYTES)
        with _diagnosed(printable(name), head):
            if head[4:8] == _ORT_MAGIC:
                return ModelSource(_read_ort(file), name, (Path(name),))
            model, tensors = read_onnx(Span(partial(_read_at, file), 0, os.fstat(file.fileno()).st_size))
    external = find_external_files(tensors, Path(name))
    model = model._replace(byte_count=model.byte_count + external.byte_count, warnings=external.warnings)
    return ModelSource(model, name, (Path(name), *external.paths))


def _read_ort(source: bytes | FileIO) -> Model:
    import mmap

    from autoep.model.reading.ort_file import read_ort

    if isinstance(source, bytes):
        return read_ort(source)
    with mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as data:  # this format is read all over, not in order
        return read_ort(data)


def _read_at(file: FileIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    data = file.read(count)
    if len(data) < count:
        raise CutOff("it shrank while it was being read")
    return data


def _from_proto(proto: Any) -> ModelSource:
    from autoep.model.reading.proto import content_pieces, without_weights

    if not proto.HasField("graph") or not proto.opset_import:
        lacking = "opset_import" if proto.HasField("graph") else "graph"
        raise InputError(f"the ModelProto has no {lacking}. Build it with onnx.helper.make_model, or onnx.load a file.")
    with _diagnosed("the ModelProto", b"\x08"):
        data, size = without_weights(proto)
        return _from_memory(memoryview(data), size, partial(content_pieces, proto))


def _from_memory(view: memoryview, size: int, content: Callable[[], Iterable[bytes | memoryview]]) -> ModelSource:
    model, tensors = read_onnx(Span(lambda offset, count: bytes(view[offset : offset + count]), 0, len(view)))
    external = find_external_files(tensors, None)
    model = model._replace(byte_count=size + external.byte_count, warnings=external.warnings)
    return ModelSource(model, content=None if tensors else content)


@contextmanager
def _diagnosed(subject: str, head: bytes) -> Iterator[None]:
    try:
        yield
    except (Damaged, NotAModel, OverLimit) as error:
        from autoep.model.reading.diagnosis import diagnose

        raise InputError(f"{subject} {diagnose(head, error)}") from None
