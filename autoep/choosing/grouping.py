"""Which files are variants of one model, judged by their graphs."""

from collections.abc import Iterable, Sequence

from autoep._support.text import listing
from autoep.choosing.finding import ModelFile
from autoep.choosing.forms import is_quantized
from autoep.choosing.policy import policy
from autoep.facts.model import ModelHints
from autoep.facts.parts import TensorInfo
from autoep.facts.shapes import shape_text


def group_variants(files: Iterable[ModelFile]) -> list[list[ModelFile]]:
    groups: list[list[ModelFile]] = []
    # Likeness is not transitive, so the graphs themselves set the order in which files are placed.
    for file in sorted(files, key=lambda file: (is_quantized(file.hints), file.hints.fingerprint)):
        home = next((group for group in groups if not what_differs([file], group)), None)
        if home is None:
            groups.append([file])
        else:
            home.append(file)
    return sorted((sorted(group, key=lambda file: file.path) for group in groups), key=lambda group: group[0].path)


def what_differs(ones: Iterable[ModelFile], others: Sequence[ModelFile]) -> str:
    """Why two groups are apart."""
    return next(filter(None, (_difference(one.hints, other.hints) for one in ones for other in others)), "")


def _difference(one: ModelHints, other: ModelHints) -> str | None:
    if not _same_tensors(one.inputs, other.inputs, widths=False):
        return f"their inputs differ ({_shown(one.inputs)}, against {_shown(other.inputs)})"
    if not _same_tensors(one.outputs, other.outputs, widths=True):
        return f"their outputs differ ({_shown(one.outputs)}, against {_shown(other.outputs)})"
    if not _agree(one.task, other.task):
        return "their tasks differ"
    # A quantiser may pack or copy shared weights, which changes their count but not the work.
    requantized = (is_quantized(one) or is_quantized(other)) and bool(one.macs) and _close(one.macs, other.macs)
    return None if _close(one.parameters, other.parameters) or requantized else "their numbers of weights differ"


def _shown(tensors: Iterable[TensorInfo] | None) -> str:
    return listing((tensor.name + shape_text(tensor.shape) for tensor in tensors or ()), 4) or "none"


def _same_tensors(ones: Iterable[TensorInfo] | None, others: Iterable[TensorInfo] | None, *, widths: bool) -> bool:
    first, second = ({tensor.name: tensor.shape for tensor in tensors or ()} for tensors in (ones, others))
    if first.keys() != second.keys():
        return False
    for name, one in first.items():
        if one is None or (other := second[name]) is None:
            continue
        last_sizes = {size for size in (*one[-1:], *other[-1:]) if isinstance(size, int)}  # classes, or features
        if len(one) != len(other) or (widths and len(last_sizes) > 1):
            return False
    return True


def _agree(one: object, other: object) -> bool:
    return one is None or other is None or one == other


def _close(one: int | None, other: int | None) -> bool:
    return one is not None and other is not None and abs(one - other) <= policy().size_tolerance * max(one, other)
