"""Which files are variants of one model, judged by their graphs."""

from collections.abc import Iterable

from autoep.choosing.finding import ModelFile
from autoep.choosing.forms import is_quantized
from autoep.choosing.policy import policy
from autoep.facts.model import ModelHints
from autoep.facts.parts import TensorInfo


def group_variants(files: Iterable[ModelFile]) -> list[list[ModelFile]]:
    groups: list[list[ModelFile]] = []
    # Likeness is not transitive, so the graphs themselves set the order in which files are placed.
    for file in sorted(files, key=lambda file: (is_quantized(file.hints), file.hints.fingerprint)):
        home = next((group for group in groups if all(_alike(file.hints, member.hints) for member in group)), None)
        if home is None:
            groups.append([file])
        else:
            home.append(file)
    return sorted((sorted(group, key=lambda file: file.path) for group in groups), key=lambda group: group[0].path)


def _alike(one: ModelHints, other: ModelHints) -> bool:
    # A quantiser may pack or copy shared weights, which changes their count but not the work.
    requantized = (is_quantized(one) or is_quantized(other)) and bool(one.macs) and _close(one.macs, other.macs)
    return (
        _agree(one.task, other.task)
        and _same_tensors(one.inputs, other.inputs, widths=False)
        and _same_tensors(one.outputs, other.outputs, widths=True)
        and (_close(one.parameters, other.parameters) or requantized)
    )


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
