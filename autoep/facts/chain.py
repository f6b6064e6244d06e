"""One provider of a chain, as ONNX Runtime is given it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from autoep.frozen import FrozenDict


class Step(NamedTuple):
    provider: str  # autoep's short name; ORT's name if autoep has no config for it
    name: str
    options: Mapping[str, str]

    def values(self) -> list[str]:
        """Its options' values, and those inside an option that holds JSON, where a plugin may want its cache named."""
        return [value for option in self.options.values() for value in _texts(_parsed(option) or str(option))]

    def with_values(self, replacements: Mapping[str, str | None]) -> "Step":
        """The step with these of its `values` replaced. None removes the option, or the key inside it."""
        options = {}
        for key, option in self.options.items():
            inner = _parsed(option)
            if inner and not replacements.keys().isdisjoint(_texts(inner)):
                options[key] = json.dumps(_replaced(inner, replacements), separators=(",", ":"))
            elif (value := replacements.get(str(option), option)) is not None:
                options[key] = value
        return self._replace(options=FrozenDict(options))


def _parsed(option: object) -> dict[str, Any] | None:
    try:
        return json.loads(option) if isinstance(option, str) and option.startswith("{") else None
    except (ValueError, RecursionError):
        return None


def _texts(data: object) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict):
        yield from (text for value in data.values() for text in _texts(value))


def _replaced(data: Any, replacements: Mapping[str, str | None]) -> Any:
    if not isinstance(data, dict):
        return replacements.get(data, data) if isinstance(data, str) else data
    values = {key: _replaced(value, replacements) for key, value in data.items()}
    return {key: value for key, value in values.items() if value is not None}
