"""Whether a quantised file's answers hold, judged in terms that suit the output."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoep.facts.trials import Agreement, Measure

Answers = Sequence[Sequence[Any]]  # the outputs of each call

_PICKS_A_CLASS = ("question-answering", "fill-mask", "text-generation", "speech-recognition")


def measure_for(task: str | None, outputs: Sequence[Any]) -> Measure:
    if task is None or not any(map(_has_rows, outputs)):
        return "relative error"
    if task.endswith("-embedding"):
        return "cosine similarity"
    return "top-1 agreement" if task.endswith("-classification") or task in _PICKS_A_CLASS else "relative error"


def cosine_similarity(reference: Answers, answers: Answers) -> Agreement:
    """The mean over the vectors, for the output where that is lowest."""
    means = []
    for expected, actual in _rows(reference, answers):
        lengths = np.linalg.norm(expected, axis=1) * np.linalg.norm(actual, axis=1)
        are_equal = (expected == actual).all(axis=1).astype(np.float64)  # for vectors of zeros
        means.append(np.divide((expected * actual).sum(axis=1), lengths, out=are_equal, where=lengths > 0).mean())
    return Agreement("cosine similarity", round(float(min(means, default=1)), 4))


def top_1_agreement(reference: Answers, answers: Answers, near_tie: float = 0) -> Agreement:
    """Of the first output with scores. A class that the reference puts within `near_tie` of its best agrees too."""
    for expected, actual in _rows(reference, answers):
        chosen = np.take_along_axis(expected, actual.argmax(axis=1)[:, None], axis=1)[:, 0]
        margin = near_tie * np.sqrt(np.mean(np.square(expected)))
        return Agreement("top-1 agreement", round(float(np.mean(expected.max(axis=1) - chosen <= margin)), 4))
    return Agreement("top-1 agreement", 1.0)


def _has_rows(output: object) -> bool:
    if not isinstance(output, np.ndarray):
        return False
    return output.dtype.kind == "f" and output.size > 0 and output.ndim > 0 and output.shape[-1] > 1


def _rows(reference: Answers, answers: Answers) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """For each output with vectors on its last axis, those of all the calls. Masked scores count as the lowest."""
    for index in range(len(reference[0])):
        pairs = [(one[index], other[index]) for one, other in zip(reference, answers, strict=True)]
        pairs = [(one, other) for one, other in pairs if _has_rows(one)]
        if pairs:
            width = max(one.shape[-1] for one, _ in pairs)
            expected, actual = (np.concatenate([_flat(pair[side], width) for pair in pairs]) for side in (0, 1))
            yield expected, actual


def _flat(output: NDArray[Any], width: int) -> NDArray[np.float64]:
    rows = output.astype(np.float64).reshape(-1, output.shape[-1])
    is_score = np.abs(rows) < 1e30
    lowest = rows[is_score].min(initial=0)
    return np.pad(np.where(is_score, rows, lowest), ((0, 0), (0, width - rows.shape[1])), constant_values=lowest)
