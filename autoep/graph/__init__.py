"""A model graph without its weights, and what can be worked out from it. Nothing here does I/O."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.graph.flow import Flow
    from autoep.graph.renaming import renamed_model
else:  # few decisions need these
    __getattr__ = lazy_exports(__name__, {"Flow": "flow", "renamed_model": "renaming"})

__all__ = ["Flow", "renamed_model"]
