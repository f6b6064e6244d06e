"""From the rules that fire to chains in order."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from autoep.errors import UsageError
from autoep.providers.base import Provider, hooks_for
from autoep.providers.targets import CPU, Target, may_chain, targets_of
from autoep.selection.asked import Asked
from autoep.selection.availability import is_emulated
from autoep.selection.members import Matcher, Member

Chain = tuple[Member, ...]


class Ranking(NamedTuple):
    chains: list[Chain]  # best first; the caller's own chain, if there is one, leads
    members: Mapping[Target, Member]  # every usable target, as the rules alone would set it


def rank(matcher: Matcher, usable: Sequence[Target], asked: Asked) -> Ranking:
    members = {target: matcher.settle(target, target.blank_config()) for target in usable}
    eligible = [member for member in members.values() if _is_eligible(member, asked)]
    offered = [(*_offered_chain(head, eligible, matcher, asked), members[CPU]) for head in eligible if head.offer]
    chains = sorted([(members[CPU],), *offered], key=lambda chain: -chain[0].score)  # stable, so the CPU wins ties
    if asked.chain:
        own = (*_callers_chain(matcher, usable, asked), members[CPU])
        chains = [own, *(chain for chain in chains if _configs(chain) != _configs(own))]
    return Ranking(chains, members)


def _is_eligible(member: Member, asked: Asked) -> bool:
    return not (member.objection or _is_excluded(member, asked) or is_emulated(member.target, member.situation.host))


def _is_excluded(member: Member, asked: Asked) -> bool:
    by_caller = any(target.covers(member.target) for target in asked.excluded)
    return by_caller or bool(member.exclusions)


def _offered_chain(head: Member, eligible: Sequence[Member], matcher: Matcher, asked: Asked) -> list[Member]:
    """The head, and as much of its offer's tail as can follow it."""
    chain = [head]
    for wanted in head.offer.then if head.offer else ():
        best = _best_variant([member for member in eligible if wanted.covers(member.target)], asked)
        if best and all(may_chain(wanted.kind, member.target.kind) for member in chain):
            follower = matcher.settle(best.target, _beside(head, best.target.blank_config()), wanted=True)
            if not (follower.objection or follower.exclusions):
                chain.append(follower)
    return chain


def _callers_chain(matcher: Matcher, usable: Sequence[Target], asked: Asked) -> list[Member]:
    chain: list[Member] = []
    for config in asked.chain:
        if chain:
            config = _beside(chain[0], config)
        variants = [matcher.settle(target, config, wanted=True) for target in targets_of(config) if target in usable]
        best = _best_variant([member for member in variants if not member.objection], asked)
        if best is None:
            raise UsageError(f"the provider {config.kind} cannot be used as asked. {variants[0].objection}")
        if best.target != CPU:
            chain.append(best)
    return chain


def _configs(chain: Chain) -> list[Provider]:
    return [member.config for member in chain]


def _best_variant(variants: Sequence[Member], asked: Asked) -> Member | None:
    """The variant to use where only its provider was named."""
    if len(variants) < 2:
        return variants[0] if variants else None

    def drawbacks(member: Member) -> tuple[bool, bool, bool, int]:
        by_caller = member.target in asked.excluded
        caveat = hooks_for(member.target.kind).caveat(member.config, member.situation.model.precision)
        return by_caller, caveat is not None, _is_excluded(member, asked), -member.score

    return min(variants, key=drawbacks)


def _beside(head: Member, config: Provider) -> Provider:
    """Keep a chain on one device: a tail follows its head there."""
    device_id = getattr(head.config, "device_id", None)
    if device_id is None or config.vendor is None or config.vendor != head.config.vendor:
        return config
    return hooks_for(config.kind).on_device(config, device_id)
