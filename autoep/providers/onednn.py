"""Intel's CPU kernels."""

from typing import Self

import attrs

from autoep.providers.base import Provider
from autoep.providers.options import count


@attrs.frozen(kw_only=True)
class OneDnn(Provider):
    """Options of the oneDNN provider."""

    kind = "onednn"
    label = "oneDNN"
    install = "It needs a build of ONNX Runtime made with --use_dnnl."
    hardware = "cpu"

    num_of_threads: int | None = count(0, 4096)

    def _with_threads(self, threads: int) -> Self:
        return self._filled({"num_of_threads": threads})
