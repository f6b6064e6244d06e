"""The model as the decision sees it: hints worked out on demand, under the caller's corrections."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

from autoep.errors import UsageError
from autoep.facts.fit import Fit, FitQuery, Placed
from autoep.text import quoted, unknown

if TYPE_CHECKING:
    from autoep.facts.model import ModelHints

CORRECTABLE = ("task", "modality", "architecture", "static_shapes", "autoregressive", "size_mb", "macs", "precision")
CORRECTED = "given by the caller"  # the evidence for such a hint


class Subject:
    """`source` has the fields of `ModelHints` as attributes, and may compute each at first use."""

    def __init__(self, source: object, corrections: Mapping[str, object] | None = None, name: str | None = None):
        self.name = name
        self._source = source
        self._analysis: Any = None if attrs.has(type(source)) else source
        self._corrections = _checked({} if corrections is None else corrections)

    def fit(self, query: FitQuery) -> Fit | None:
        """Unknown without a graph."""
        return self._analysis.fit(query) if self._analysis else None

    def placed(self, query: FitQuery) -> tuple[Placed, ...] | None:
        return self._analysis.placed(query) if self._analysis else None

    def hint(self, name: str) -> Any:
        return self._corrections[name] if name in self._corrections else getattr(self._source, name)

    def hints(self) -> "ModelHints":
        """Every hint, which costs a full analysis."""
        from autoep.facts.model import ModelHints

        if not isinstance(self._source, ModelHints):
            self._source = ModelHints(**{name: getattr(self._source, name) for name in attrs.fields_dict(ModelHints)})
        source = self._source
        if not self._corrections:
            return source
        evidence = {**source.evidence, **dict.fromkeys(self._corrections, CORRECTED)}
        return attrs.evolve(source, evidence=evidence, **self._corrections)


def _checked(corrections: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(corrections, Mapping):
        raise UsageError(f"hints must be a mapping such as {{'task': 'tts'}}, got {quoted(corrections)}.")
    if not corrections:
        return {}
    for name in corrections:
        if name not in CORRECTABLE:
            raise UsageError(unknown("hint", name, CORRECTABLE))
    from autoep.facts.model import ModelHints

    hints = ModelHints(**corrections)
    implied = [name for name in CORRECTABLE if getattr(hints, name) is not None]
    return {name: getattr(hints, name) for name in [*corrections, *implied]}
