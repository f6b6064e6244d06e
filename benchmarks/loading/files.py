"""ONNX's own operator test models, and variants of them that every supported release is new enough for."""

import random
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper

OLDEST_IR, OLDEST_OPSET = 10, 21
PARTS = ("all", "seen", "held-out")
OTHER_TYPES = (TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16, TensorProto.INT32, TensorProto.INT64)


def operator_tests(scratch: Path, part: str) -> dict[str, list[Path]]:
    """Each set's files, which are written at first use."""
    folder = scratch.resolve() / "operator-tests"
    if not folder.exists():
        _write(folder.with_suffix(".partial"))
        folder.with_suffix(".partial").rename(folder)
    sets = {"ONNX's tests": folder / "tests", "the same in other types": folder / "retyped"}
    return {name: [path for path in sorted(files.iterdir()) if is_in(part, path)] for name, files in sets.items()}


def _write(folder: Path) -> None:
    """The onnx package holds the code that makes them, and not the files."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # expected outputs and retyped constants overflow
        from onnx.backend.test.case.node import collect_testcases

        _save(collect_testcases(None), folder)


def _save(cases: list[Any], folder: Path) -> None:
    for name in ("tests", "retyped"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for case in cases:
        onnx.save(case.model, folder / "tests" / f"{case.name}.onnx")
        if "expanded" not in case.name:
            chance = random.Random(case.name)
            for kind, variant in list(variants(case.model, chance.sample(OTHER_TYPES, len(OTHER_TYPES))))[:2]:
                onnx.save(variant, folder / "retyped" / f"{case.name}_as_{kind}.onnx")


def variants(model: onnx.ModelProto, kinds: list[int]) -> Iterator[tuple[str, onnx.ModelProto]]:
    """The model with another type for float32, at an opset of the oldest release, wherever ONNX calls that valid."""
    for kind in kinds:
        variant = onnx.ModelProto.FromString(model.SerializeToString())
        variant.ir_version = min(variant.ir_version, OLDEST_IR)
        for opset in variant.opset_import:
            opset.version = min(opset.version, OLDEST_OPSET)
        if _retype(variant.graph, kind) and _is_valid(variant):
            yield TensorProto.DataType.Name(kind).lower(), variant


def _retype(graph: onnx.GraphProto, kind: int) -> bool:
    values = [value.type.tensor_type for value in (*graph.input, *graph.output, *graph.value_info)]
    floats = [value for value in values if value.elem_type == TensorProto.FLOAT]
    for value in floats:
        value.elem_type = kind
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT:
            array = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(kind))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for attribute in attributes:
        if attribute.HasField("g"):
            _retype(attribute.g, kind)
    return bool(floats)


def _is_valid(model: onnx.ModelProto) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def is_in(part: str, path: Path) -> bool:
    return part == "all" or _is_held_out(path) == (part == "held-out")


def _is_held_out(path: Path) -> bool:
    """A third of the operators, by the first word of a test's name, so that no sibling of theirs was looked at."""
    return path.name.startswith("test_") and zlib.crc32(path.stem.split("_")[1].encode()) % 3 == 0
