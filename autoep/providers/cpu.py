"""ONNX Runtime's own CPU provider."""

from typing import Literal

import attrs

from autoep.providers.base import Provider
from autoep.providers.options import option


@attrs.frozen(kw_only=True)
class Cpu(Provider):
    """The CPU ends every chain. ORT ignores its options: threads and memory belong to `SessionConfig`."""

    kind = "cpu"

    arena_extend_strategy: Literal["kNextPowerOfTwo", "kSameAsRequested"] | None = option()
