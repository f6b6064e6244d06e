"""Choose ONNX Runtime execution providers for this model on this machine.

plan = autoep.select("model.onnx")
session = onnxruntime.InferenceSession("model.onnx", plan.session_options(), providers=plan)
"""

from autoep import providers
from autoep._version import __version__
from autoep.api import inspect, select
from autoep.errors import AutoEPError
from autoep.facts.host import Host
from autoep.facts.model import ModelHints
from autoep.facts.shapes import Range
from autoep.plan.plan import Plan
from autoep.rulebook.loader import load_rules

__all__ = [
    "AutoEPError",
    "Host",
    "ModelHints",
    "Plan",
    "Range",
    "__version__",
    "inspect",
    "load_rules",
    "providers",
    "select",
]
