"""The feeds to run a model on: the caller's inputs, and generated ones for the rest."""

from typing import NamedTuple

from autoep._support.text import printable, quoted
from autoep.analysis.hints.axes import find_free_axes
from autoep.analysis.hints.inputs import classify_inputs
from autoep.analysis.model import ModelAnalysis
from autoep.errors import InputError
from autoep.facts.parts import FreeAxis
from autoep.facts.shapes import Range, ShapesArgument, Sizes, pinnable_names, plain_shapes, resolve_sizes
from autoep.facts.workload import Feed
from autoep.graph.flow import Flow
from autoep.graph.source import ModelArgument, ModelSource, open_model
from autoep.samples.given import GivenArgument, numpy_type, read_given
from autoep.samples.sizes import lay_out
from autoep.samples.usage import find_usage
from autoep.samples.values import Doubt, make_values


class Calls(NamedTuple):
    feeds: list[Feed]
    made: tuple[str, ...]  # the most doubtful first: the one to ask for when a call fails


def make_calls(
    model: "ModelSource | ModelArgument", shapes: ShapesArgument | None = None, given: GivenArgument | None = None
) -> Calls:
    """Feeds for `session.run`, the same each time.

    There is one for each mapping in `given`. With one mapping or none, each `Range` in `shapes` is covered by up
    to five feeds, the usual size first.
    """
    loaded = (model if isinstance(model, ModelSource) else open_model(model)).model
    graph, flow = loaded.graph, Flow(loaded.graph)
    inputs = classify_inputs(graph, flow)
    declared = {model_input.name: model_input.type.shape for model_input in inputs}
    sizes = resolve_sizes(plain_shapes(shapes), declared, None, loaded.file_format)
    axes = find_free_axes(inputs, pinnable_names(declared, loaded.file_format))
    sizes = _with_image_sides(sizes, axes, ModelAnalysis(loaded))
    supplied = read_given(given, {model_input.name: model_input.type for model_input in inputs})
    usages = {model_input.name: find_usage(model_input.name, graph, flow) for model_input in inputs}

    feeds: list[Feed] = []
    doubts: dict[str, Doubt] = {}
    for own in supplied:
        own_shapes = {name: own[name].shape for name in own if numpy_type(graph.type_of(name)) is not None}
        for layout in lay_out(inputs, axes, sizes, own_shapes, vary=len(supplied) == 1):
            feed = dict(own)
            for model_input in (model_input for model_input in inputs if model_input.name not in own):
                if (dtype := numpy_type(model_input.type)) is None:
                    raise InputError(
                        f"cannot make a value for the input {quoted(model_input.name)}, whose type is "
                        f"{printable(model_input.type.name)}. Supply it in inputs."
                    )
                if model_input.name not in layout.shapes:
                    raise InputError(
                        f"cannot make a value for the input {quoted(model_input.name)}: the model does not say how "
                        "many axes it has. Give its whole shape in shapes, or supply it in inputs."
                    )
                feed[model_input.name], doubts[model_input.name] = make_values(
                    model_input, usages[model_input.name], layout, dtype, len(feeds)
                )
            feeds.append(feed)
    return Calls(feeds, tuple(sorted(doubts, key=lambda name: -doubts[name])))


def _with_image_sides(sizes: Sizes, axes: tuple[FreeAxis, ...], model: ModelAnalysis) -> Sizes:
    """Fills in only the sides that the caller has not given."""
    free = dict(sizes.free_inputs)
    for axis in axes:
        if axis.role == "spatial" and sizes.given_for(axis.input, axis.index) is None and (side := model.image_side):
            shape = free[axis.input] or ()
            free[axis.input] = (*shape[: axis.index], Range(side, side, side), *shape[axis.index + 1 :])
    return sizes._replace(free_inputs=free)
