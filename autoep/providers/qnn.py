"""Qualcomm's Hexagon NPU and Adreno GPU."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import attrs

from autoep.facts.host import Device, Host, ProviderStatus
from autoep.facts.versions import is_older
from autoep.providers.base import Lowering, Provider, Variant
from autoep.providers.options import count, option, path

PerformanceMode = Literal[
    "default",
    "burst",
    "sustained_high_performance",
    "high_performance",
    "balanced",
    "low_balanced",
    "high_power_saver",
    "power_saver",
    "low_power_saver",
    "extreme_power_saver",
]
_KEEPS = ("fp16", "qdq", "int8-static")


@attrs.frozen(kw_only=True)
class Qnn(Provider):
    """Options of the QNN provider, under its own key names. QNN itself accepts a bad value without a word."""

    kind = "qnn"
    label = "QNN"
    install = "It needs a Snapdragon: pip install onnxruntime-qnn"
    vendor = "qualcomm"
    prints = True
    variants: ClassVar[Mapping[str, Variant]] = {
        "npu": Variant("QNN (NPU)", {"backend_type": "htp"}, "npu"),
        "gpu": Variant("QNN (GPU)", {"backend_type": "gpu"}, "gpu"),
    }

    backend_type: Literal["htp", "gpu"] | None = option(unset_means=())
    backend_path: str | None = path(unset_means=())
    htp_performance_mode: PerformanceMode | None = option()
    htp_graph_finalization_optimization_mode: int | None = count(0, 3)
    qnn_context_priority: Literal["low", "normal", "normal_high", "high"] | None = option()
    vtcm_mb: int | None = count()
    soc_model: int | None = count()
    htp_arch: int | None = count()
    rpc_control_latency: int | None = count()
    offload_graph_io_quantization: bool | None = option()
    enable_htp_shared_memory_allocator: bool | None = option()
    enable_htp_fp16_clamp_overflow: bool | None = option()

    def _stated(self) -> Self:
        """QNN refuses to be given both."""
        return attrs.evolve(self, backend_type=None) if self.backend_path else self

    def _variant_options(self) -> Mapping[str, Any]:
        if self.backend_path:
            return {"backend_type": "gpu" if "qnngpu" in self.backend_path.lower() else "htp"}
        return super()._variant_options()

    def _lowerings(self, precision: str | None, device: Device | None) -> list[Lowering]:
        if precision in _KEEPS:
            return []
        if self._variant_options().get("backend_type") == "gpu":
            return [Lowering("QNN has no switch that holds the GPU to fp32", "native", ())]
        return [Lowering("Qualcomm's NPU computes in fp16, and cuts int64 to 32 bits", "native", ())]

    def _for_runtime(self, host: Host, status: ProviderStatus) -> Self:
        if status.plugin or not self.backend_type or not is_older(host.ort_version, "1.22"):
            return self
        library = f"Qnn{self.backend_type.title()}"  # backend_type came later
        return self._filled({"backend_path": f"{library}.dll" if host.os == "windows" else f"lib{library}.so"})
