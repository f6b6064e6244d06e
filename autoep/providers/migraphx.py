"""AMD GPUs, through programs that MIGraphX compiles for one set of shapes."""

from typing import Literal

import attrs

from autoep.facts.host import Device
from autoep.providers.base import HALF_PRECISIONS, Lowering, Objection, Provider
from autoep.providers.options import count, device_number, folder, option, path

_CANCEL_EACH_OTHER = (("fp16", "bf16"), ("fp8", "int8"))
_CALIBRATED = "it needs a calibration table for the model"


@attrs.frozen(kw_only=True)
class MiGraphX(Provider):
    """Options of the MIGraphX provider, under ORT's own key names."""

    kind = "migraphx"
    label = "MIGraphX"
    install = "It needs an AMD GPU with ROCm, and onnxruntime-migraphx in place of onnxruntime."
    systems = ("linux",)
    vendor = "amd"

    device_id: int | None = device_number()
    migraphx_fp16_enable: bool | None = option()
    migraphx_bf16_enable: bool | None = option(since="1.23")
    migraphx_fp8_enable: bool | None = option(since="1.23", caller_only=_CALIBRATED)
    migraphx_int8_enable: bool | None = option(caller_only=_CALIBRATED)
    migraphx_int8_calibration_table_name: str | None = path()
    migraphx_int8_use_native_calibration_table: bool | None = option()
    migraphx_exhaustive_tune: bool | None = option()
    migraphx_model_cache_dir: str | None = folder(since="1.23")
    migraphx_mem_limit: int | None = count(0, 2**64 - 1, since="1.23")
    migraphx_arena_extend_strategy: Literal["kNextPowerOfTwo", "kSameAsRequested"] | None = option(since="1.23")

    def _lowerings(self, precision: str | None, device: Device | None) -> list[Lowering]:
        return [
            Lowering(f"MIGraphX computes in {kind}", "fast", (_switch(kind),))
            for pair in _CANCEL_EACH_OTHER
            for kind in pair
            if getattr(self, _switch(kind)) and not (kind == precision and kind in HALF_PRECISIONS)
        ]

    def _cache_options(self, folder: str) -> dict[str, object]:
        return {"migraphx_model_cache_dir": folder}

    def _conflicts(self, device: Device | None) -> list[Objection]:
        return [
            Objection(f"{' and '.join(pair)} cancel each other. Turn on one.", tuple(map(_switch, pair)))
            for pair in _CANCEL_EACH_OTHER
            if all(getattr(self, _switch(kind)) for kind in pair)
        ]


def _switch(kind: str) -> str:
    return f"migraphx_{kind}_enable"
