"""AMD GPUs, through ROCm and MIOpen. ONNX Runtime 1.23 removed this provider."""

from typing import Literal

import attrs

from autoep.providers.base import Provider
from autoep.providers.options import address, count, device_number, memory_limit, option


@attrs.frozen(kw_only=True)
class Rocm(Provider):
    """Options of the ROCm provider, under ORT's own key names."""

    kind = "rocm"

    device_id: int | None = device_number()
    gpu_mem_limit: int | None = memory_limit()
    arena_extend_strategy: Literal["kNextPowerOfTwo", "kSameAsRequested"] | None = option()
    miopen_conv_exhaustive_search: bool | None = option()
    do_copy_in_default_stream: bool | None = option()
    user_compute_stream: int | None = address()
    tunable_op_enable: bool | None = option()
    tunable_op_tuning_enable: bool | None = option()
    tunable_op_max_tuning_duration_ms: int | None = count()
    miopen_conv_use_max_workspace: bool | None = option()
    gpu_external_alloc: int | None = address()
    gpu_external_free: int | None = address()
    gpu_external_empty_cache: int | None = address()
