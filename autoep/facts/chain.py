"""One provider of a chain, as ONNX Runtime is given it."""

from collections.abc import Mapping
from typing import NamedTuple


class Step(NamedTuple):
    provider: str  # autoep's short name; ORT's name if autoep has no config for it
    name: str
    options: Mapping[str, str]
