"""The task of a model that takes an image."""

import math

from autoep.analysis.hints.inputs import Input, words
from autoep.analysis.hints.outputs import Output, is_embedding_width
from autoep.analysis.hints.task.clues import Clues, TaskVerdict, found, is_embedding, scores
from autoep.graph import operators as ops

_LATENT_CHANNELS = 4
_KEYPOINT_COUNTS = (17, 26, 133)  # the COCO, Halpe and whole-body skeletons
_FEWEST_ANCHORS = 100
_DIGITS = 10


def vision_task(clues: Clues, image: Input) -> TaskVerdict:
    if clues.autoregressive:
        return found("image-to-text", "it takes an image, and decodes tokens")
    if image.width == _LATENT_CHANNELS and any(words(each.name) & {"timestep", "latent"} for each in clues.inputs):
        return found("image-generation", "it takes a latent image")
    shape = clues.input_shapes.get(image.name, ())
    sides = [size for axis, size in enumerate(shape) if axis != image.width_axis][-2:]
    verdict = _named(clues.outputs) or _boxes(clues) or _map(clues, image, sides) or _sequence(clues) or _vector(clues)
    return verdict or TaskVerdict(None, "vision", "it takes an image, but its outputs fit no known task")


def _named(outputs: list[Output]) -> TaskVerdict | None:
    for task, said in (
        ("image-segmentation", ("mask", "masks", "matte", "alphas")),
        ("object-detection", ("boxes", "box", "bbox", "bboxes", "dets", "detections", "detection")),
        ("pose-estimation", ("keypoints", "kpts", "simcc", "landmarks")),
        ("depth-estimation", ("depth", "disparity")),
    ):
        per_pixel = task in ("image-segmentation", "depth-estimation")
        if any(each.says(*said) and not (per_pixel and each.is_vector) for each in outputs):
            return found(task, f"it takes an image, and an output is named for {said[0]} or the like")
    return None


def _boxes(clues: Clues) -> TaskVerdict | None:
    outputs = [each for each in clues.outputs if len(each.shape) >= 2]
    if "NonMaxSuppression" in clues.operators:
        return found("object-detection", "it takes an image, and suppresses overlapping boxes")
    if len(outputs) > 1 and any(each.width == 4 and max(each.shape) >= 10 for each in outputs):
        return found("object-detection", "it takes an image, and gives rows of four coordinates beside their scores")
    for each in outputs:
        joined = each.last is not None and each.last.op == "Concat"
        patches = clues.attention and is_embedding_width(each.width)
        if joined and len(each.shape) == 3 and max(each.shape) >= _FEWEST_ANCHORS and not patches:
            prototypes = any(len(other.shape) == 4 and other.shape[1] == 32 for other in outputs)
            if prototypes:
                return found("image-segmentation", "it takes an image, and gives boxes with mask prototypes")
            return found("object-detection", "it takes an image, and joins predictions for many anchors")
    return _pyramid(outputs)


def _pyramid(outputs: list[Output]) -> TaskVerdict | None:
    """A detector's raw heads: the same few values for each cell, on grids of several sizes, flat or not."""
    cells: dict[int, set[int]] = {}
    for each in outputs:
        if each.is_linear and each.last and each.last.op in ops.CONVOLUTIONS and all(each.shape):
            channels_first = len(each.shape) == 4 and "Transpose" not in each.after
            values = each.shape[1] if channels_first else each.width
            cells.setdefault(values, set()).add(math.prod(each.shape) // values)
    if any(len(sizes) > 1 and not is_embedding_width(values) for values, sizes in cells.items() if values > 3):
        return found("object-detection", "it takes an image, and predicts the same values on grids of several sizes")
    return None


def _map(clues: Clues, image: Input, sides: list[int]) -> TaskVerdict | None:
    """An output laid out like the picture."""
    for each in clues.outputs:
        if len(each.shape) not in (3, 4) or len(sides) != 2 or not all(sides) or not all(each.shape):
            continue
        last = len(each.shape) == 4 and image.width_axis == 3 and each.shape[1] * sides[1] == each.shape[2] * sides[0]
        (height, width), channels = (each.shape[1:3], each.width) if last else (each.shape[-2:], each.shape[-3])
        scale = height / sides[0]
        if (
            min(height, width) < 4
            or not 0.75 < width / sides[1] / scale < 1.33
            or (len(each.shape) == 3 and scale < 0.5)
        ):
            continue
        if channels >= 256 and is_embedding_width(channels) and scale <= 1 / 8:
            return found("image-embedding", f"it takes an image, and gives a coarse map of {channels} features")
        if channels in _KEYPOINT_COUNTS and scale < 1:
            return found("pose-estimation", f"it takes an image, and gives {channels} heat maps")
        like_the_input = channels == image.width and scale >= 1 and not each.says("logits", "scores")
        if like_the_input and (scale > 1 or (channels == 3 and not each.after & ops.SOFTMAXES)):
            return found("image-to-image", "it takes an image, and gives one back")
        if like_the_input and not each.is_probability:  # a cleaned grey picture, or the scores of a mask
            return None
        if channels == 1 and "Relu" in each.after and not each.is_probability:
            return found("depth-estimation", "it takes an image, and gives one non-negative value a pixel")
        if scale >= 1 / 8 and (each.is_probability or (each.is_linear and not is_embedding_width(channels))):
            return found("image-segmentation", f"it takes an image, and gives {scores(channels)} a pixel")
    return None


def _sequence(clues: Clues) -> TaskVerdict | None:
    no_scores = all(is_embedding(each) for each in clues.outputs if each.is_vector)
    for each in clues.outputs:
        if len(each.shape) != 3 or each.is_vector:
            continue
        dense = each.is_linear and each.last is not None and each.last.op in ops.PRODUCTS and not is_embedding(each)
        if dense and each.width >= _DIGITS:
            return found("image-to-text", f"it takes an image, and scores {each.width} symbols at each position")
        if clues.attention and is_embedding(each) and no_scores:
            return found("image-embedding", f"it takes an image, and gives a vector of {each.width} for each patch")
    return None


def _vector(clues: Clues) -> TaskVerdict | None:
    rows = [each for each in clues.outputs if each.is_vector and each.is_float and all(each.shape[1:])]
    widths = [each._replace(shape=(1, max(each.shape))) for each in rows]
    for each in widths:
        if not is_embedding(each) and (each.is_linear or each.is_probability):
            return found("image-classification", f"it takes an image, and gives {scores(each.width)} for all of it")
    for each in filter(is_embedding, widths):
        return found("image-embedding", f"it takes an image, and gives one vector of {each.width}")
    return None
