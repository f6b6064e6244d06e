"""From the rules that fire to chains in order."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from autoep.errors import UsageError
from autoep.providers.base import Provider
from autoep.providers.registry import CPU, Target, may_chain, targets_of
from autoep.rulebook.rule import Rule
from autoep.rulebook.vocabulary import Situation
from autoep.selection.availability import is_emulated, usable_targets
from autoep.selection.members import Matcher, Member
from autoep.selection.request import Request

Chain = tuple[Member, ...]


class Ranking(NamedTuple):
    chains: list[Chain]  # best first; the caller's own chain, if there is one, leads
    members: dict[Target, Member]  # every usable target, as the rules alone would set it
    undecided: Mapping[str, tuple[str, ...]]  # rule id to the unknown facts that hold it back


def rank(now: Situation, rules: Sequence[Rule], request: Request) -> Ranking:
    usable = usable_targets(now.host)
    now = now._replace(requested=frozenset(config.kind for config in request.chain))
    matcher = Matcher(rules, usable, now)
    members = {target: matcher.settle(target, target.config()) for target in usable}
    free = [
        member
        for member in members.values()
        if not (member.objection or _excluded(member, request) or is_emulated(member.target, now.host))
    ]

    def settled(target: Target, asked: Provider, head: Member | None) -> Member:
        return matcher.settle(target, _beside(head, asked), wanted=True)

    def headed_by(head: Member, tail: Iterable[Target]) -> Chain:
        chain = [head]
        for name in tail:
            best = _best([each for each in free if name.covers(each.target)], request, now)
            if best and all(may_chain(name.kind, each.target.kind) for each in chain):
                member = settled(best.target, best.target.config(), head)
                chain += [] if member.objection or member.exclusions else [member]
        return *chain, members[CPU]

    chains = [(members[CPU],), *(headed_by(head, head.offer.then) for head in free if head.offer)]
    chains.sort(key=lambda chain: -chain[0].score)  # stable, so the CPU wins ties

    if request.chain:
        own: list[Member] = []
        for config in request.chain:
            options = [settled(each, config, own[0] if own else None) for each in targets_of(config) if each in usable]
            best = _best([member for member in options if not member.objection], request, now)
            if best is None:
                raise UsageError(f"the provider {config.kind} cannot be used as asked. {options[0].objection}")
            own.append(best)
        chain = (*(member for member in own if member.target != CPU), members[CPU])
        chains = [chain, *(other for other in chains if _configs(other) != _configs(chain))]
    return Ranking(chains, members, dict(sorted(matcher.undecided.items())))


def _configs(chain: Chain) -> list[Provider]:
    return [member.config for member in chain]


def _excluded(member: Member, request: Request) -> bool:
    by_caller = any(name.covers(member.target) for name in request.exclude)
    return by_caller or bool(member.exclusions)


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
    alike = head and config.vendor and head.config.vendor == config.vendor
    device_id = getattr(head.config, "device_id", None) if head and alike else None
    return config if device_id is None else config._on_device(device_id)
