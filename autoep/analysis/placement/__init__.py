"""Predicts which nodes a provider would take, and in how many partitions, without opening a session."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.analysis.placement.predictor import Predictor
else:  # a decision on a CPU host does not need it
    __getattr__ = lazy_exports(__name__, {"Predictor": "predictor"})

__all__ = ["Predictor"]
