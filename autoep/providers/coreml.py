"""Apple's Neural Engine, GPU and CPU, through Core ML."""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import attrs

from autoep.facts.fit import FitQuery
from autoep.facts.host import Device
from autoep.providers.base import HALF_PRECISIONS, Lowering, Provider, Variant
from autoep.providers.options import folder, option


@attrs.frozen(kw_only=True)
class CoreMl(Provider):
    """Options of the Core ML provider."""

    kind = "coreml"
    label = "Core ML"
    install = "It needs an Apple device; on macOS the plain onnxruntime wheel has it."
    vendor = "apple"
    variants: ClassVar[Mapping[str, Variant]] = {
        "ane": Variant("Core ML (Neural Engine)", {"compute_units": "CPUAndNeuralEngine"}, "npu"),
        "gpu": Variant("Core ML (GPU)", {"compute_units": "CPUAndGPU"}, "gpu"),
        "all": Variant("Core ML (all units)", {"compute_units": "ALL"}, None),
        "cpu": Variant("Core ML (CPU only)", {"compute_units": "CPUOnly"}, "cpu"),
    }

    model_format: Literal["NeuralNetwork", "MLProgram"] | None = option(
        key="ModelFormat", unset_means=("NeuralNetwork",)
    )
    compute_units: Literal["ALL", "CPUAndGPU", "CPUAndNeuralEngine", "CPUOnly"] | None = option(
        key="MLComputeUnits", unset_means=("ALL", "CPUAndNeuralEngine")
    )
    enable_on_subgraphs: bool | None = option(key="EnableOnSubgraphs")
    require_static_input_shapes: bool | None = option(key="RequireStaticInputShapes", unset_means=(False,))
    specialization_strategy: Literal["Default", "FastPrediction"] | None = option(key="SpecializationStrategy")
    allow_low_precision_accumulation_on_gpu: bool | None = option(key="AllowLowPrecisionAccumulationOnGPU")
    model_cache_directory: str | None = folder(key="ModelCacheDirectory")

    def _stated(self) -> Self:
        """The format decides device and precision, so it is always stated; unset, it is ORT's default."""
        return self._filled({"model_format": "NeuralNetwork"})

    def _fit_query(self) -> FitQuery:
        return FitQuery(
            f"coreml-{(self.model_format or 'NeuralNetwork').lower()}",
            static_only=bool(self.require_static_input_shapes),
            subgraphs=bool(self.enable_on_subgraphs),
        )

    def _lowerings(self, precision: str | None, device: Device | None) -> list[Lowering]:
        summed = Lowering("the GPU sums in fp16", "fast", ("allow_low_precision_accumulation_on_gpu",))
        return self._format_lowerings(precision) + [summed] * bool(self.allow_low_precision_accumulation_on_gpu)

    def _format_lowerings(self, precision: str | None) -> list[Lowering]:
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
