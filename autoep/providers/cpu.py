"""ONNX Runtime's own CPU provider."""

import attrs

from autoep.providers.base import Provider


@attrs.frozen(kw_only=True)
class Cpu(Provider):
    """The CPU ends every chain. It has no options: threads and memory belong to `SessionConfig`."""

    kind = "cpu"
