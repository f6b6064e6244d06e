"""Frozen records of what is known: the model, the host, and what was measured."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.facts.model import ModelHints
else:  # a path on a CPU host is decided without building this class
    __getattr__ = lazy_exports(__name__, {"ModelHints": "model"})

__all__ = ["ModelHints"]
