"""Whether ONNX Runtime can open a model, told from the file and the registries of its release."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.analysis.loading.faults import find_faults
else:  # most models have none
    __getattr__ = lazy_exports(__name__, {"find_faults": "faults"})

__all__ = ["find_faults"]
