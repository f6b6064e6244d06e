"""Typed configs for execution providers. Pass one, or a list of them, as `autoep.select(model, provider=...)`."""

from typing import TYPE_CHECKING

from autoep.providers.registry import from_dict
from autoep.providers.session import SessionConfig

if TYPE_CHECKING:
    from autoep.providers.coreml import CoreMl
    from autoep.providers.cpu import Cpu
    from autoep.providers.cuda import Cuda
    from autoep.providers.directml import DirectMl
    from autoep.providers.migraphx import MiGraphX
    from autoep.providers.nnapi import Nnapi
    from autoep.providers.onednn import OneDnn
    from autoep.providers.openvino import OpenVino
    from autoep.providers.qnn import Qnn
    from autoep.providers.rocm import Rocm
    from autoep.providers.tensorrt import TensorRt
    from autoep.providers.tensorrt_rtx import TensorRtRtx
    from autoep.providers.vitisai import VitisAi
    from autoep.providers.webgpu import WebGpu
    from autoep.providers.xnnpack import Xnnpack
else:

    def __getattr__(name: str) -> type:
        """Each config is built when it is first used, which keeps `import autoep` light."""
        from autoep.providers.names import KINDS
        from autoep.providers.registry import config_class

        for kind, names in KINDS.items():
            if names.config == name:
                return config_class(kind)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "CoreMl",
    "Cpu",
    "Cuda",
    "DirectMl",
    "MiGraphX",
    "Nnapi",
    "OneDnn",
    "OpenVino",
    "Qnn",
    "Rocm",
    "SessionConfig",
    "TensorRt",
    "TensorRtRtx",
    "VitisAi",
    "WebGpu",
    "Xnnpack",
    "from_dict",
]
