"""The role of each free axis, and the size that it typically has."""

import re
from collections.abc import Iterator, Mapping

from autoep.analysis.hints.inputs import Input, of_kind, words
from autoep.facts.parts import FreeAxis
from autoep.facts.shapes import Range, Sizes
from autoep.facts.traits import AxisRole
from autoep.graph.tracing.call import Dims

TOKENS = 128
IMAGE_SIDE = 224
LINE_WIDTH = 320  # of an image whose height alone is fixed
SAMPLES = 16_000
STREAMED_SAMPLES = 512
FRAMES = 300
PADDED_FRAMES = 3000  # an encoder that convolves along time takes 30 seconds at once

_ROLE_WORDS: dict[AxisRole, set[str]] = {
    "batch": {"batch", "batchsize", "bs"},
    "spatial": {"height", "width"},
    "channels": {"channels", "channel", "feature"},
    "sequence": {"sequence", "seq", "length", "len", "time", "tokens", "samples", "frames", "steps"},
}


def find_free_axes(inputs: list[Input], pinnable: set[str]) -> tuple[FreeAxis, ...]:
    found = [(model_input, index, name, _role(model_input, index, name)) for model_input, index, name in _free(inputs)]
    by_name: dict[str | None, AxisRole] = {
        name: role for _, _, name, role in reversed(found) if role and name in pinnable
    }
    return tuple(
        FreeAxis(model_input.name, index, name, role or by_name.get(name), name in pinnable)
        for model_input, index, name, role in found
    )


def _free(inputs: list[Input]) -> Iterator[tuple[Input, int, str | None]]:
    for model_input in inputs:
        yield from (
            (model_input, index, axis)
            for index, axis in enumerate(model_input.type.shape or ())
            if not isinstance(axis, int)
        )


def _role(model_input: Input, index: int, name: str | None) -> AxisRole | None:
    rank, said = len(model_input.type.shape or ()), words(name or "")
    if index == model_input.width_axis:
        return "channels"
    if model_input.kind == "image":
        return "batch" if index == 0 and rank > 3 else "spatial"
    if named := next((role for role, names in _ROLE_WORDS.items() if said & names), None):
        return "batch" if named == "sequence" and index == 0 and rank > 1 and "samples" in said else named
    if model_input.kind == "state":
        return "batch"
    if index == 0 and (rank > 1 or model_input.kind == "other"):
        return "batch"
    if model_input.kind == "tokens" and rank == 1:  # one text, or a batch of ids
        return None
    is_mask = model_input.type.name in ("int32", "int64", "bool") and rank == 2
    return "sequence" if model_input.kind != "other" or is_mask else None


def typical_shapes(
    inputs: list[Input], free_axes: tuple[FreeAxis, ...], sizes: Sizes, image_side: int | None = None
) -> dict[str, Dims]:
    """A whole shape for each input: the caller's usual sizes, and typical ones for the rest.

    With no `image_side` the sizes are nominal. Tuning results are bound to the work at those, so they must not change.
    """
    by_input = {model_input.name: model_input for model_input in inputs}
    decoding, streaming = bool(of_kind(inputs, "cache")), bool(of_kind(inputs, "state"))
    given = {
        (name, index): size.opt
        for name, axes in sizes.free_inputs.items()
        for index, size in enumerate(axes or ())
        if isinstance(size, Range)
    }
    chosen = dict(given)
    by_name = {axis.name: given[axis.input, axis.index] for axis in free_axes if (axis.input, axis.index) in given}
    # The inputs whose kind is known go first, so that a mask follows the tokens whose axis it shares.
    for axis in sorted(free_axes, key=lambda axis: (by_input[axis.input].kind == "other", "+" in (axis.name or ""))):
        size = _sum_of_terms(axis.name or "", by_name) or _typical(axis, by_input[axis.input], decoding, streaming)
        if image_side and axis.role == "spatial":
            size = image_side
        shared = axis.name not in (None, "?") and by_input[axis.input].kind != "image"
        chosen.setdefault((axis.input, axis.index), by_name.setdefault(axis.name, size) if shared else size)
    shapes = {}
    for model_input in inputs:
        declared = (
            model_input.type.shape if model_input.type.shape is not None else sizes.free_inputs.get(model_input.name)
        )
        if declared is not None:
            shapes[model_input.name] = tuple(
                size if isinstance(size, int) else chosen[model_input.name, index]
                for index, size in enumerate(declared)
            )
    return shapes


def _sum_of_terms(name: str, by_name: Mapping[str | None, int]) -> int | None:
    """An axis named by a formula, such as `past_sequence_length + 1`."""
    terms = [term.strip() for term in name.split("+")]
    sizes = [int(term) if re.fullmatch(r"[0-9]{1,9}", term) else by_name.get(term, 0) for term in terms]
    return sum(sizes) if len(terms) > 1 and all(sizes) else None


def _typical(axis: FreeAxis, model_input: Input, decoding: bool, streaming: bool) -> int:
    if axis.role == "channels":
        return model_input.width or 1
    if axis.role == "spatial":
        height = (model_input.type.shape or ())[axis.index - 1]
        return (
            LINE_WIDTH
            if isinstance(height, int) and axis.index - 1 != model_input.width_axis and height > 1
            else IMAGE_SIDE
        )
    if axis.role != "sequence":
        return 1
    if model_input.kind == "waveform":
        return STREAMED_SAMPLES if streaming else SAMPLES
    if model_input.kind == "spectrogram":
        return (
            PADDED_FRAMES
            if model_input.width_axis == 1 and {"input", "features"} <= words(model_input.name)
            else FRAMES
        )
    if decoding and model_input.kind in ("tokens", "cache"):  # one new token after the others
        return 1 if model_input.kind == "tokens" else TOKENS - 1
    return 1 if decoding and "embeds" in model_input.name else TOKENS
