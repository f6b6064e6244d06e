"""AMD GPUs, through ROCm and MIOpen. ONNX Runtime 1.23 removed this provider."""

from typing import Literal

import attrs

from autoep.providers.base import Provider
from autoep.providers.options import address, count, device_number, option


@attrs.frozen(kw_only=True)
class Rocm(Provider):
    """Options of the ROCm provider, under ORT's own key names."""

    kind = "rocm"
    label = "ROCm"
    install = "It needs an AMD GPU, and onnxruntime-rocm 1.22 in place of onnxruntime. MIGraphX has replaced it."
    systems = ("linux",)
    vendor = "amd"
    operators = "cuda"  # its kernels are translated from those

    device_id: int | None = device_number()
    gpu_mem_limit: int | None = count(0, 2**64 - 1)
    arena_extend_strategy: Literal["kNextPowerOfTwo", "kSameAsRequested"] | None = option()
    miopen_conv_exhaustive_search: bool | None = option()
    do_copy_in_default_stream: bool | None = option()
    user_compute_stream: int | None = address()
    tunable_op_enable: bool | None = option()
    tunable_op_tuning_enable: bool | None = option()
