"""The task of a model whose outputs are laid out like the picture that it takes."""

from typing import NamedTuple

from autoep.analysis.hints.inputs import Input, of_kind
from autoep.analysis.hints.outputs import Output, is_embedding_width
from autoep.analysis.hints.task.clues import Clues, TaskVerdict, found, scores
from autoep.graph import operators as ops

_KEYPOINT_COUNTS = (17, 26, 133, 68, 98, 106)  # the COCO, Halpe and whole-body skeletons; the usual face markups
_SCENE_CLASS_COUNTS = (19, 21, 150)  # Cityscapes, Pascal VOC and ADE20K
_INTERPOLATIONS = {"Resize", "Upsample"}
_ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Clip", "HardSwish"}


class Map(NamedTuple):
    output: Output
    channels: int
    scale: float  # its height over the picture's


def map_task(clues: Clues, image: Input, sides: list[int]) -> TaskVerdict | None:
    maps = [laid_out for output in clues.outputs if (laid_out := _as_map(output, image, sides))]
    if verdict := _heads_on_one_grid(maps):
        return verdict
    for one in maps:
        if verdict := _picture(one, image) or _values_for_pixels(one, clues):
            return verdict
    if any(one.output.is_linear and not one.output.after & _ACTIVATIONS for one in maps):
        return TaskVerdict(None, "vision", "it takes an image, and its maps may be masks, heat maps or a picture")
    return None


def _as_map(output: Output, image: Input, sides: list[int]) -> Map | None:
    shape = output.shape
    if len(shape) == 5 and shape[2] == 1:  # a video of one frame
        shape = shape[:2] + shape[3:]
    if len(shape) not in (3, 4) or len(sides) != 2 or not all(sides) or not all(shape):
        return None
    layouts = [shape[-3:]]
    if len(shape) == 4:
        channels_last = (shape[3], *shape[1:3])
        layouts.insert(0 if image.width_axis == 3 else 1, channels_last)
    elif shape[2] == image.width:  # one picture, ready to be shown
        layouts.append((shape[2], *shape[:2]))
    for channels, height, width in layouts:
        scale = height / sides[0]
        if min(height, width) >= 4 and 0.75 < width / sides[1] / scale < 1.33 and (len(shape) == 4 or scale >= 0.5):
            return Map(output, channels, scale)
    return None


def _heads_on_one_grid(maps: list[Map]) -> TaskVerdict | None:
    """Each cell of a coarse grid has scores and, from other layers, a box's size or a point's offset."""
    coarse = [one for one in maps if one.scale <= 1 / 4 and one.scale == maps[0].scale]
    heads = [count for one in coarse for count in one.output.joined or (one.output.channels,) if count]
    if len(heads) < 2:
        return None
    if any(count >= min(_KEYPOINT_COUNTS) and 2 * count in heads for count in heads if not is_embedding_width(count)):
        return found("pose-estimation", "it takes an image, and gives heat maps with two offsets for each")
    if len(set(heads)) > 1 and (4 in heads or heads.count(2) >= 2):
        return found("object-detection", "it takes an image, and gives scores and a box for each cell of a grid")
    return None


def _picture(one: Map, image: Input) -> TaskVerdict | None:
    output = one.output
    if one.channels != image.width or one.scale < 1 or output.says("logits", "scores"):
        return None
    # Masks are predicted coarsely and then interpolated. A picture would be blurred by that.
    interpolated = output.is_linear and bool(output.after & _INTERPOLATIONS)
    if one.scale > 1 or (one.channels == 3 and not output.after & ops.SOFTMAXES and not interpolated):
        return found("image-to-image", "it takes an image, and gives one back")
    if not output.is_probability and not interpolated:
        return TaskVerdict(None, "vision", "it takes a grey image, and gives either a picture or the scores of a mask")
    return None


def _values_for_pixels(one: Map, clues: Clues) -> TaskVerdict | None:
    output, channels, scale = one
    if channels >= 256 and is_embedding_width(channels) and scale <= 1 / 8:
        return found("image-embedding", f"it takes an image, and gives a coarse map of {channels} features")
    if channels in _KEYPOINT_COUNTS and scale < 1:
        return found("pose-estimation", f"it takes an image, and gives {channels} heat maps")
    if channels == 1 and "Relu" in output.after and not output.is_probability:
        if scale < 1 / 4:  # as coarse as the density maps that count a crowd
            return None
        return found("depth-estimation", "it takes an image, and gives one non-negative value a pixel")
    if scale >= 1 / 8 and _scores_classes(one, clues):
        return found("image-segmentation", f"it takes an image, and gives {scores(channels)} a pixel")
    return None


def _scores_classes(one: Map, clues: Clues) -> bool:
    output = one.output
    if output.after & (ops.SOFTMAXES | {"ArgMax"}):
        return True
    if not output.is_probability and (not output.is_linear or is_embedding_width(one.channels)):
        return False
    if one.scale >= 1 / 2:  # two pictures give the flow or the disparity between them, in the same shape
        return output.is_probability or len(of_kind(clues.inputs, "image")) == 1
    # Detectors and pose models give coarse maps too.
    lone_mask = one.channels == 1 and output.is_probability
    return lone_mask or one.channels in _SCENE_CLASS_COUNTS or output.says("logits")
