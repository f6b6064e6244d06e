"""From the rules that fire to chains in order."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from autoep.errors import UsageError
from autoep.providers.base import Provider
from autoep.providers.registry import CPU, Target, targets_of
from autoep.rulebook.rule import Rule
from autoep.rulebook.vocabulary import Situation
from autoep.selection.availability import usable_targets
from autoep.selection.request import Request
from autoep.selection.settling import Member, settle_member

Chain = tuple[Member, ...]


class Ranking(NamedTuple):
    chains: list[Chain]  # best first; the caller's own chain, if there is one, leads
    members: dict[Target, Member]  # every usable target, as the rules alone would set it
    undecided: list[Rule]


def rank(now: Situation, rules: Sequence[Rule], request: Request) -> Ranking:
    usable = usable_targets(now.host)
    answers = [(rule, rule.fires(now)) for rule in rules if any(map(rule.target.covers, usable))]
    fired = {target: [rule for rule, fires in answers if fires and rule.target.covers(target)] for target in usable}
    members = {target: settle_member(target, target.config(), fired[target], now) for target in usable}
    free = [member for member in members.values() if not member.objection and not _excluded(member, request)]

    def settled(target: Target, asked: Provider, head: Member | None) -> Member:
        return settle_member(target, _beside(head, asked), fired[target], now)

    chains: list[Chain] = [(members[CPU],)]
    for head in free:
        if head.offer:
            tail = [
                _best([each for each in free if name.covers(each.target)], request, now) for name in head.offer.then
            ]
            placed = [settled(each.target, each.target.config(), head) for each in tail if each]
            chains.append((head, *(each for each in placed if not each.objection), members[CPU]))
    chains.sort(key=lambda chain: -chain[0].score)  # stable, so the CPU wins ties

    if request.chain:
        own: list[Member] = []
        for config in request.chain:
            options = [settled(each, config, own[0] if own else None) for each in targets_of(config) if each in fired]
            best = _best([member for member in options if not member.objection], request, now)
            if best is None:
                raise UsageError(f"the provider {config.kind} cannot be used as asked. {options[0].objection}")
            own.append(best)
        chain = (*(member for member in own if member.target != CPU), members[CPU])
        chains = [chain, *(other for other in chains if _configs(other) != _configs(chain))]
    return Ranking(chains, members, [rule for rule, fires in answers if fires is None])


def _configs(chain: Chain) -> list[Provider]:
    return [member.config for member in chain]


def _excluded(member: Member, request: Request) -> bool:
    by_caller = any(name.covers(member.target) for name in request.exclude)
    return by_caller or any(rule.effect == "exclude" for rule in member.rules)


def _best(variants: Iterable[Member], request: Request, now: Situation) -> Member | None:
    """The variant to use where only its provider was named."""
    members = list(variants)
    if len(members) < 2:
        return members[0] if members else None

    def drawbacks(member: Member) -> tuple[bool, bool, bool, int]:
        by_caller = member.target in request.exclude
        misses_device = member.config._caveat(now.model.hint("precision")) is not None
        return by_caller, misses_device, _excluded(member, request), -member.score

    return min(members, key=drawbacks)


def _beside(head: Member | None, config: Provider) -> Provider:
    """Keep a chain on one device: a tail follows its head there."""
    device_id = getattr(head.config, "device_id", None) if head and head.config.vendor == config.vendor else None
    return config if device_id is None else config._filled({"device_id": device_id})
