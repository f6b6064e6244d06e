"""Settling options: by layer (caller, user files, shipped), then by rule priority."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from autoep.errors import InputError
from autoep.facts.host import Device
from autoep.facts.versions import version_key
from autoep.providers.base import Lowering, Objection, Provider
from autoep.providers.options import set_fields
from autoep.providers.registry import Target
from autoep.providers.session import SessionConfig
from autoep.rulebook.rule import Rule
from autoep.rulebook.vocabulary import Situation
from autoep.selection.availability import devices_for
from autoep.text import printable, quoted

_LEVELS = ("full", "native", "fast")


class Member(NamedTuple):
    """A target with its options settled, ready to stand in a chain unless it has an objection."""

    target: Target
    config: Provider
    rules: tuple[Rule, ...]  # those that fired and still count
    dropped: tuple[tuple[Rule, str], ...]
    lowerings: tuple[Lowering, ...]
    objection: str | None

    @property
    def offer(self) -> Rule | None:
        offers = [rule for rule in self.rules if rule.effect == "offer"]
        return max(offers, key=lambda rule: (rule.score, _standing(rule)), default=None)

    def follows(self, rule: Rule) -> bool:
        """False for a rule that only sets options, all of which were overridden."""
        kept = any(getattr(self.config, name) == value for name, value in rule.options.items())
        return kept or bool(rule.score or rule.session) or not rule.options

    @property
    def score(self) -> int:
        adjustments = sum(rule.score for rule in self.rules if rule.effect == "adjust")
        return (self.offer.score if self.offer else 0) + adjustments


def settle_member(target: Target, asked: Provider, fired: Sequence[Rule], now: Situation) -> Member:
    """Fill what `asked` leaves unset. A rule whose option ORT or the precision level forbids is dropped."""
    given = set_fields(asked)
    rules, dropped = list(fired), list[tuple[Rule, str]]()
    while True:
        winners = _winners((rule, {k: v for k, v in rule.options.items() if k not in given}) for rule in rules)
        options = {name: rule.options[name] for name, rule in winners.items()}
        config = asked._filled({**options, **target.options})._with_sizes(now.sizes)
        lowerings = _lowerings(config, now)
        objections = [*_refusals(config, now), *_too_low(lowerings, given, now)]
        blamed = [(winners[name], each.text) for each in objections for name in each.options if name in winners]
        if not blamed:
            objection = objections[0].text if objections else None
            return Member(target, config, tuple(rules), tuple(dropped), tuple(lowerings), objection)
        rules.remove(blamed[0][0])
        dropped.append(blamed[0])


def settle_session(rules: Sequence[Rule], now: Situation) -> SessionConfig:
    entries = [(rule, rule.session.get("config_entries", {})) for rule in rules]
    plain = [(rule, {k: v for k, v in rule.session.items() if k != "config_entries"}) for rule in rules]
    values = {name: rule.session[name] for name, rule in _winners(plain).items()}
    if merged := {key: rule.session["config_entries"][key] for key, rule in sorted(_winners(entries).items())}:
        values["config_entries"] = merged
    if values.pop("pin_axes", False) and now.sizes.pins:
        values["free_dimension_overrides"] = dict(sorted(now.sizes.pins.items()))
    if values.pop("share_cores", False) and now.host.cores:
        values.setdefault("intra_op_num_threads", max(1, now.host.cores // now.workload.workers))
    return SessionConfig(**values)


def _standing(rule: Rule) -> tuple[bool, int]:
    return rule.source is not None, rule.priority


def _winners(settings: Iterable[tuple[Rule, Mapping[str, Any]]]) -> dict[str, Rule]:
    """For each option, the rule that sets it."""
    best: dict[str, tuple[Rule, Any]] = {}
    for rule, options in sorted(settings, key=lambda setting: _standing(setting[0]), reverse=True):
        for name, value in options.items():
            first, kept = best.setdefault(name, (rule, value))
            if kept != value and _standing(first) == _standing(rule):
                raise InputError(
                    f"the rules {printable(first.id)} and {printable(rule.id)} set {printable(name)} to "
                    f"{quoted(kept)} and {quoted(value)}. Give one of them a higher priority."
                )
    return {name: rule for name, (rule, _) in best.items()}


def _device(config: Provider, now: Situation) -> Device | None:
    devices = devices_for(type(config), now.host)
    index = getattr(config, "device_id", None) or 0
    return devices[index] if index < len(devices) else None


def _lowerings(config: Provider, now: Situation) -> list[Lowering]:
    # Reading the model's precision costs a pass over the graph, so first ask about the worst case.
    device = _device(config, now)
    return config._lowerings(None, device) and config._lowerings(now.model.hint("precision"), device)


def _too_low(lowerings: Iterable[Lowering], given: Mapping[str, object], now: Situation) -> Iterable[Objection]:
    level = now.workload.precision
    for lowering in lowerings:
        # A caller who sets the option has asked for the lowering; only "full" forbids even that.
        asked_for = level != "full" and any(name in given for name in lowering.options)
        if _LEVELS.index(level) < _LEVELS.index(lowering.needs) and not asked_for:
            text = f"{lowering.text[0].upper()}{lowering.text[1:]}, which precision={level} rules out."
            yield Objection(f"{text} It needs precision={lowering.needs}.", lowering.options)


def _refusals(config: Provider, now: Situation) -> Iterable[Objection]:
    """What this host's ORT would answer by silently falling back."""
    yield from config._conflicts()
    options, fields, version = set_fields(config), attrs.fields_dict(type(config)), now.host.ort_version
    for name in options:
        since = fields[name].metadata.get("since")
        if since and version and version_key(version) < version_key(since):
            yield Objection(f"{name} needs ONNX Runtime {since}, and this host has {version}. Leave it out.", (name,))
    count = len(devices_for(type(config), now.host))
    if count and options.get("device_id", 0) >= count:
        text = f"This host has no device {options['device_id']}; its highest device_id is {count - 1}."
        yield Objection(text, ("device_id",))
