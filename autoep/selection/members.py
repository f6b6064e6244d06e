"""One target with its rules matched and its options settled."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from autoep.facts.fit import FitQuery, OperatorList
from autoep.facts.host import Device
from autoep.facts.versions import version_key
from autoep.providers.base import Lowering, Provider, hooks_for
from autoep.providers.options import filled, set_fields
from autoep.providers.targets import Target
from autoep.rulebook.rule import DeviceTrait, Rule
from autoep.rulebook.situation import Situation
from autoep.selection.availability import devices_for, status_of
from autoep.selection.objections import essential_options, lost_in_handover, refusals, too_low, unsafe_entry
from autoep.selection.settling import Contest, standing

_MOST_TAKEN_OFF = 99  # the published band, which users' scores rely on
_FACTS_OF_A_TARGET = ("config", "device", "fit")


class Member(NamedTuple):
    """A target that is ready to stand in a chain, unless it has an objection."""

    target: Target
    config: Provider
    rules: tuple[Rule, ...]  # those that fired and still count
    dropped: tuple[tuple[Rule, str], ...]
    lowerings: tuple[Lowering, ...]
    objection: str | None
    situation: Situation  # with the facts of this target's options, device and fit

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
        users = sum(rule.score for rule in adjustments if rule.source)
        return (self.offer.score if self.offer else 0) + shipped + users

    def follows(self, rule: Rule) -> bool:
        """Whether a rule has an effect. One that only sets options has none if all were overridden."""
        kept = any(getattr(self.config, name) == value for name, value in rule.options.items())
        return kept or bool(rule.score or rule.session) or not rule.options


class Matcher:
    """Settles targets in two steps, since options decide the device and the fit that further rules read."""

    def __init__(self, rules: Sequence[Rule], situation: Situation, operator_lists: Mapping[str, OperatorList]) -> None:
        self._situation, self._operator_lists = situation, operator_lists
        self.undecided: dict[str, tuple[str, ...]] = {}  # rule id to the unknown facts that hold it back
        self._general = self._firing([rule for rule in rules if not rule.reads(*_FACTS_OF_A_TARGET)], situation)
        self._specific = [rule for rule in rules if rule.reads(*_FACTS_OF_A_TARGET)]

    def settle(self, target: Target, asked: Provider, *, wanted: bool = False) -> Member:
        """The target under the rules. Unless it is `wanted`, its fit is judged only while it is in the running."""
        fired = [rule for rule in self._general if rule.covers(target)]
        member = self._settle(target, asked, fired)
        situation = member.situation
        specific = [rule for rule in self._specific if rule.covers(target)]
        cheap = [rule for rule in specific if not _waits_for_fit(rule)]
        for stage in (cheap, list(filter(_waits_for_fit, specific))):
            if more := self._firing(stage, situation):
                fired = sorted([*fired, *more], key=lambda rule: rule.id)
                member = self._settle(target, asked, fired)
            if not wanted and (member.exclusions or not member.offer):
                break
        return member

    def _firing(self, rules: Sequence[Rule], situation: Situation) -> list[Rule]:
        firing = []
        for rule in rules:
            fires = rule.fires(situation)
            if fires:
                firing.append(rule)
            elif fires is None:
                self.undecided[rule.id] = rule.unknown_facts(situation)
        return firing

    def _settle(self, target: Target, asked: Provider, fired: Sequence[Rule]) -> Member:
        """Fill what `asked` leaves unset. A rule whose option ORT or the precision level forbids is dropped."""
        situation, hooks = self._situation, hooks_for(target.kind)
        given, devices = set_fields(asked), devices_for(target, situation.host)
        dropped = {rule.id: (rule, why) for rule in fired if (why := unsafe_entry(rule, situation.request))}
        contest = Contest((rule, _settings_of(rule, given)) for rule in fired if rule.id not in dropped)
        while True:
            winners = contest.winners()
            config = _configured(target, asked, contest.values(), devices, situation)
            index = hooks.device_index(config, devices)
            device = devices[index] if index < len(devices) else None
            # Reading the model's precision costs a pass over the graph, so first ask about the worst case.
            may_lower = hooks.lowerings(config, None, device)
            lowerings = hooks.lowerings(config, situation.model.precision, device) if may_lower else []
            objections = [
                *refusals(config, devices, device, situation),
                *lost_in_handover(config, situation),
                *too_low(lowerings, given, situation.request.precision),
            ]
            blamed = [
                (winners[name].rule, found.text) for found in objections for name in found.options if name in winners
            ]
            if not blamed:
                break
            culprit, why = blamed[0]
            contest.drop(culprit)
            dropped[culprit.id] = culprit, why

        rules = tuple(rule for rule in fired if rule.id not in dropped)
        own_situation = situation._replace(
            options=frozenset(name for name, value in set_fields(config).items() if value is not False),
            device=device,
            device_count=len(devices),
            fit_query=self._fit_query(config, rules),
        )
        objection = objections[0].text if objections else None
        return Member(target, config, rules, tuple(dropped.values()), tuple(lowerings), objection, own_situation)

    def _fit_query(self, config: Provider, rules: Sequence[Rule]) -> FitQuery | None:
        placement, host, sizes = hooks_for(config.kind).placement(config), self._situation.host, self._situation.sizes
        if placement.operator_list is None or placement.operator_list not in self._operator_lists:
            return None
        status, pinned = status_of(config.kind, host), any(rule.session.get("pin_axes") for rule in rules)
        return FitQuery(
            operators=self._operator_lists[placement.operator_list],
            ort_version=host.ort_version,
            plugin=bool(status and status.plugin),
            pins=tuple(sorted(sizes.pins.items())) if pinned else (),
            all_pinned=bool(sizes.static and not sizes.pins),
            static_only=placement.static_only,
            subgraphs=placement.subgraphs,
        )


def _waits_for_fit(rule: Rule) -> bool:
    return rule.reads("fit") and rule.effect != "offer"


def _settings_of(rule: Rule, given: Mapping[str, object]) -> dict[str, object]:
    settings = {name: value for name, value in rule.options.items() if name not in given}
    return settings | {"prefer_device": rule.prefer_device} if rule.prefer_device else settings


def _configured(
    target: Target, asked: Provider, settings: dict[str, Any], devices: Sequence[Device], situation: Situation
) -> Provider:
    hooks, preferred = hooks_for(target.kind), settings.pop("prefer_device", ())
    config = filled(asked, {**target.options, **settings})
    if preferred and len(devices) > 1:
        best = max(devices, key=lambda device: [_merit(device, trait) for trait in preferred])
        config = hooks.on_device(config, devices.index(best))
    config = hooks.with_sizes(config, situation.sizes)
    if situation.request.accepts == "names":
        kept = [*target.options, *essential_options(config)]
        return type(config)(**{name: getattr(config, name) for name in kept})
    return config


def _merit(device: Device, trait: DeviceTrait) -> object:
    return {
        "discrete": device.integrated is False,
        "integrated": device.integrated is True,
        "generation": version_key(device.compute_capability or "0")[:1],
        "memory": device.memory_gb or 0,
    }[trait]
