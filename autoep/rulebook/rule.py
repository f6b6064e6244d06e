"""One rule, and reading it from its TOML table."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import attrs

from autoep.frozen import FrozenDict
from autoep.providers.options import option, set_fields
from autoep.providers.registry import CPU, Target, read_options, target_named, targets_of
from autoep.providers.session import SessionConfig
from autoep.rulebook.conditions import Condition, all_hold, read_conditions
from autoep.rulebook.vocabulary import Situation
from autoep.structuring import gather, structure, table
from autoep.text import unknown

Effect = Literal["offer", "exclude", "adjust"]
Basis = Literal["measured", "benchmarked", "documented", "reported", "assumed"]
DeviceTrait = Literal["discrete", "integrated", "generation", "memory"]

_DEFAULT_OFFER = 100  # above every shipped score, so that a user's bare offer wins
_NEEDS_EFFECT = {
    "score": ("offer", "adjust"),
    "options": ("offer", "adjust"),
    "session": ("offer", "adjust"),
    "prefer_device": ("offer", "adjust"),
    "then": ("offer",),
    "despite": ("offer",),
    "crashes": ("exclude",),
}


@attrs.frozen(kw_only=True)
class SessionRequest(SessionConfig):
    """A rule's `session` table: settings, and requests whose values depend on the caller."""

    pin_axes: bool | None = option()
    share_cores: bool | None = option()
    reuse_graph: bool | None = option()


class Rule(NamedTuple):
    id: str
    targets: tuple[Target, ...]
    effect: Effect
    reason: str = ""
    basis: Basis | None = None
    refs: tuple[str, ...] = ()
    when: tuple[Condition, ...] = ()
    unless: tuple[tuple[Condition, ...], ...] = ()
    fire_on_unknown: bool = False
    score: int = 0
    then: tuple[Target, ...] = ()
    options: Mapping[str, Any] = FrozenDict()
    session: Mapping[str, Any] = FrozenDict()
    priority: int = 0
    source: str | None = None  # the user's file; None for a shipped rule
    prefer_device: tuple[DeviceTrait, ...] = ()
    despite: tuple[str, ...] = ()
    crashes: bool = False

    @property
    def target(self) -> Target:
        return self.targets[0]

    def reads(self, *groups: str) -> bool:
        """Whether a condition names a fact of one of these groups, such as `fit`."""
        return any(each.fact.partition(".")[0] in groups for tests in (self.when, *self.unless) for each in tests)

    def covers(self, leaf: Target) -> bool:
        return any(target.covers(leaf) for target in self.targets)

    def fires(self, now: Situation) -> bool | None:
        """`None` when only unknown facts hold it back."""
        met = all_hold(self.when, now)
        if met is False or any(all_hold(exception, now) for exception in self.unless):
            return False
        return met or self.fire_on_unknown or None

    def unknown_facts(self, now: Situation) -> tuple[str, ...]:
        return tuple(dict.fromkeys(condition.fact for condition in self.when if condition.holds(now) is None))

    def to_dict(self) -> dict[str, Any]:
        """The rule as JSON data, with its conditions in words."""
        return self._asdict() | {
            "target": ", ".join(map(str, self.targets)),
            "targets": list(map(str, self.targets)),
            "when": list(map(str, self.when)),
            "unless": [list(map(str, exception)) for exception in self.unless],
            "then": list(map(str, self.then)),
        }


def rules_digest(rules: Iterable[Rule]) -> str:
    """Changes when what the rules do changes, and not with their wording or the path of their file."""
    import hashlib

    effects = [rule._replace(reason="", basis=None, refs=(), source=rule.source and "user") for rule in rules]
    return hashlib.sha256(ascii([rule.to_dict() for rule in effects]).encode()).hexdigest()[:12]


def read_rule(data: Mapping[str, Any], source: str | None) -> Rule:
    """Raises `Mistakes` with everything that is wrong in the table."""
    keys = [*data, *(key for key in ("id", "target", "effect") if key not in data)]
    fields = gather((key, partial(_read_field, key, data)) for key in keys)
    fields.pop("enabled", None)
    if fields["effect"] == "offer":
        fields.setdefault("score", _DEFAULT_OFFER)
    return Rule(targets=fields.pop("target"), **fields, source=source)


def _read_field(key: str, data: Mapping[str, Any]) -> Any:
    if key not in _READERS:
        raise ValueError(unknown("key", key, _READERS))
    if key not in data:
        raise ValueError("this key is required.")
    effect, targets = _sound(data, "effect"), _sound(data, "target") or ()
    if effect and effect not in _NEEDS_EFFECT.get(key, (effect,)):
        raise ValueError(
            f"only an {' or '.join(_NEEDS_EFFECT[key])} rule has this key. Remove it, or change the effect."
        )
    if CPU in targets and (key == "score" or (key == "effect" and effect in ("offer", "exclude"))):
        raise ValueError("the CPU always scores 0 and cannot be excluded. To prefer it, exclude or lower the others.")
    if key == "options":
        return FrozenDict(pair for target in targets for pair in _read_options(target, data[key]).items())
    value = _READERS[key](data[key])
    if key == "then" and any(len({each.kind for each in (target, *value)}) <= len(value) for target in targets):
        raise ValueError("a chain names each provider once. Remove the repeat.")
    return value


def _sound(data: Mapping[str, Any], key: str) -> Any:
    """A field that others depend on, or None if it has a mistake of its own."""
    try:
        return _READERS[key](data.get(key))
    except ValueError:
        return None


def _read_options(target: Target, data: object) -> Mapping[str, Any]:
    config = read_options(target.config, data)
    possible = targets_of(config)
    if not set(target.leaves()) <= set(possible):
        names = " and ".join(possible[0].options)
        raise ValueError(f'{names} follows from the target. Remove it, and offer target = "{possible[0]}".')
    return _settable(config)


def _settable(config: Any) -> Mapping[str, Any]:
    values, fields = set_fields(config), attrs.fields_dict(type(config))
    for name, value in values.items():
        if value and (why := fields[name].metadata.get("caller_only")):
            raise ValueError(f"a rule cannot set {name}: {why}. Give it in the call to select.")
    return FrozenDict(values)


def _read_id(data: object) -> str:
    name: str = structure(data, str)
    if not name.strip() or name.startswith("autoep."):
        raise ValueError('expected a name such as "mine.no-cuda"; those that start with "autoep." are reserved.')
    return name


def _read_targets(data: object) -> tuple[Target, ...]:
    return tuple(dict.fromkeys(map(target_named, data if isinstance(data, list) and data else [data])))


def _read_tail(data: object) -> tuple[Target, ...]:
    return tuple(target for target in map(target_named, structure(data, tuple[str, ...])) if target != CPU)


def _read_exceptions(data: object) -> tuple[tuple[Condition, ...], ...]:
    tables = data if isinstance(data, list) else [data]
    found = gather((str(index), partial(read_conditions, item)) for index, item in enumerate(tables))
    return tuple(conditions for conditions in found.values() if conditions)


def _as(kind: object) -> Callable[[object], Any]:
    return lambda data: structure(data, kind)


_READERS: dict[str, Callable[[object], Any]] = {
    "id": _read_id,
    "enabled": _as(bool),
    "target": _read_targets,
    "effect": _as(Effect),
    "reason": _as(str),
    "basis": _as(Basis),
    "refs": _as(tuple[str, ...]),
    "when": read_conditions,
    "unless": _read_exceptions,
    "fire_on_unknown": _as(bool),
    "score": _as(int),
    "then": _read_tail,
    "options": table,
    "session": lambda data: _settable(structure(data, SessionRequest)),
    "priority": _as(int),
    "prefer_device": _as(tuple[DeviceTrait, ...]),
    "despite": _as(tuple[str, ...]),
    "crashes": _as(bool),
}
