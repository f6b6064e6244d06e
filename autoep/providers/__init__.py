"""Typed configs for execution providers. Pass one, or a list of them, as `autoep.select(model, provider=...)`."""

from autoep.providers.coreml import CoreMl
from autoep.providers.cpu import Cpu
from autoep.providers.cuda import Cuda
from autoep.providers.registry import from_dict
from autoep.providers.session import SessionConfig
from autoep.providers.tensorrt import TensorRt

__all__ = ["CoreMl", "Cpu", "Cuda", "SessionConfig", "TensorRt", "from_dict"]
