"""NVIDIA's RTX cards, through engines that are compiled in seconds."""

from typing import Self

import attrs

from autoep.facts.host import Device
from autoep.facts.shapes import Sizes
from autoep.providers.base import HALF_PRECISIONS, Lowering, Objection, Provider
from autoep.providers.options import GRAPH_CAPTURE, address, count, device_number, folder, option
from autoep.providers.profiles import profile, profile_conflicts, profiles_for


@attrs.frozen(kw_only=True)
class TensorRtRtx(Provider):
    """Options of the TensorRT-RTX provider, under its own key names."""

    kind = "tensorrt-rtx"
    label = "TensorRT-RTX"
    install = "It needs an NVIDIA RTX card: pip install onnxruntime-ep-nv-tensorrt-rtx"
    vendor = "nvidia"
    operators = "tensorrt"  # it publishes no list of its own
    never_beside = ("tensorrt",)

    device_id: int | None = device_number()
    user_compute_stream: int | None = address()
    enable_cuda_graph: bool | None = option(caller_only=GRAPH_CAPTURE, unset_means=(True,))
    nv_max_workspace_size: int | None = count(0, 2**64 - 1)
    nv_max_shared_mem_size: int | None = count()
    nv_use_external_data_initializer: bool | None = option()
    nv_runtime_cache_path: str | None = folder()
    nv_profile_min_shapes: str | None = profile()
    nv_profile_opt_shapes: str | None = profile()
    nv_profile_max_shapes: str | None = profile()

    def _stated(self) -> Self:
        """Graph capture is documented as off, but the plugin starts with it on."""
        return self._filled({"enable_cuda_graph": False})

    def _lowerings(self, precision: str | None, device: Device | None) -> list[Lowering]:
        text = "TensorRT-RTX may multiply fp32 values as TF32, and has no switch for it"
        return [] if precision in HALF_PRECISIONS else [Lowering(text, "native", ())]

    def _with_sizes(self, sizes: Sizes) -> Self:
        return self._filled(profiles_for(self, "nv", sizes))

    def _cache_options(self, folder: str) -> dict[str, object]:
        return {"nv_runtime_cache_path": folder}

    def _conflicts(self, device: Device | None) -> list[Objection]:
        return profile_conflicts(self, "nv")
