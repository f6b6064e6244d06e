"""The task of a model that takes an image."""

import math

from autoep.analysis.hints.inputs import Input, words
from autoep.analysis.hints.outputs import Output, is_embedding_width
from autoep.analysis.hints.task.clues import Clues, TaskVerdict, found, is_embedding, scores
from autoep.analysis.hints.task.maps import map_task
from autoep.graph import operators as ops

_LATENT_CHANNELS = 4
_LANDMARK_COORDINATES = (2 * 68, 2 * 98, 2 * 106, 3 * 468, 3 * 478)  # the usual face markups and meshes
_SMALLEST_SCENE = 224  # a face is cropped to less
_FEWEST_ANCHORS = 100
_DIGITS = 10


def vision_task(clues: Clues, image: Input) -> TaskVerdict:
    if clues.autoregressive:
        return found("image-to-text", "it takes an image, and decodes tokens")
    if image.width == _LATENT_CHANNELS and any(
        words(model_input.name) & {"timestep", "latent"} for model_input in clues.inputs
    ):
        return found("image-generation", "it takes a latent image")
    shape = clues.input_shapes.get(image.name, ())
    sides = [size for axis, size in enumerate(shape) if axis != image.width_axis][-2:]
    verdict = (
        _named(clues.outputs)
        or _boxes(clues)
        or _landmarks(clues.outputs, sides)
        or map_task(clues, image, sides)
        or _sequence(clues, sides)
        or _vector(clues)
    )
    return verdict or TaskVerdict(None, "vision", "it takes an image, but its outputs fit no known task")


def _named(outputs: list[Output]) -> TaskVerdict | None:
    for task, said in (
        ("image-segmentation", ("mask", "masks", "matte", "alphas")),
        ("object-detection", ("boxes", "box", "bbox", "bboxes", "dets", "detections", "detection")),
        ("pose-estimation", ("keypoints", "kpts", "simcc", "landmarks", "landmark", "yaw")),
        ("depth-estimation", ("depth", "disparity")),
    ):
        per_pixel = task in ("image-segmentation", "depth-estimation")
        if any(output.says(*said) and not (per_pixel and output.is_vector) for output in outputs):
            return found(task, f"it takes an image, and an output is named for {said[0]} or the like")
    return None


def _boxes(clues: Clues) -> TaskVerdict | None:
    outputs = [output for output in clues.outputs if len(output.shape) >= 2]
    if "NonMaxSuppression" in clues.operators:
        return found("object-detection", "it takes an image, and suppresses overlapping boxes")
    if len(outputs) > 1 and any(output.width == 4 and max(output.shape) >= 10 for output in outputs):
        return found("object-detection", "it takes an image, and gives rows of four coordinates beside their scores")
    for output in outputs:
        joined = output.last is not None and output.last.op == "Concat"
        patches = clues.attention and is_embedding_width(output.width)
        points = output.width in (2, 3)  # too few values for a box
        if joined and len(output.shape) == 3 and max(output.shape) >= _FEWEST_ANCHORS and not (patches or points):
            prototypes = any(len(other.shape) == 4 and other.shape[1] == 32 for other in outputs)
            if prototypes:
                return found("image-segmentation", "it takes an image, and gives boxes with mask prototypes")
            return found("object-detection", "it takes an image, and joins predictions for many anchors")
    return _pyramid(outputs)


def _pyramid(outputs: list[Output]) -> TaskVerdict | None:
    """A detector's raw heads: the same few values for each cell, on grids of several sizes, flat or not."""
    cells: dict[int, set[int]] = {}
    for output in outputs:
        if output.is_linear and output.last and output.last.op in ops.CONVOLUTIONS and all(output.shape):
            channels_first = len(output.shape) == 4 and "Transpose" not in output.after
            values = output.shape[1] if channels_first else output.width
            cells.setdefault(values, set()).add(math.prod(output.shape) // values)
    if any(len(sizes) > 1 and not is_embedding_width(values) for values, sizes in cells.items() if values > 3):
        return found("object-detection", "it takes an image, and predicts the same values on grids of several sizes")
    return None


def _landmarks(outputs: list[Output], sides: list[int]) -> TaskVerdict | None:
    """A dense layer that gives coordinates. By its width alone it could as well score the classes of a whole scene."""
    is_crop = max(sides, default=0) < _SMALLEST_SCENE
    for output in outputs:
        from_a_layer = output.last is not None and output.last.op in ops.WEIGHTED  # normalised or squashed, maybe
        if not from_a_layer or output.after & ops.SOFTMAXES or output.says("logits"):
            continue
        points = len(output.shape) == 3 and output.width in (2, 3) and output.units == math.prod(output.shape[1:]) > 6
        markup = output.is_vector and max(output.shape) in _LANDMARK_COORDINATES
        if points or (markup and is_crop):
            return found("pose-estimation", "it takes an image, and gives the coordinates of landmarks")
        if markup or (is_crop and output.is_vector and _may_be_coordinates(output)):
            return TaskVerdict(None, "vision", "it takes an image, and gives either class scores or landmarks")
    return None


def _may_be_coordinates(output: Output) -> bool:
    """Over a hundred raw values, in pairs or triples. Data sets with so many classes tend to have a round number."""
    count = max(output.shape)
    is_round = count % 10 == 0 or is_embedding_width(count)
    return count > 100 and (count % 2 == 0 or count % 3 == 0) and not (is_round or output.is_probability)


def _sequence(clues: Clues, sides: list[int]) -> TaskVerdict | None:
    is_text_line = len(sides) == 2 and sides[1] >= 3 * sides[0]
    no_scores = all(is_embedding(output) for output in clues.outputs if output.is_vector)
    for output in clues.outputs:
        if len(output.shape) != 3 or output.is_vector:
            continue
        dense = (
            output.is_linear and output.last is not None and output.last.op in ops.PRODUCTS and not is_embedding(output)
        )
        if dense and output.width >= _DIGITS:
            return found("image-to-text", f"it takes an image, and scores {output.width} symbols at each position")
        if is_text_line and output.is_linear and output.channels >= _DIGITS and not is_embedding_width(output.channels):
            return found("image-to-text", f"it takes a wide image, and scores {output.channels} symbols along it")
        if clues.attention and is_embedding(output) and no_scores:
            return found("image-embedding", f"it takes an image, and gives a vector of {output.width} for each patch")
    return None


def _vector(clues: Clues) -> TaskVerdict | None:
    rows = [output for output in clues.outputs if output.is_vector and output.is_float and all(output.shape[1:])]
    widths = [output._replace(shape=(1, max(output.shape))) for output in rows]
    for output in widths:
        if not is_embedding(output) and (output.is_linear or output.is_probability):
            return found("image-classification", f"it takes an image, and gives {scores(output.width)} for all of it")
    for output in filter(is_embedding, widths):
        return found("image-embedding", f"it takes an image, and gives one vector of {output.width}")
    return None
