"""Make the variants that people deploy from a model already built: quantized, fused, fixed in shape and so on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort

from benchmarks.corpus.manifest import Spec, feeds


def _fixed_shapes(spec: Spec, source: Path, target: Path) -> None:
    model = onnx.load(source)
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, spec["shapes"][value.name], strict=True):
            dim.dim_value = size
    # The old annotations still name the free axes, and inference would keep them.
    del model.graph.value_info[:]
    onnx.save(onnx.shape_inference.infer_shapes(model, data_prop=True), target)


def _external_data(spec: Spec, source: Path, target: Path) -> None:
    onnx.save(onnx.load(source), target, save_as_external_data=True, location="weights.bin")


def _fp16(spec: Spec, source: Path, target: Path) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(target))


def _optimized(spec: Spec, source: Path, target: Path) -> None:
    # ONNX Runtime takes the file format from the target's suffix.
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _qdq(spec: Spec, source: Path, target: Path) -> None:
    from onnxruntime import quantization

    # Random calibration data will do: the benchmarks need the graph, not its accuracy.
    session = ort.InferenceSession(source, providers=["CPUExecutionProvider"])
    samples = (feeds(spec, session, seed) for seed in range(4))

    class Reader:
        def get_next(self) -> dict[str, Any] | None:
            return next(samples, None)

    quantization.quantize_static(source, target, Reader(), activation_type=quantization.QuantType.QUInt8)


def _int4(spec: Spec, source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


_DERIVATIONS: dict[str, Callable[[Spec, Path, Path], None]] = {
    "fixed-shapes": _fixed_shapes,
    "external-data": _external_data,
    "fp16": _fp16,
    "ort-fused": _optimized,
    "ort-format": _optimized,
    "qdq": _qdq,
    "int4": _int4,
}


def derive(spec: Spec, source: Path, target: Path) -> None:
    how = spec["derive"]["how"]
    if how not in _DERIVATIONS:
        raise ValueError(f"{spec['name']}: unknown derivation {how!r}")
    _DERIVATIONS[how](spec, source, target)
