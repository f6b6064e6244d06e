"""Model files to graphs. Weights are stepped over, never loaded."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.graph.reading.diagnosis import diagnose
    from autoep.graph.reading.functions import AttributeReference, Function, inline_functions
    from autoep.graph.reading.ort_file import read_ort
    from autoep.graph.reading.proto import content_pieces, without_weights
else:  # an ordinary .onnx file needs none of these
    __getattr__ = lazy_exports(
        __name__,
        {
            "diagnose": "diagnosis",
            "AttributeReference": "functions",
            "Function": "functions",
            "inline_functions": "functions",
            "read_ort": "ort_file",
            "content_pieces": "proto",
            "without_weights": "proto",
        },
    )

__all__ = [
    "AttributeReference",
    "Function",
    "content_pieces",
    "diagnose",
    "inline_functions",
    "read_ort",
    "without_weights",
]
