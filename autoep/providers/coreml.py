"""Apple's Neural Engine, GPU and CPU, through Core ML."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import attrs

from autoep.facts.host import Device
from autoep.providers.base import HALF_PRECISIONS, Lowering, Provider, Variant
from autoep.providers.options import folder, option


@attrs.frozen(kw_only=True)
class CoreMl(Provider):
    """Options of the Core ML provider."""

    kind = "coreml"
    ort_name = "CoreMLExecutionProvider"
    label = "Core ML"
    install = "It needs an Apple device; on macOS the plain onnxruntime wheel has it."
    vendor = "apple"
    variants: ClassVar[Mapping[str, Variant]] = {
        "ane": Variant("Core ML (Neural Engine)", {"compute_units": "CPUAndNeuralEngine"}, "npu"),
        "gpu": Variant("Core ML (GPU)", {"compute_units": "CPUAndGPU"}, "gpu"),
        "all": Variant("Core ML (all units)", {"compute_units": "ALL"}, None),
        "cpu": Variant("Core ML (CPU only)", {"compute_units": "CPUOnly"}, None),
    }

    model_format: Literal["NeuralNetwork", "MLProgram"] | None = option(key="ModelFormat")
    compute_units: Literal["ALL", "CPUAndGPU", "CPUAndNeuralEngine", "CPUOnly"] | None = option(key="MLComputeUnits")
    enable_on_subgraphs: bool | None = option(key="EnableOnSubgraphs")
    require_static_input_shapes: bool | None = option(key="RequireStaticInputShapes")
    model_cache_directory: str | None = folder(key="ModelCacheDirectory")

    def to_ort(self) -> tuple[str, dict[str, str]]:
        """The format decides device and precision, so it is always stated; unset, it is ORT's default."""
        name, options = super().to_ort()
        return name, {"ModelFormat": "NeuralNetwork", **options}

    def _lowerings(self, precision: str | None, device: Device | None) -> list[Lowering]:
        if self.model_format == "MLProgram" or self.compute_units == "CPUOnly" or precision in HALF_PRECISIONS:
            return []
        if self.compute_units == "CPUAndGPU":  # optional, since MLProgram keeps fp32 there
            return [Lowering("the NeuralNetwork format computes in fp16 on the GPU", "fast", ("model_format",))]
        return [Lowering("the Neural Engine computes in fp16", "native", ())]

    def _caveat(self, precision: str | None) -> str | None:
        if self.model_format != "MLProgram":
            return "The NeuralNetwork format takes almost no node of an fp16 graph." if precision == "fp16" else None
        if self.compute_units == "CPUAndNeuralEngine" and precision == "fp32":
            return "An fp32 MLProgram never reaches the Neural Engine, so Core ML will compute on the CPU."
        return None

    def _cache_options(self, folder: str) -> dict[str, object]:
        return {"model_cache_directory": folder}
