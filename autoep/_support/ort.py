"""The one place that imports ONNX Runtime, which may be absent or broken, and takes long to import."""

from typing import TYPE_CHECKING, Any

from autoep._support.forking import no_fork

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, OrtEpDevice, SessionOptions

__all__ = ["InferenceSession", "OrtEpDevice", "SessionOptions", "import_onnxruntime"]


def import_onnxruntime() -> Any:
    """The module. A broken native library raises whatever it likes."""
    with no_fork:
        import onnxruntime

    return onnxruntime
