"""Hypothesis strategies for hints, hosts, workloads and rule sets."""

import tempfile
from typing import get_args

from hypothesis import strategies as st

from autoep import Host, ModelHints, Range, inspect, load_rules
from autoep.facts.host import Device, ProviderStatus
from autoep.facts.tasks import MODALITY_OF
from autoep.facts.traits import Architecture, Precision
from autoep.facts.workload import Goal, PrecisionLevel
from autoep.host.lookup import described_names, find_host
from autoep.providers.specs import SPECS
from autoep.providers.targets import GROUPS, target_names
from tests.support import needy_graphs
from tests.support.graphs import cnn, cut_by, encoder
from tests.support.rule_files import loaded, switched_off

ORT_NAMES = [spec.ort_name for kind, spec in SPECS.items() if kind != "cpu"]
ACCELERATORS = [name for name in target_names() if name != "cpu"]


def maybe(*values):
    return st.sampled_from([None, *values])


hints = st.builds(
    ModelHints,
    task=maybe("text-embedding", "text-to-speech", "image-classification") | maybe(*MODALITY_OF),
    architecture=maybe(*get_args(Architecture)),
    autoregressive=maybe(False, False, True),
    size_mb=maybe(0.2, 1.0, 90.0, 500.0, 3000.0),
    precision=maybe("fp32", "fp16") | maybe(*get_args(Precision)),
    input_shapes=maybe({"x": (1, 3, 224, 224)}, {"ids": ("n", "seq")}, {"a:0": ("n", "seq")}, {"x": (None, "seq")}),
    fused_operators=maybe((), (), ("com.microsoft:Attention",)),
    macs=maybe(10**5, 10**8, 10**10, 10**12),
)
graphs = st.sampled_from(
    [model.SerializeToString() for model in (cnn(width=64), encoder(), cut_by("Erf", 12), cut_by("Det", 4))]
)
# Each with the providers that can open it. The CPU cannot.
needy_models = st.sampled_from(
    [
        (model.SerializeToString(), set(kinds.split()))
        for model, kinds in (
            (needy_graphs.context("TensorrtExecutionProvider"), "tensorrt"),
            (needy_graphs.context("OpenVINOExecutionProvider"), "openvino"),
            (needy_graphs.context("QNN"), "qnn"),
            (needy_graphs.tensorrt_plugin(), "tensorrt"),
            (needy_graphs.tensorrt_plugin(batch="n"), "tensorrt"),
            (needy_graphs.skip_group_norm(), "cuda rocm"),
            (needy_graphs.group_norm(), "cuda rocm directml migraphx"),
        )
    ]
)

_DEVICES = [
    Device("gpu", "nvidia", "T4", 16, "7.5"),
    Device("gpu", "nvidia", "L4", 24, "8.9"),
    Device("gpu", "apple", "GPU"),
    Device("npu", "apple", "Neural Engine"),
    Device("gpu", "intel", "UHD", integrated=True),
    Device("gpu", "intel", "Arc", 16, integrated=False),
    Device("npu", "intel", "AI Boost"),
    Device("gpu", "amd", "Radeon", 8, integrated=False),
    Device("npu", "amd", "Phoenix", family="phoenix"),
    Device("npu", "amd", "Strix", family="strix"),
    Device("npu", "qualcomm", "Hexagon"),
]
_statuses = st.builds(
    ProviderStatus,
    name=st.sampled_from([*ORT_NAMES, "AzureExecutionProvider", "NewExecutionProvider"]),
    problem=maybe(None, None, "A library does not load."),
    plugin=maybe(None, "a-plugin"),
    reaches=maybe(None, None, None, ("emulator",)),
)
hosts = st.sampled_from(described_names()).map(find_host) | st.builds(
    Host,
    os=st.sampled_from(["linux", "macos", "windows"]),
    arch=st.sampled_from(["x86_64", "arm64"]),
    cores=maybe(1, 8),
    core_limit=maybe("quota"),
    ort_package=st.just("onnxruntime"),
    ort_version=maybe("1.21.0", "1.22.0", "1.24.1", "1.28.0", "1.32.0"),
    devices=st.lists(st.sampled_from(_DEVICES), max_size=6).map(tuple),
    providers=st.lists(_statuses, min_size=2, unique_by=lambda status: status.name).map(tuple),
)

# Rules about two providers at once, or about an old version, need a host that has them all.
full_hosts = st.builds(
    Host,
    os=st.sampled_from(["linux", "windows"]),
    arch=st.just("x86_64"),
    ort_package=st.just("onnxruntime"),
    ort_version=st.sampled_from(["1.21.0", "1.22.0", "1.32.0"]),
    devices=st.just(tuple(_DEVICES)),
    providers=st.just(tuple(map(ProviderStatus, ORT_NAMES))),
)

_CONDITIONS = [
    {},
    {},
    {"model": {"size_mb": {"below": 100}}},
    {"model": {"modality": "vision"}},
    {"model": {"static_shapes": True}},
    {"host": {"ort_version": {"at_least": "1.28"}}},
    {"workload": {"goal": ["startup", "memory"]}},
    {"fit": {"partitions": {"above": 1}}},
    {"device": {"kind": "discrete"}},
]
_OPTIONS = {
    "cuda": [{"use_tf32": True}, {"use_tf32": False}, {"enable_cudnn": False}, {"device_id": 1}],
    "tensorrt": [{"trt_fp16_enable": True}, {"device_id": 1}, {"trt_profile_min_shapes": "x:1"}],
    "coreml": [{"model_format": "NeuralNetwork"}, {"model_format": "MLProgram"}],
    "tensorrt-rtx": [{"device_id": 1}],
    "directml": [{"device_id": 1}, {"disable_metacommands": True}],
    "migraphx": [{"migraphx_fp16_enable": True}, {"migraphx_bf16_enable": True}],
    "openvino": [{"precision": "FP16"}, {"precision": "FP32"}, {"enable_causallm": True}],
    "vitisai": [{"xclbin": "4x4.xclbin"}],
    "webgpu": [{"enable_int64": True}],
}


@st.composite
def rule_tables(draw):
    """Priorities differ, since a tie between two values is an error by design."""
    rules = []
    for number in range(draw(st.integers(0, 5))):
        target = draw(st.sampled_from([*ACCELERATORS, *GROUPS]))
        effect = draw(st.sampled_from(["offer", "adjust", "exclude"]))
        kind = None if target in GROUPS else target_names()[target].kind
        table = {"id": f"mine.{number}", "target": target, "effect": effect, "priority": number}
        table |= {key: draw(st.sampled_from(_CONDITIONS)) for key in ("when", "unless")}
        table["fire_on_unknown"] = draw(st.booleans())
        if effect != "exclude":
            table["score"] = draw(st.sampled_from([-100, -50, 0, 50, 60, 200]))
            table["options"] = draw(st.sampled_from([{}, *_OPTIONS.get(kind, ())]))
            table["session"] = draw(st.sampled_from([{}, {"intra_op_num_threads": number + 1}]))
        if effect == "offer" and kind:
            table["then"] = draw(st.lists(st.sampled_from([k for k in _OPTIONS if k != kind]), unique=True))
        rules.append(table)
    return rules


@st.composite
def workloads(draw, model):
    model = model if isinstance(model, ModelHints) else inspect(model)
    axes = sorted({axis for shape in (model.input_shapes or {}).values() for axis in shape if isinstance(axis, str)})
    size = draw(maybe(8, Range(1, 8, 64)))
    return {
        "goal": draw(st.sampled_from(get_args(Goal))),
        "precision": draw(st.sampled_from(get_args(PrecisionLevel))),
        "workers": draw(st.sampled_from([1, 3, 20])),
        "shapes": dict.fromkeys(axes, size) if size else None,
        "exclude": draw(st.just([]) | st.lists(st.sampled_from([*ACCELERATORS, "azure"]), max_size=2)),
    }


CACHE = tempfile.TemporaryDirectory()
SHIPPED = load_rules()


@st.composite
def calls(draw, models=hints | hints | graphs, hosts=hosts):
    model = draw(models)
    dropped = [] if draw(st.booleans()) else [rule for rule in SHIPPED if draw(st.booleans())]
    return {
        "model": model,
        "host": draw(hosts),
        "rules": loaded([*(switched_off(rule.id) for rule in dropped), *draw(rule_tables())]),
        "cache_dir": draw(maybe(CACHE.name)),
        **draw(workloads(model)),
    }
