"""NVIDIA GPUs, through compiled TensorRT engines."""

from collections.abc import Mapping

import attrs

from autoep.facts.host import Device, ProviderStatus
from autoep.facts.shapes import Sizes
from autoep.providers.base import HALF_PRECISIONS, CacheOption, Hooks, Lowering, Objection, Provider
from autoep.providers.cuda import uses_tf32
from autoep.providers.nvidia_libraries import library_obstacle
from autoep.providers.options import count, device_number, file, filled, folder, option
from autoep.providers.profiles import profile, profile_conflicts, profiles_for


@attrs.frozen(kw_only=True)
class TensorRt(Provider):
    """Options of the TensorRT provider, under ORT's own key names."""

    kind = "tensorrt"

    device_id: int | None = device_number()
    trt_fp16_enable: bool | None = option(guards="precision")
    trt_bf16_enable: bool | None = option(guards="precision", since="1.23")
    trt_int8_enable: bool | None = option(
        guards="precision", caller_only="it needs a quantised model or a calibration table"
    )
    trt_int8_calibration_table_name: str | None = file()
    trt_layer_norm_fp32_fallback: bool | None = option(guards="precision")
    trt_max_workspace_size: int | None = count(0, 2**63 - 1, guards="memory")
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


class ProviderHooks(Hooks[TensorRt]):
    caches = (
        CacheOption("trt_engine_cache_path", "trt_engine_cache_enable"),
        CacheOption("trt_timing_cache_path", "trt_timing_cache_enable"),
    )

    def lowerings(self, config: TensorRt, precision: str | None, device: Device | None) -> list[Lowering]:
        found = []
        if uses_tf32(precision, device):
            found.append(Lowering("TensorRT multiplies fp32 values as TF32, and has no switch for it", "native", ()))
        elif precision not in HALF_PRECISIONS:
            found.append(Lowering("TensorRT picks its own arithmetic", "native", ()))
        if config.trt_fp16_enable and precision != "fp16":
            found.append(Lowering("TensorRT computes in fp16", "fast", ("trt_fp16_enable",)))
        if config.trt_bf16_enable and precision != "bf16":
            found.append(Lowering("TensorRT computes in bf16", "fast", ("trt_bf16_enable",)))
        if config.trt_int8_enable and precision != "qdq":
            found.append(Lowering("TensorRT computes in int8", "fast", ("trt_int8_enable",)))
        return found

    def with_sizes(self, config: TensorRt, sizes: Sizes) -> TensorRt:
        return filled(config, profiles_for(config, "trt", sizes))

    def conflicts(self, config: TensorRt, device: Device | None) -> list[Objection]:
        return profile_conflicts(config, "trt")

    def built_in_status(self, name: str, build: Mapping[str, str]) -> ProviderStatus:
        obstacle = library_obstacle(build, tensorrt=True)
        return ProviderStatus(name, *obstacle) if obstacle else ProviderStatus(name)
