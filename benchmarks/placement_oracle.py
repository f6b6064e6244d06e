"""What ONNX Runtime itself says about placement. Nothing here uses autoep.

The graph is the one that ORT writes after its basic optimisations, and each node's work comes from the shapes that
ORT's profiler records in one real call.
"""

import json
import math
import subprocess
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx
import onnxruntime
from onnxruntime.tools.mobile_helpers import usability_checker as checker

from benchmarks.corpus.manifest import Spec, feeds

CHECKED = {
    "coreml-mlprogram": lambda model: checker.check_coreml_partitions(model, True, "coreml_supported_mlprogram_ops.md"),
    "coreml-neuralnetwork": lambda model: checker.check_coreml_partitions(
        model, True, "coreml_supported_neuralnetwork_ops.md"
    ),
    "nnapi": lambda model: checker.check_nnapi_partitions(model, True),
}
PLUGINS = ("qnn", "webgpu")

Answer = dict[str, Any]  # share, partitions and the operators left; or why it failed


def ask(
    spec: Spec, path: Path, pins: dict[str, int], targets: Collection[str], pythons: Mapping[str, Path], limit: float
) -> dict[str, Answer]:
    """`pythons` has the Python for each target that is asked through a session."""
    with tempfile.TemporaryDirectory() as scratch:
        named = _with_named_nodes(path, Path(scratch))
        model, work = _optimised(spec, named, pins, Path(scratch))
        return {
            name: _checked(CHECKED[name](model), model, work)
            if name in CHECKED
            else _opened(name, named, pins, pythons[name], limit, model, work)
            for name in targets
        }


def assignments(
    provider: str, paths: list[Path], pins: dict[str, int], python: Path, limit: float | None = None
) -> list[Answer]:
    """What one process says of these files. If it crashes, the list ends with the file that it crashed on."""
    command = [python.absolute(), Path(__file__).with_name("placement_session.py"), provider, json.dumps(pins)]
    names = "\n".join(str(path.absolute()) for path in paths)
    with tempfile.TemporaryDirectory() as scratch:  # QNN leaves files where it runs
        child = subprocess.run(command, input=names, capture_output=True, text=True, timeout=limit, cwd=scratch)
    if child.returncode > 0:
        raise SystemExit(child.stderr)
    found = [json.loads(line) for line in child.stdout.splitlines() if line.startswith('{"version"')]
    return [*found, {"failed": "crashed"}][: len(paths)]


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _with_named_nodes(path: Path, scratch: Path) -> Path:
    """ORT reports on nodes by name, and a file need not give any."""
    model = onnx.load(path)
    nodes = list(_nodes(model.graph))
    if len({node.name for node in nodes} - {""}) == len(nodes):
        return path
    for index, node in enumerate(nodes):
        node.name = f"node{index}"
    onnx.save(model, scratch / "named.onnx")
    return scratch / "named.onnx"


def _optimised(spec: Spec, path: Path, pins: dict[str, int], scratch: Path) -> tuple[onnx.ModelProto, Counter[str]]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(scratch / "basic.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "basic.bin")
    options.enable_profiling, options.profile_file_prefix = True, str(scratch / "profile")
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for axis, size in pins.items():
        options.add_free_dimension_override_by_name(axis, size)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    session.run(None, feeds(spec, session))
    work = Counter[str]()
    for event in json.loads(Path(session.end_profiling()).read_text(encoding="utf-8")):
        if event["name"].endswith("_kernel_time"):
            work[event["name"].removesuffix("_kernel_time")] += _work(event["args"])
    return onnx.shape_inference.infer_shapes(onnx.load(scratch / "basic.onnx", load_external_data=False)), work


def _work(event: dict[str, Any]) -> int:
    """Multiply-adds, or else the elements written. The profiler leaves out the weights that a kernel has repacked."""
    inputs, outputs = (
        [next(iter(each.values())) for each in event[f"{side}_type_shape"]] for side in ("input", "output")
    )
    op, written = event["op_name"], math.prod(outputs[0]) if outputs else 0
    if "Conv" in op and (weights := [shape for shape in inputs[1:] if len(shape) > 2]):
        return (math.prod(inputs[0]) if op == "ConvTranspose" else written) * math.prod(weights[0][1:])
    if "MatMul" in op or "Gemm" in op:
        return written * inputs[0][-1]
    if op.endswith(("LSTM", "GRU")):
        return written * (4 if op.endswith("LSTM") else 3) * (inputs[0][-1] + outputs[0][-1])
    if op == "Attention":
        return written * (3 * inputs[0][-1] + 2 * inputs[0][-2])
    return 0 if op in ("If", "Loop", "Scan") else written


def _answer(left: list[tuple[str, str]], partitions: int, work: Counter[str]) -> Answer:
    share = 1 - sum(work[name] for name, _ in left) / max(work.total(), 1) if partitions else 0
    return {"share": share, "partitions": partitions, "left": dict(Counter(op for _, op in left).most_common())}


def _checked(info: Any, model: onnx.ModelProto, work: Counter[str]) -> Answer:
    taken = {node.name for group in info.supported_groups for node in group}
    left = [(node.name, node.op_type) for node in _nodes(model.graph) if node.name not in taken]
    return _answer(left, info.num_partitions, work)


def _opened(
    provider: str,
    path: Path,
    pins: dict[str, int],
    python: Path,
    limit: float,
    model: onnx.ModelProto,
    work: Counter[str],
) -> Answer:
    try:
        [found] = assignments(provider, [path], pins, python, limit)
    except subprocess.TimeoutExpired:
        return {"failed": "too slow"}
    if "failed" in found:
        return found
    partitions = found["partitions"] if provider == "qnn" else _runs(model, {name for name, _ in found["left"]})
    return _answer(found["left"], partitions, work) | {"version": found["version"]}


def _runs(model: onnx.ModelProto, left: set[str]) -> int:
    """For a provider that works kernel by kernel: ORT's grouping, where nodes that only handle sizes cut nothing."""
    nodes = list(_nodes(model.graph))
    made = {name for node in nodes for name in node.output} | {each.name for each in model.graph.input}
    data = made - {each.name for each in model.graph.initializer}
    sizes = set()
    for node in nodes:
        reads_data = not data.isdisjoint(node.input) or node.op_type in ("If", "Loop", "Scan")
        if node.op_type in ("Shape", "Size") or not reads_data:
            data.difference_update(node.output)
            sizes.add(node.name)
    cutting = left - sizes
    support = SimpleNamespace(is_op_supported=lambda node: node.name not in cutting)
    groups = checker.check_partitioning(model.graph, support, False).supported_groups
    return sum(any(node.name not in sizes for node in group) for group in groups)
