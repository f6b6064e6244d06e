"""The shipped preferences among variants."""

from functools import cache
from typing import get_args

import attrs

from autoep._support.files import read_shipped, shipped_rules
from autoep._support.structuring import check_format, structure
from autoep.facts.trials import Limits
from autoep.facts.workload import PrecisionLevel
from autoep.providers.targets import target_named

_FORMAT = 1


@attrs.frozen
class Preference:
    forms: tuple[str, ...]  # best first
    reason: str
    targets: tuple[str, ...] = ()  # empty for every target
    precision: tuple[PrecisionLevel, ...] = get_args(PrecisionLevel)

    def covers(self, target: str) -> bool:
        return not self.targets or any(target_named(name).covers(target_named(target)) for name in self.targets)


@attrs.frozen
class Policy:
    size_tolerance: float
    memory_share: float
    last_resort: tuple[str, ...]
    quantized: Limits
    preference: tuple[Preference, ...]

    def preference_of(self, target: str, level: PrecisionLevel) -> Preference:
        return next(found for found in self.preference if level in found.precision and found.covers(target))


@cache
def policy() -> Policy:
    data = read_shipped(shipped_rules() / "variants" / "preferences.toml")
    check_format(data.pop("format"), _FORMAT)
    found: Policy = structure(data, Policy)
    return found
