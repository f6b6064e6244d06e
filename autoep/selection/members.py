"""One target with its rules matched and its options settled."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from autoep.facts.fit import FitQuery
from autoep.facts.host import Device
from autoep.facts.versions import version_key
from autoep.providers.base import Lowering, Provider
from autoep.providers.options import set_fields
from autoep.providers.registry import Target
from autoep.rulebook.rule import DeviceTrait, Rule
from autoep.rulebook.vocabulary import Situation
from autoep.selection.availability import devices_for, status_of
from autoep.selection.objections import essential_options, lost_in_handover, refusals, too_low, unsafe_entry
from autoep.selection.settling import standing, winners

_MOST_TAKEN_OFF = 99  # the published band, which users' scores rely on
_OF_A_TARGET = ("config", "device", "fit")


class Member(NamedTuple):
    """Ready to stand in a chain, unless it has an objection."""

    target: Target
    config: Provider
    rules: tuple[Rule, ...]  # those that fired and still count
    dropped: tuple[tuple[Rule, str], ...]
    lowerings: tuple[Lowering, ...]
    objection: str | None
    device: Device | None

    @property
    def offer(self) -> Rule | None:
        offers = [rule for rule in self.rules if rule.effect == "offer"]
        return max(offers, key=lambda rule: (rule.score, standing(rule)), default=None)

    @property
    def exclusions(self) -> list[Rule]:
        overridden = {name for rule in self.rules for name in rule.despite}
        return [rule for rule in self.rules if rule.effect == "exclude" and rule.id not in overridden]

    @property
    def score(self) -> int:
        adjustments = [rule for rule in self.rules if rule.effect == "adjust"]
        shipped = max(sum(rule.score for rule in adjustments if rule.source is None), -_MOST_TAKEN_OFF)
        return (
            (self.offer.score if self.offer else 0) + shipped + sum(rule.score for rule in adjustments if rule.source)
        )

    def follows(self, rule: Rule) -> bool:
        """False for a rule that only sets options, all of which were overridden."""
        kept = any(getattr(self.config, name) == value for name, value in rule.options.items())
        return kept or bool(rule.score or rule.session) or not rule.options

    def fit_query(self, now: Situation) -> FitQuery:
        status, sizes = status_of(self.target.kind, now.host), now.sizes
        pinned = any(rule.session.get("pin_axes") for rule in self.rules)
        return self.config._fit_query()._replace(
            ort_version=now.host.ort_version,
            plugin=bool(status and status.plugin),
            pins=tuple(sorted(sizes.pins.items())) if pinned else (),
            all_pinned=bool(sizes.static and not sizes.pins),
        )

    def situation(self, now: Situation) -> Situation:
        """With the facts of this target's options, device and fit."""
        count, fit = len(devices_for(self.target, now.host)), partial(now.model.fit, self.fit_query(now))
        options = frozenset(name for name, value in set_fields(self.config).items() if value is not False)
        return now._replace(options=options, device=self.device, device_count=count, fit=fit)


class Matcher:
    """Settles targets in two steps, since options decide the device and the fit that further rules read."""

    def __init__(self, rules: Sequence[Rule], usable: Sequence[Target], now: Situation) -> None:
        relevant = [rule for rule in rules if any(map(rule.covers, usable))]
        self._now = now
        self._general = [(rule, rule.fires(now)) for rule in relevant if not rule.reads(*_OF_A_TARGET)]
        self._specific = [rule for rule in relevant if rule.reads(*_OF_A_TARGET)]
        self.undecided = {rule.id: rule.unknown_facts(now) for rule, fires in self._general if fires is None}

    def settle(self, target: Target, asked: Provider, *, wanted: bool = False) -> Member:
        """Unless a target is `wanted`, it is judged on its fit only while it is in the running."""
        fired = [rule for rule, fires in self._general if fires and rule.covers(target)]
        member = _settle(target, asked, fired, self._now)
        specific = [rule for rule in self._specific if rule.covers(target)]
        if not specific:
            return member
        there = member.situation(self._now)
        on_fit = [rule for rule in specific if rule.reads("fit") and rule.effect != "offer"]
        for group in ([rule for rule in specific if rule not in on_fit], on_fit):
            answers = [(rule, rule.fires(there)) for rule in group]
            self.undecided |= {rule.id: rule.unknown_facts(there) for rule, fires in answers if fires is None}
            if more := [rule for rule, fires in answers if fires]:
                fired = sorted([*fired, *more], key=lambda rule: rule.id)
                member = _settle(target, asked, fired, self._now)
            if not wanted and (member.exclusions or not member.offer):
                break
        return member


def _settle(target: Target, asked: Provider, fired: Sequence[Rule], now: Situation) -> Member:
    """Fill what `asked` leaves unset. A rule whose option ORT or the precision level forbids is dropped."""
    given, devices = set_fields(asked), devices_for(target, now.host)
    dropped = [(rule, why) for rule in fired if rule.session and (why := unsafe_entry(rule, now))]
    rules = [rule for rule in fired if not any(rule is each for each, _ in dropped)]
    while True:
        setters = winners((rule, {k: v for k, v in rule.options.items() if k not in given}) for rule in rules)
        options = {name: rule.options[name] for name, rule in setters.items()}
        config = _on_best_device(asked._filled({**target.options, **options}), rules, devices)._with_sizes(now.sizes)
        if now.workload.accepts == "names":
            kept = [*target.options, *essential_options(config)]
            config = type(config)(**{name: getattr(config, name) for name in kept})
        index = config._device_index(devices)
        device = devices[index] if index < len(devices) else None
        # Reading the model's precision costs a pass over the graph, so first ask about the worst case.
        lowerings = config._lowerings(None, device) and config._lowerings(now.model.hint("precision"), device)
        objections = [
            *refusals(config, devices, device, now),
            *lost_in_handover(config, now),
            *too_low(lowerings, given, now),
        ]
        blamed = [(setters[name], each.text) for each in objections for name in each.options if name in setters]
        if not blamed:
            objection = objections[0].text if objections else None
            return Member(target, config, tuple(rules), tuple(dropped), tuple(lowerings), objection, device)
        rules.remove(blamed[0][0])
        dropped.append(blamed[0])


def _on_best_device(config: Provider, rules: Sequence[Rule], devices: Sequence[Device]) -> Provider:
    setter = winners((rule, {"prefer_device": rule.prefer_device}) for rule in rules if rule.prefer_device)
    if len(devices) < 2 or not setter:
        return config
    traits = setter["prefer_device"].prefer_device
    return config._on_device(max(range(len(devices)), key=lambda at: [_merit(devices[at], each) for each in traits]))


def _merit(device: Device, trait: DeviceTrait) -> object:
    return {
        "discrete": device.integrated is False,
        "integrated": device.integrated is True,
        "generation": version_key(device.compute_capability or "0")[:1],
        "memory": device.memory_gb or 0,
    }[trait]
