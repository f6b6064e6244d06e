"""The state that a graph hands from one call to the next, whatever it is named."""

from collections.abc import Iterable

from autoep.analysis.hints.inputs import Input, of_kind
from autoep.analysis.hints.outputs import Output
from autoep.graph.flow import Flow, Reach

_LONGEST_WALK = 20_000
_MOST_STATES = 64  # each is compared with every output
_MOST_TRIED = 8  # each costs a walk, and one state is enough to know


def influence(name: str, flow: Flow) -> Reach:
    """All that is computed from a tensor."""
    return flow.downstream(name, most_steps=_LONGEST_WALK, through_compute=True)


def may_be_state(inputs: Iterable[Input]) -> list[Input]:
    return [model_input for model_input in of_kind(inputs, "state", "other") if "float" in model_input.type.name]


def could_feed(output: Output, model_input: Input) -> bool:
    """Whether the output could be passed as this input in the next call."""
    shape = model_input.type.shape
    if shape is None or output.type != model_input.type.name or len(shape) != len(output.shape):
        return False
    # Free axes of a state are batches, so of size 1. `Output` may have moved such an axis.
    fixed = [size for size in shape if isinstance(size, int) and size > 1]
    return bool(fixed) and fixed == [size for size in output.shape if size > 1]


def carries_state(inputs: Iterable[Input], outputs: list[Output], flow: Flow) -> bool:
    """Whether some output is the next value of an input: it has the same shape, and is computed from it."""
    states = may_be_state(inputs)[:_MOST_STATES]
    paired = [state for state in states if any(could_feed(output, state) for output in outputs)]
    for state in paired[:_MOST_TRIED]:
        reached = influence(state.name, flow).names
        if any(could_feed(output, state) and output.name in reached and not output.is_linear for output in outputs):
            return True
    return False


def without_state(outputs: list[Output], states: list[Input]) -> list[Output]:
    """The outputs that are results. Each state accounts for one output, the last that could feed it."""
    results = list(outputs)
    for state in states[:_MOST_STATES]:
        twins = [output for output in results if could_feed(output, state)]
        if twins and len(results) > 1:
            results.remove(next((twin for twin in reversed(twins) if not twin.is_linear), twins[-1]))
    return results
