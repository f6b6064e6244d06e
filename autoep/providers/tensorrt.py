"""NVIDIA GPUs, through compiled TensorRT engines."""

import re
from typing import Self

import attrs

from autoep.facts.host import Device
from autoep.facts.shapes import Range, Sizes
from autoep.providers.base import HALF_PRECISIONS, Lowering, Objection, Provider
from autoep.providers.cuda import uses_tf32
from autoep.providers.options import count, folder, option
from autoep.text import quoted

_PROFILES = ("trt_profile_min_shapes", "trt_profile_opt_shapes", "trt_profile_max_shapes")
_PROFILE_ENTRY = r"[^:,]+:[0-9]+(x[0-9]+)*"


def fits_a_profile(name: str) -> bool:
    """ORT splits a profile at every `:` and `,`, and has no quoting."""
    return bool(name) and name.isprintable() and not {":", ","} & set(name)


def _check_profile(text: str) -> None:
    if not all(re.fullmatch(_PROFILE_ENTRY, entry) for entry in text.split(",")):
        raise ValueError(f"expected shapes such as 'ids:1x64,mask:1x64', got {quoted(text)}.")


@attrs.frozen(kw_only=True)
class TensorRt(Provider):
    """Options of the TensorRT provider, under ORT's own key names."""

    kind = "tensorrt"
    ort_name = "TensorrtExecutionProvider"
    label = "TensorRT"
    install = "It needs an NVIDIA GPU, TensorRT 10, and onnxruntime-gpu in place of onnxruntime."
    vendor = "nvidia"
    booleans = ("False", "True")  # "0" and "1" are errors here

    device_id: int | None = count()
    trt_fp16_enable: bool | None = option()
    trt_layer_norm_fp32_fallback: bool | None = option()
    trt_engine_cache_enable: bool | None = option()
    trt_engine_cache_path: str | None = folder()
    trt_timing_cache_enable: bool | None = option()
    trt_timing_cache_path: str | None = folder()
    trt_profile_min_shapes: str | None = option(_check_profile)
    trt_profile_opt_shapes: str | None = option(_check_profile)
    trt_profile_max_shapes: str | None = option(_check_profile)

    def _lowerings(self, precision: str | None, device: Device | None) -> list[Lowering]:
        found = []
        if uses_tf32(precision, device):
            found.append(Lowering("TensorRT multiplies fp32 values as TF32, and has no switch for it", "native", ()))
        elif precision not in HALF_PRECISIONS:
            found.append(Lowering("TensorRT picks its own arithmetic", "native", ()))
        if self.trt_fp16_enable and precision != "fp16":
            found.append(Lowering("TensorRT computes in fp16", "fast", ("trt_fp16_enable",)))
        return found

    def _profiles(self) -> tuple[str | None, ...]:
        return tuple(getattr(self, name) for name in _PROFILES)

    def _with_sizes(self, sizes: Sizes) -> Self:
        # ORT wants a profile for every free input or for none.
        inputs = {name: axes for name, axes in sizes.free_inputs.items() if axes and None not in axes}
        complete = inputs and len(inputs) == len(sizes.free_inputs) and all(map(fits_a_profile, inputs))
        if not complete or any(self._profiles()):
            return self

        def profile(end: str) -> str:
            return ",".join(
                name + ":" + "x".join(str(getattr(axis, end) if isinstance(axis, Range) else axis) for axis in axes)
                for name, axes in inputs.items()
            )

        return self._filled({f"trt_profile_{end}_shapes": profile(end) for end in ("min", "opt", "max")})

    def _cache_options(self, folder: str) -> dict[str, object]:
        options: dict[str, object] = {}
        if self.trt_engine_cache_enable is not False:
            options |= {"trt_engine_cache_enable": True, "trt_engine_cache_path": folder}
        if self.trt_timing_cache_enable is not False:
            options |= {"trt_timing_cache_enable": True, "trt_timing_cache_path": folder}
        return options

    def _conflicts(self) -> list[Objection]:
        names = {frozenset(re.findall(r"([^:,]+):", profile or "")) for profile in self._profiles()}
        if len(names) > 1:
            return [Objection("The min, opt and max profiles must all be given, for the same inputs.", _PROFILES)]
        return []
