"""Multiply-adds for one call, and how they divide."""

from collections import Counter
from collections.abc import Mapping

from autoep._support.text import listing
from autoep.analysis.hints.inputs import Input, main_tokens
from autoep.facts.parts import Work
from autoep.facts.shapes import shape_text
from autoep.frozen import FrozenDict
from autoep.graph.tracing.call import Dims, Value
from autoep.graph.tracing.trace import Trace, trace
from autoep.graph.types import Graph

_NODES_LISTED = 10
_UNKNOWN_SIZE = 256
_FRAMES_A_TOKEN = 2.5  # a speech synthesiser predicts how long each token lasts


def trace_call(graph: Graph, inputs: list[Input], shapes: Mapping[str, Dims], every_branch: bool = False) -> Trace:
    values = {name: Value(shape) for name, shape in shapes.items()}
    for model_input in inputs:  # a lone flag is taken as true: in a merged decoder that picks the usual, cached step
        if model_input.type.name == "bool" and shapes.get(model_input.name) in ((), (1,)):
            values[model_input.name] = Value(shapes[model_input.name], (True,))
    tokens = main_tokens(inputs)
    length = max(shapes.get(tokens.name, ()), default=0) if tokens else 0
    return trace(graph, values, round(length * _FRAMES_A_TOKEN) if length > 1 else _UNKNOWN_SIZE, every_branch)


def count_macs(trace: Trace) -> int | None:
    """The multiply-adds of the call.

    Unknown when most layers could not be traced, since a figure that is far too low would mislead the rules.
    """
    return None if trace.uncounted > len(trace.work) else sum(count for _, count in trace.work)


def divide_work(trace: Trace, shapes: Mapping[str, Dims]) -> Work:
    by_operator, by_node = Counter[str](), Counter[str]()
    for node, count in trace.work:
        by_operator[node.op] += count
        by_node[node.outputs[0]] += count
    return Work(
        FrozenDict(shapes), FrozenDict(by_operator.most_common()), FrozenDict(by_node.most_common()[:_NODES_LISTED])
    )


def work_evidence(trace: Trace, shapes: Mapping[str, Dims]) -> str:
    inputs = listing((name + shape_text(shape) for name, shape in shapes.items()), 3)
    parts = [f"counted at {inputs}" if inputs else "no input has a known shape"]
    if trace.guessed:
        parts.append(f"sizes and trip counts that depend on the data are taken as {trace.guessed}")
    if trace.uncounted:
        parts.append(f"{trace.uncounted} of {trace.uncounted + len(trace.work)} layers could not be counted")
    return "; ".join(parts)
