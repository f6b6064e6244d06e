"""Each hint that takes a pass over the graph."""

from typing import TYPE_CHECKING

from autoep._support.lazy import lazy_exports

if TYPE_CHECKING:
    from autoep.analysis.hints.architecture import count_attention, find_architecture
    from autoep.analysis.hints.axes import find_free_axes, typical_shapes
    from autoep.analysis.hints.decoding import find_autoregression
    from autoep.analysis.hints.fingerprint import find_fingerprint
    from autoep.analysis.hints.image_size import first_excess, fitting_side, patch_size, sides_of_one_image, usual_side
    from autoep.analysis.hints.inputs import classify_inputs
    from autoep.analysis.hints.interface import describe_tensors, modality_evidence, shapes_evidence
    from autoep.analysis.hints.outputs import describe_outputs
    from autoep.analysis.hints.precision import find_precision
    from autoep.analysis.hints.stale_shapes import has_stale_shapes
    from autoep.analysis.hints.task.clues import Clues
    from autoep.analysis.hints.task.judge import find_task
    from autoep.analysis.hints.weights import count_parameters
    from autoep.analysis.hints.work import count_macs, divide_work, trace_call, work_evidence
else:  # a decision on a CPU host needs few of them, or none
    __getattr__ = lazy_exports(
        __name__,
        {
            "count_attention": "architecture",
            "find_architecture": "architecture",
            "find_free_axes": "axes",
            "typical_shapes": "axes",
            "find_autoregression": "decoding",
            "find_fingerprint": "fingerprint",
            "first_excess": "image_size",
            "fitting_side": "image_size",
            "patch_size": "image_size",
            "sides_of_one_image": "image_size",
            "usual_side": "image_size",
            "has_stale_shapes": "stale_shapes",
            "classify_inputs": "inputs",
            "describe_outputs": "outputs",
            "find_precision": "precision",
            "describe_tensors": "interface",
            "modality_evidence": "interface",
            "shapes_evidence": "interface",
            "Clues": "task.clues",
            "find_task": "task.judge",
            "count_parameters": "weights",
            "count_macs": "work",
            "divide_work": "work",
            "trace_call": "work",
            "work_evidence": "work",
        },
    )

__all__ = [
    "Clues",
    "classify_inputs",
    "count_attention",
    "count_macs",
    "count_parameters",
    "describe_outputs",
    "describe_tensors",
    "divide_work",
    "find_architecture",
    "find_autoregression",
    "find_fingerprint",
    "find_free_axes",
    "find_precision",
    "find_task",
    "first_excess",
    "fitting_side",
    "has_stale_shapes",
    "modality_evidence",
    "patch_size",
    "shapes_evidence",
    "sides_of_one_image",
    "trace_call",
    "typical_shapes",
    "usual_side",
    "work_evidence",
]
