"""How far the outputs of a run are from those of a reference run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autoep._support.text import quoted
from autoep.facts.shapes import shape_text
from autoep.samples.tolerance import EXACT

_ROUNDING = 2.0**-22  # what float32 leaves of a sigmoid or softmax that should be 0
_MASKED = -1e30  # a score below this stands for minus infinity, and would drown the others in a norm
_LABEL_SLACK = 2  # lower precision flips near ties, and each flip counts in full
_LIKE_MAGNITUDE = 4
_FEWEST_FOR_MAGNITUDE = 16  # a few random values can be of any size


class OutputDifference(NamedTuple):
    error: float  # the worst of any output; infinite where they cannot be compared
    wrong: str | None = None


def compare(
    reference: Sequence[Any],
    outputs: Sequence[Any],
    tolerance: float,
    *,
    names: Sequence[str] = (),
    loose: bool = False,
    for_floats: float | None = None,
) -> OutputDifference:
    """Compare two results of `session.run`: floats by relative L2 distance, the rest by the share that differs.

    `loose` is for a model with random operators. It asks only for the same rank, finite values and a like
    magnitude, and the error of outputs that pass is 0. `for_floats` is another tolerance for float tensors.
    """
    if len(outputs) != len(reference):
        return OutputDifference(math.inf, f"there are {len(outputs)} outputs where the reference has {len(reference)}")
    found = []
    for index, (expected, actual) in enumerate(zip(reference, outputs, strict=True)):
        is_float = isinstance(expected, np.ndarray) and expected.dtype.kind == "f"
        error, wrong = _values(expected, actual, for_floats if for_floats and is_float else tolerance, loose)
        found.append(OutputDifference(error, wrong and f"output {quoted(names[index]) if names else index} {wrong}"))
    return _worst(found)


def _worst(found: Iterable[OutputDifference]) -> OutputDifference:
    ordered = sorted(found, key=lambda difference: -difference.error)
    return OutputDifference(
        ordered[0].error if ordered else 0.0,
        next((difference.wrong for difference in ordered if difference.wrong), None),
    )


def _values(expected: Any, actual: Any, tolerance: float, loose: bool) -> OutputDifference:
    if _form(expected) != _form(actual):
        return OutputDifference(math.inf, f"is {_form(actual)} where the reference is {_form(expected)}")
    if expected is None:
        return OutputDifference(0.0)
    if isinstance(expected, Mapping):
        if expected.keys() != actual.keys():
            return OutputDifference(math.inf, "has other keys than the reference")
        expected, actual = list(expected.values()), [actual[key] for key in expected]
    elif isinstance(expected, list | tuple):
        if len(expected) != len(actual) and not (loose and expected and actual):
            return OutputDifference(math.inf, f"has {len(actual)} items where the reference has {len(expected)}")
        return _worst(_values(one, other, tolerance, loose) for one, other in zip(expected, actual, strict=False))
    return _tensors(np.asarray(expected), np.asarray(actual), tolerance, loose)


def _form(value: Any) -> str:
    if isinstance(value, Mapping):
        return "a map"
    return "absent" if value is None else "a sequence" if isinstance(value, list | tuple) else "a tensor"


def _tensors(expected: NDArray[Any], actual: NDArray[Any], tolerance: float, loose: bool) -> OutputDifference:
    if actual.ndim != expected.ndim or (actual.shape != expected.shape and not loose):
        shapes = f"{shape_text(actual.shape)} where the reference has {shape_text(expected.shape)}"
        return OutputDifference(math.inf, f"has the shape {shapes}")
    if actual.dtype.kind != expected.dtype.kind and not {actual.dtype.kind, expected.dtype.kind} <= set("OU"):
        return OutputDifference(math.inf, f"is {actual.dtype.name} where the reference is {expected.dtype.name}")
    if loose:
        return _magnitudes(expected, actual) if expected.dtype.kind in "iuf" else OutputDifference(0.0)
    if expected.dtype.kind in "fc":
        return _floats(expected, actual, tolerance)
    share = int(np.count_nonzero(expected != actual)) / max(expected.size, 1)
    allowed = tolerance * (_LABEL_SLACK if tolerance > EXACT else 1)
    return OutputDifference(share, f"differs in {_percent(share)} of its values" if share > allowed else None)


def _floats(expected: NDArray[Any], actual: NDArray[Any], tolerance: float) -> OutputDifference:
    wide = np.result_type(expected, np.float64)
    expected, actual = (array.astype(wide).ravel() for array in (expected, actual))
    expected, actual = (np.where(array.real < _MASKED, -np.inf, array) for array in (expected, actual))
    finite = np.isfinite(expected)
    if not np.isfinite(actual[finite]).all():
        return OutputDifference(math.inf, "has NaN or infinite values where the reference is finite")
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return OutputDifference(math.inf, "lacks the NaN or infinite values that the reference has")
    expected, actual = expected[finite], actual[finite]
    gap = _root_mean_square(np.maximum(np.abs(actual - expected) - _ROUNDING, 0))
    if gap and not actual.any():
        return OutputDifference(1.0, "is all zeros where the reference is not")
    error = gap / (_root_mean_square(expected) or 1)
    wrong = f"differs by {_percent(error)}, where {_percent(tolerance)} is allowed"
    return OutputDifference(error, wrong if error > tolerance else None)


def _magnitudes(expected: NDArray[Any], actual: NDArray[Any]) -> OutputDifference:
    if np.isfinite(expected).all() and not np.isfinite(actual).all():
        return OutputDifference(math.inf, "has NaN or infinite values where the reference is finite")
    usual, found = (_root_mean_square(array[np.isfinite(array)].astype(np.float64)) for array in (expected, actual))
    if expected.size < _FEWEST_FOR_MAGNITUDE or not usual or 1 / _LIKE_MAGNITUDE <= found / usual <= _LIKE_MAGNITUDE:
        return OutputDifference(0.0)
    return OutputDifference(
        abs(found / usual - 1), f"has values of about {found:.2g} where the reference has {usual:.2g}"
    )


def _root_mean_square(values: NDArray[Any]) -> float:
    sizes = np.abs(values)
    peak = float(sizes.max(initial=0))  # dividing by it keeps the squares from overflowing
    return peak and peak * math.sqrt(np.mean(np.square(sizes / peak)))


def _percent(share: float) -> str:
    return f"{share * 100:.3g}%"
