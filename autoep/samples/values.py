"""Plausible values for one input, by its use in the graph and then by its name."""

import math
import zlib
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from autoep.analysis.hints.inputs import Input, of_kind, words
from autoep.samples.sizes import CallLayout
from autoep.samples.usage import Usage

_SAMPLE_RATE = 16_000
_IMAGE_SIDE = 512
_SMALLEST_VOCABULARY = 20
_MOST_SETTINGS = 4  # an input with no more values than this is a setting, not data
_TEXTS = ("the quick brown fox", "good morning", "rain is likely after noon", "seven", "a small red house")
_LENGTH_WORDS = {"len", "lens", "length", "lengths", "seqlen", "seqlens"}
_FACTOR_WORDS = {"speed", "scale", "scales", "temperature", "penalty", "factor", "ratio", "alpha"}


class Doubt(IntEnum):
    """How likely a generated value is to be one that the model cannot take."""

    BY_GRAPH = 0
    BY_NAME = 1
    ANY_DATA = 2
    GUESSED = 3


def make_values(
    model_input: Input, usage: Usage, layout: CallLayout, dtype: "np.dtype[Any]", call: int
) -> tuple[NDArray[Any], Doubt]:
    # Seeded by name, so that supplying one input leaves the others as they were.
    random = np.random.default_rng([call, zlib.crc32(model_input.name.encode(errors="replace"))])
    shape = layout.shapes[model_input.name]
    values: ArrayLike
    if dtype.kind == "O":
        values, doubt = random.choice(_TEXTS, shape), Doubt.GUESSED
    elif model_input.kind in ("image", "waveform"):
        values, doubt = _signal(model_input, usage, shape, dtype, random), Doubt.BY_GRAPH
    elif found := _described(model_input, usage, layout, dtype, random):
        values, doubt = found
    elif dtype.kind == "f":
        values, doubt = _floats(model_input, usage, shape, random)
    elif dtype.kind != "b" and dtype.itemsize == 1:  # bytes, or quantised data
        values, doubt = random.integers(0, np.iinfo(dtype).max, shape), Doubt.ANY_DATA
    else:  # 1 is a true flag, a mask's "attend" and a valid count; 0 is the one index that is always there
        values, doubt = int(not usage.indexes), Doubt.GUESSED
    return np.broadcast_to(values, shape).astype(dtype, order="C"), doubt


def _described(
    model_input: Input, usage: Usage, layout: CallLayout, dtype: "np.dtype[Any]", random: np.random.Generator
) -> tuple[ArrayLike, Doubt] | None:
    """The values of an input that points into a table or describes other inputs, and so has few valid ones."""
    shape, said = layout.shapes[model_input.name], words(model_input.name)
    rows, whole = usage.rows or model_input.vocabulary, dtype.kind in "iu"
    if whole and said & {"position", "positions", "pos"} and shape:
        return np.minimum(np.arange(shape[-1]) + layout.past, (rows or math.inf) - 1), Doubt.BY_NAME
    if whole and said & {"type", "segment"} and rows < _SMALLEST_VOCABULARY:  # one sentence is all segment 0
        return 0, Doubt.BY_NAME
    if rows and ("mask" not in said or usage.rows):
        most = min(rows, np.iinfo(dtype).max) if whole else rows
        return random.integers(min(1, most - 1), most, shape), Doubt.BY_GRAPH  # 0 is usually padding
    if said & {"mask", "masks"}:
        inverted = usage.is_attention_bias if dtype.kind == "f" else dtype.kind == "b" and "padding" in said
        return int(not inverted), Doubt.BY_NAME
    if dtype.kind == "b":
        return None
    if len(shape) <= 1 and (usage.is_length or said & _LENGTH_WORDS) and not said & _FACTOR_WORDS:
        return _length(model_input, layout), Doubt.BY_NAME
    if math.prod(shape) == 1 and whole and usage.equals:
        return max(usage.equals), Doubt.BY_NAME
    if "sr" in said or "samplerate" in said or ("rate" in said and said & {"sample", "sampling"}):
        return _SAMPLE_RATE, Doubt.BY_NAME
    if shape[-1:] == (2,) and said & {"size", "sizes", "shape", "hw"}:
        return _image_sides(layout), Doubt.BY_NAME
    if whole and len(shape) > 1 and said & {"ids", "tokens"}:
        return random.integers(1, _SMALLEST_VOCABULARY, shape), Doubt.GUESSED
    return None


def _length(length: Input, layout: CallLayout) -> int:
    said = words(length.name)
    if said & {"past", "cache", "cached"}:
        return layout.past
    if layout.past:
        return (
            layout.past + layout.new - (1 if "seqlens" in said else 0)
        )  # fused attention takes the index of the last token
    measured = max(
        (
            model_input
            for model_input in layout.inputs
            if len(layout.shapes.get(model_input.name, ())) > 1 or model_input.kind == "waveform"
        ),
        key=lambda model_input: (
            len(words(model_input.name) & said),
            model_input.kind not in ("other", "state", "cache"),
        ),
        default=None,
    )
    return layout.length_of(measured) if measured else 1


def _image_sides(layout: CallLayout) -> list[int]:
    for image in of_kind(layout.inputs, "image"):
        if shape := layout.shapes.get(image.name):
            return [size for index, size in enumerate(shape) if index != image.width_axis][-2:]
    return [_IMAGE_SIDE, _IMAGE_SIDE]


def _signal(
    model_input: Input, usage: Usage, shape: tuple[int, ...], dtype: "np.dtype[Any]", random: np.random.Generator
) -> ArrayLike:
    """Make waves under noise. Pure noise averages out in the first layers, and leaves little to compare."""
    values = random.random(shape, np.float32) * 0.4 - 0.2
    for index, size in enumerate(shape):
        wave = np.sin(np.arange(size) * random.uniform(0.05, 0.2) + random.uniform(0, math.tau)) * 0.8 / len(shape)
        values += wave.reshape(size, *[1] * (len(shape) - index - 1))
    if model_input.kind == "waveform" and dtype.kind != "u":
        return values * 0.5 * (1 if dtype.kind == "f" else np.iinfo(dtype).max)
    white = (255 if usage.is_scaled_from_bytes else 1) if dtype.kind == "f" else min(255, np.iinfo(dtype).max)
    return np.asarray((values + 1) / 2 * white)


def _floats(
    model_input: Input, usage: Usage, shape: tuple[int, ...], random: np.random.Generator
) -> tuple[ArrayLike, Doubt]:
    if model_input.kind == "other" and math.prod(shape) <= _MOST_SETTINGS and math.prod(shape[1:]) <= 2:
        if usage.is_factor or words(model_input.name) & _FACTOR_WORDS:
            return 1.0, Doubt.BY_NAME
        return random.uniform(0.25, 0.75, shape), Doubt.GUESSED
    doubt = Doubt.ANY_DATA if model_input.kind == "other" else Doubt.BY_GRAPH
    if usage.needs_positive:
        return random.uniform(0.5, 1.5, shape), doubt
    return random.standard_normal(shape, np.float32) * (1 if model_input.kind == "spectrogram" else 0.2), doubt
