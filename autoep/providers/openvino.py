"""Intel's CPUs, GPUs and NPUs. The wheel and the plugin share a name, but not their options."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import attrs

from autoep.facts.host import Device, Host, ProviderStatus
from autoep.providers.base import HALF_PRECISIONS, Lowering, Objection, Provider, Variant
from autoep.providers.options import count, folder, option, set_fields
from autoep.text import quoted

_DEVICE = r"(CPU|NPU|GPU(\.[0-9]{1,3})?)"
# The plugin ignores the wheel's keys, and takes these properties in load_config instead.
_PROPERTIES = {
    "num_of_threads": "INFERENCE_NUM_THREADS",
    "num_streams": "NUM_STREAMS",
    "model_priority": "MODEL_PRIORITY",
}
_PRECISION_PROPERTIES = {
    "FP32": {"INFERENCE_PRECISION_HINT": "f32"},
    "FP16": {"INFERENCE_PRECISION_HINT": "f16"},
    "ACCURACY": {"EXECUTION_MODE_HINT": "ACCURACY"},
}


def _check_device(text: str) -> None:
    if not re.fullmatch(f"{_DEVICE}|AUTO|(AUTO|HETERO|MULTI):{_DEVICE}(,{_DEVICE})+", text):
        raise ValueError(f"expected CPU, GPU, GPU.1, NPU, AUTO or a list such as AUTO:GPU,CPU; got {quoted(text)}.")


def _check_config(text: str) -> None:
    try:
        devices = json.loads(text)
    except (ValueError, RecursionError):
        devices = None
    if not isinstance(devices, dict) or not all(isinstance(each, dict) for each in devices.values()):
        raise ValueError(
            f'expected JSON text such as {{"CPU": {{"NUM_STREAMS": "1"}}}}, not a path; got {quoted(text)}.'
        )


@attrs.frozen(kw_only=True)
class OpenVino(Provider):
    """Options of the OpenVINO provider, under the wheel's key names. `select` translates them for the plugin."""

    kind = "openvino"
    label = "OpenVINO"
    install = "It needs onnxruntime-openvino in place of onnxruntime, or the plugin onnxruntime-ep-openvino."
    systems = ("linux", "windows")
    vendor = "intel"
    booleans = ("False", "True")  # "0" and "1" make ORT drop the provider
    variants: ClassVar[Mapping[str, Variant]] = {
        "gpu": Variant("OpenVINO (GPU)", {"device_type": "GPU"}, "gpu"),
        "cpu": Variant("OpenVINO (CPU)", {"device_type": "CPU"}, "cpu"),
        "npu": Variant("OpenVINO (NPU)", {"device_type": "NPU"}, "npu"),
        "auto": Variant("OpenVINO (its own choice)", {"device_type": "AUTO"}, None),
    }

    device_type: str | None = option(_check_device, unset_means=("CPU",))
    precision: Literal["FP32", "FP16", "ACCURACY"] | None = option()
    num_of_threads: int | None = count(1, 4096)
    num_streams: int | None = count(1, 4096)
    model_priority: Literal["LOW", "MEDIUM", "HIGH", "DEFAULT"] | None = option()
    enable_opencl_throttling: bool | None = option()
    enable_qdq_optimizer: bool | None = option()
    disable_dynamic_shapes: bool | None = option()
    enable_causallm: bool | None = option(since="1.23")
    reshape_input: str | None = option(since="1.23")
    load_config: str | None = option(_check_config, since="1.23")  # older versions take a path
    cache_dir: str | None = folder()

    def _variant_options(self) -> Mapping[str, Any]:
        return {"device_type": self._family()} if self.device_type else {}

    def _family(self) -> str:
        named = self.device_type or "CPU"
        return "AUTO" if ":" in named else named.split(".")[0]

    def _hardware(self) -> list[str]:
        return re.findall("cpu|gpu|npu", (self.device_type or "").lower())

    def _device_index(self, devices: Sequence[Device]) -> int:
        return int((self.device_type or "").partition(".")[2] or 0) if self._family() == "GPU" else 0

    def _on_device(self, index: int) -> Self:
        return attrs.evolve(self, device_type=f"GPU.{index}") if self.device_type == "GPU" else self

    def _with_threads(self, threads: int) -> Self:
        return self._filled({"num_of_threads": threads}) if self._family() == "CPU" else self

    def _lowerings(self, precision: str | None, device: Device | None) -> list[Lowering]:
        family = self._family()
        if precision in HALF_PRECISIONS:
            return []
        if family == "NPU" or "npu" in self._hardware():
            return [Lowering("Intel's NPU computes in fp16", "native", ())]
        if re.search(r'"(b?f16|dynamic|undefined)"', self.load_config or ""):
            return [Lowering("OpenVINO is told in load_config to compute below fp32", "fast", ("load_config",))]
        if self.precision in ("FP32", "ACCURACY") or (family == "CPU" and self.precision is None):
            return []
        return [Lowering("OpenVINO computes in fp16 or bf16", "fast", ("precision",))]

    def _conflicts(self, device: Device | None) -> list[Objection]:
        refused = (self._family(), self.precision) in (("CPU", "FP16"), ("NPU", "FP32"))
        text = f"OpenVINO's {self._family()} has no {self.precision}, and ORT would drop the provider."
        return [Objection(text, ("precision",))] if refused else []

    def _cache_options(self, folder: str) -> dict[str, object]:
        return {"cache_dir": folder}

    def _for_runtime(self, host: Host, status: ProviderStatus) -> Self:
        if not status.plugin:
            return self
        given = set_fields(self)
        properties = {key: str(given[name]) for name, key in _PROPERTIES.items() if name in given}
        # The wheel asks a CPU for fp32. Left to itself, the plugin may use bf16.
        properties |= _PRECISION_PROPERTIES.get(self.precision or ("FP32" if self._family() == "CPU" else ""), {})
        devices = json.loads(self.load_config or "{}")
        devices[self._family()] = properties | devices.get(self._family(), {})
        ignored: dict[str, Any] = dict.fromkeys([*_PROPERTIES, "precision"])
        return attrs.evolve(self, load_config=json.dumps(devices, separators=(",", ":")), **ignored)
