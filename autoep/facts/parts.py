"""The records inside `ModelHints`. They stand apart so that working out one hint does not build that class."""

from collections.abc import Mapping

import attrs

from autoep.facts.traits import AxisRole


@attrs.frozen
class TensorInfo:
    """An input or output. An axis is a size, a name, or None when it is dynamic and unnamed."""

    name: str
    type: str
    shape: tuple[int | str | None, ...] | None


@attrs.frozen
class FreeAxis:
    """One axis of one input whose size the graph leaves open."""

    input: str
    index: int
    name: str | None
    role: AxisRole | None
    pinnable: bool


@attrs.frozen
class Quantization:
    weight_types: tuple[str, ...]
    activation_types: tuple[str, ...]
    symmetric_weights: bool | None
    symmetric_activations: bool | None
    per_channel: bool | None
    block_size: int | None


@attrs.frozen
class Work:
    """How the multiply-adds of one call divide, and the input shapes that they were counted at."""

    shapes: Mapping[str, tuple[int, ...]]
    by_operator: Mapping[str, int]
    heaviest_nodes: Mapping[str, int]
