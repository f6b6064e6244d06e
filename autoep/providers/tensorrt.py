"""NVIDIA GPUs, through compiled TensorRT engines."""

from typing import Self

import attrs

from autoep.facts.host import Device
from autoep.facts.shapes import Sizes
from autoep.providers.base import HALF_PRECISIONS, Lowering, Objection, Provider
from autoep.providers.cuda import uses_tf32
from autoep.providers.options import count, device_number, folder, option, path
from autoep.providers.profiles import profile, profile_conflicts, profiles_for


@attrs.frozen(kw_only=True)
class TensorRt(Provider):
    """Options of the TensorRT provider, under ORT's own key names."""

    kind = "tensorrt"
    label = "TensorRT"
    install = "It needs an NVIDIA GPU, TensorRT 10, and onnxruntime-gpu in place of onnxruntime."
    vendor = "nvidia"
    booleans = ("False", "True")  # "0" and "1" are errors here

    device_id: int | None = device_number()
    trt_fp16_enable: bool | None = option()
    trt_bf16_enable: bool | None = option(since="1.23")
    trt_int8_enable: bool | None = option(caller_only="it needs a quantised model or a calibration table")
    trt_int8_calibration_table_name: str | None = path()
    trt_layer_norm_fp32_fallback: bool | None = option()
    trt_max_workspace_size: int | None = count(0, 2**63 - 1)
    trt_builder_optimization_level: int | None = count(0, 5)
    trt_min_subgraph_size: int | None = count(1)
    trt_context_memory_sharing_enable: bool | None = option()
    trt_engine_cache_enable: bool | None = option()
    trt_engine_cache_path: str | None = folder()
    trt_timing_cache_enable: bool | None = option()
    trt_timing_cache_path: str | None = folder()
    trt_profile_min_shapes: str | None = profile()
    trt_profile_opt_shapes: str | None = profile()
    trt_profile_max_shapes: str | None = profile()

    def _lowerings(self, precision: str | None, device: Device | None) -> list[Lowering]:
        found = []
        if uses_tf32(precision, device):
            found.append(Lowering("TensorRT multiplies fp32 values as TF32, and has no switch for it", "native", ()))
        elif precision not in HALF_PRECISIONS:
            found.append(Lowering("TensorRT picks its own arithmetic", "native", ()))
        if self.trt_fp16_enable and precision != "fp16":
            found.append(Lowering("TensorRT computes in fp16", "fast", ("trt_fp16_enable",)))
        if self.trt_bf16_enable and precision != "bf16":
            found.append(Lowering("TensorRT computes in bf16", "fast", ("trt_bf16_enable",)))
        if self.trt_int8_enable and precision != "qdq":
            found.append(Lowering("TensorRT computes in int8", "fast", ("trt_int8_enable",)))
        return found

    def _with_sizes(self, sizes: Sizes) -> Self:
        return self._filled(profiles_for(self, "trt", sizes))

    def _cache_options(self, folder: str) -> dict[str, object]:
        options: dict[str, object] = {}
        if self.trt_engine_cache_enable is not False:
            options |= {"trt_engine_cache_enable": True, "trt_engine_cache_path": folder}
        if self.trt_timing_cache_enable is not False:
            options |= {"trt_timing_cache_enable": True, "trt_timing_cache_path": folder}
        return options

    def _conflicts(self, device: Device | None) -> list[Objection]:
        return profile_conflicts(self, "trt")
