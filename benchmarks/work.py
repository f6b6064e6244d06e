"""Compare the estimated multiply-adds with an exact count from ONNX Runtime's profiler.

The profiler records the real input and output shapes of every node that ran, with graph optimisation off.
"""

import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnxruntime

import autoep
from benchmarks.corpus.manifest import Spec, feeds
from benchmarks.report import corpus_from_arguments, print_table, target


def exact_count(spec: Spec, path: Path) -> tuple[int, dict[str, tuple[int, ...]]]:
    """The count, and the input shapes that it holds for."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.log_severity_level = True, 3
    options.add_session_config_entry("session.disable_prepacking", "1")  # a packed weight has no recorded shape
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = str(Path(folder, "profile"))
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        inputs = feeds(spec, session)
        session.run(None, inputs)
        events = json.loads(Path(session.end_profiling()).read_text())
    total = sum(node_count(event["args"]) for event in events if "input_type_shape" in event.get("args", {}))
    return total, {name: array.shape for name, array in inputs.items()}


def node_count(node: dict[str, Any]) -> int:
    op = node["op_name"]
    inputs, outputs = (
        [next(iter(typed.values())) for typed in node[f"{end}_type_shape"]] for end in ("input", "output")
    )
    if op in ("Conv", "ConvInteger", "FusedConv", "ConvTranspose"):
        return int(math.prod((inputs if op == "ConvTranspose" else outputs)[0]) * math.prod(inputs[1][1:]))
    if "MatMul" in op or "Gemm" in op:  # rows x depth x columns, whichever way the operands are transposed
        return int(math.prod(inputs[0]) * outputs[0][-1])
    if op in ("LSTM", "GRU", "DynamicQuantizeLSTM"):
        return int(math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2])))
    if op == "Attention":
        return int(math.prod(inputs[0]) * inputs[1][1] + 2 * math.prod(outputs[0]) * inputs[0][1])
    return 0


def main() -> int:
    rows, worst = [], 1.0
    for spec, path in corpus_from_arguments(__doc__):
        exact, shapes = exact_count(spec, path)
        if not exact:
            continue
        hints = autoep.inspect(path, shapes={name: shape for name, shape in shapes.items() if shape and all(shape)})
        ratio = (hints.macs or 0) / exact
        judged = hints.architecture in ("convolutional", "transformer")
        worst = max(worst, ratio, 1 / max(ratio, 1e-9)) if judged else worst
        rows.append(
            (spec["name"], f"{exact:,}", f"{hints.macs or 0:,}", f"{ratio:.3f}", "" if judged else "not judged")
        )
    print_table(("Model", "Exact", "Estimated", "Ratio", ""), rows)
    return not target(f"within 2x on CNNs and transformers: the worst is {worst:.3f}x", worst <= 2)


if __name__ == "__main__":
    sys.exit(main())
