"""Frozen records of what is known: the model, the host, and what was measured."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.facts.model import ModelHints
    from autoep.facts.view import CorrectedModel, DescribedModel
else:  # a plain path on a CPU host is decided without building these classes
    __getattr__ = lazy_exports(__name__, {"ModelHints": "model", "CorrectedModel": "view", "DescribedModel": "view"})

__all__ = ["CorrectedModel", "DescribedModel", "ModelHints"]
