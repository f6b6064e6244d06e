"""The shipped preferences among variants."""

import tomllib
from functools import cache
from typing import get_args

import attrs

from autoep.facts.workload import PrecisionLevel
from autoep.files import read_text, shipped_rules
from autoep.providers.registry import target_named
from autoep.structuring import check_format, structure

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
    preference: tuple[Preference, ...]

    def preference_of(self, target: str, level: PrecisionLevel) -> Preference:
        return next(each for each in self.preference if level in each.precision and each.covers(target))


@cache
def policy() -> Policy:
    data = tomllib.loads(read_text(shipped_rules() / "variants" / "preferences.toml", "table of preferences"))
    check_format(data.pop("format"), _FORMAT)
    found: Policy = structure(data, Policy)
    return found
