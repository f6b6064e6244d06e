"""The result of `select`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import attrs

from autoep.errors import UsageError
from autoep.plan.record import Candidate, Decision, Step
from autoep.providers.session import SessionConfig

if TYPE_CHECKING:
    from onnxruntime import SessionOptions

    from autoep.plan.layout import Line

Entry = tuple[str, dict[str, str]]


class Plan(list[Entry]):
    """A list of `(provider name, options)` pairs for `InferenceSession(providers=...)`, and the reasons for it.

    `==` compares the pairs alone. Slicing gives a plain list.
    """

    def __init__(self, chain: Iterable[Entry] = ()) -> None:
        super().__init__(chain)  # generic code, such as dataclasses.asdict, rebuilds lists through this signature
        self._decision: Decision | None = None
        self._rank = 0

    @classmethod
    def _of(cls, decision: Decision, rank: int = 0) -> Self:
        plan = cls((step.name, dict(step.options)) for step in decision.candidates[rank].providers)
        plan._decision, plan._rank = decision, rank
        return plan

    @property
    def names(self) -> list[str]:
        """The provider names alone, for libraries that take no options."""
        return [name for name, _ in self._pairs()]

    @property
    def provider_options(self) -> list[dict[str, str]]:
        """The options alone, in the order of `names`."""
        return [dict(options) for _, options in self._pairs()]

    @property
    def threads(self) -> int | None:
        """The number of intra-op threads, or None where ORT's default stands."""
        return self._session().intra_op_num_threads

    @property
    def alternatives(self) -> list["Plan"]:
        """The other candidates, best first."""
        if self._decision is None:
            return []
        ranks = range(len(self._decision.candidates))
        return [Plan._of(self._decision, rank) for rank in ranks if rank != self._rank]

    def session_options(self, base: "SessionOptions | None" = None) -> "SessionOptions":
        """New session options for this plan, or `base` filled in place where it still has ORT's defaults."""
        return self._candidate().ort_options(base) if self._decision else SessionConfig().to_ort(base)

    def explain(self, *, verbose: bool = False) -> str:
        """The verdict and its reasons, as plain text. `verbose` adds every rule and score."""
        return "\n".join("".join(text for _, text in line) for line in self._lines(verbose))

    def to_dict(self) -> dict[str, Any]:
        """The whole plan as JSON data."""
        from autoep.plan.stored import write_decision

        return write_decision(*self._parts())

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The plan that `to_dict` or `autoep explain --json` wrote."""
        from autoep.plan.stored import read_decision

        return cls._of(read_decision(data))

    def __reduce__(self) -> tuple[Any, ...]:
        return (Plan, (list(self),)) if self._decision is None else (Plan.from_dict, (self.to_dict(),))

    def _pairs(self) -> list[Entry]:
        """ORT takes bare names in the list too, so callers add them."""
        return [(entry, {}) if isinstance(entry, str) else entry for entry in self]

    def _lines(self, verbose: bool) -> list["Line"]:
        from autoep.plan.explanation import explanation

        return explanation(*self._parts(), verbose=verbose)

    def _session(self) -> SessionConfig:
        return SessionConfig() if self._decision is None else self._decision.candidates[self._rank].session_options

    def _candidate(self) -> Candidate:
        return self._parts()[1]

    def _parts(self) -> tuple[Decision, Candidate, list[Candidate]]:
        if self._decision is None:
            raise UsageError("this plan was rebuilt from a bare list, so it has no reasons. Use the one from select().")
        others = list(self._decision.candidates)
        chosen = others.pop(self._rank)
        # Callers and libraries may edit the list in place; what it holds now is the truth.
        kinds = {step.name: step.provider for step in chosen.providers}
        steps = tuple(Step(kinds.get(name, name), name, options) for name, options in self._pairs())
        targets = dict(zip(kinds, chosen.targets, strict=False))
        edited = attrs.evolve(chosen, providers=steps, targets=tuple(targets.get(name, name) for name in self.names))
        return self._decision, edited, others
