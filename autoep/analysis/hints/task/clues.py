"""What the task is judged on, and the judgement."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from autoep.analysis.hints.inputs import Input
from autoep.analysis.hints.outputs import Output, is_embedding_width
from autoep.facts.tasks import MODALITY_OF, Modality
from autoep.facts.traits import Architecture
from autoep.graph.flow import Flow
from autoep.graph.tracing.call import Dims


class Clues(NamedTuple):
    inputs: list[Input]
    input_shapes: Mapping[str, Dims]  # those that the outputs' shapes follow from
    outputs: list[Output]
    operators: Set[str]
    attention: int
    architecture: Architecture | None
    autoregressive: bool | None
    flow: Flow


class TaskVerdict(NamedTuple):
    task: str | None
    modality: Modality | None
    evidence: str


def found(task: str, evidence: str) -> TaskVerdict:
    return TaskVerdict(task, MODALITY_OF[task], evidence)


def is_embedding(output: Output) -> bool:
    """Whether an output of one vector for each input describes that input, as opposed to scoring it."""
    if output.is_probability or output.says("logits", "prob", "probs", "scores", "label", "labels"):
        return False
    if output.says("embedding", "embeddings", "embeds", "embs", "features", "feature", "pooler"):
        return True
    return is_embedding_width(output.width) if output.is_linear else output.width >= 64


def scores(count: int) -> str:
    return "one score" if count == 1 else f"{count} scores"
