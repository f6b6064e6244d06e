"""From the rules that fire to chains in order."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from autoep.errors import UsageError
from autoep.providers.base import Provider, hooks_for
from autoep.providers.targets import CPU, Target, may_chain, targets_of
from autoep.selection.asked import Asked
from autoep.selection.availability import is_emulated
from autoep.selection.decision import Need
from autoep.selection.members import Matcher, Member

Chain = tuple[Member, ...]

_WHAT_A_DEVICE_IS = ("device.compute_capability", "device.family")


class Ranking(NamedTuple):
    chains: list[Chain]  # best first; the caller's own chain, if there is one, leads
    members: Mapping[Target, Member]  # every usable target, as the rules alone would set it
    cannot_open: tuple[Target, ...] = ()  # those that the rules offered, and that are left out for that
    is_led_by_needs: bool = False  # the rules alone would have put another chain first


def rank(matcher: Matcher, members: Mapping[Target, Member], asked: Asked, needs: Collection[Need]) -> Ranking:
    eligible = [member for member in members.values() if _is_eligible(member, asked)]
    offered = [(*_offered_chain(head, eligible, matcher, asked), members[CPU]) for head in eligible if head.offer]
    chains = sorted([(members[CPU],), *offered], key=lambda chain: -chain[0].score)  # stable, so the CPU wins ties
    by_rules = chains
    if needs and (opening := _opening_chains(chains, members, matcher, asked, needs)):
        chains = [*opening, (members[CPU],)]
    is_led_by_needs = not asked.chain and chains[0][0].target != by_rules[0][0].target
    if asked.chain:
        own = (*_callers_chain(matcher, list(members), asked), members[CPU])
        chains = [own, *(chain for chain in chains if _configs(chain) != _configs(own))]
    placed = {member.target for chain in chains for member in chain}
    left_out = tuple(chain[0].target for chain in by_rules if chain[0].target not in placed)
    return Ranking(chains, members, left_out, is_led_by_needs)


def targets_in(chain: Chain) -> list[str]:
    return [str(member.target) for member in chain]


def opens(targets: Collection[str], needs: Collection[Need]) -> bool:
    return not any(need.isdisjoint(targets) for need in needs)


def _opening_chains(
    by_rules: Sequence[Chain], members: Mapping[Target, Member], matcher: Matcher, asked: Asked, needs: Collection[Need]
) -> list[Chain]:
    """The chains that can open a model which the CPU cannot: those of the rules, and then those that they ruled out."""
    wanted = [target for target in members if any(str(target) in need for need in needs)]
    takers = [matcher.settle(target, target.blank_config(), wanted=True) for target in wanted]
    takers = [member for member in takers if _may_be_needed(member, asked)]
    takers.sort(key=lambda member: (bool(member.exclusions), not member.offer, -member.score))
    eligible = [member for member in members.values() if _is_eligible(member, asked)]
    heads = [chain[0].target for chain in by_rules]
    passed_over = [
        (*_offered_chain(head, eligible, matcher, asked), members[CPU]) for head in takers if head.target not in heads
    ]
    # A head that takes nothing needed is not given a tail that does: that tail leads a chain of its own.
    useful = (
        chain for chain in (*by_rules, *passed_over) if chain[0].target in wanted or opens(targets_in(chain), needs)
    )
    completed = (_completed(chain, takers, matcher, needs) for chain in useful)
    return [chain for chain in completed if opens(targets_in(chain), needs)]


def _may_be_needed(member: Member, asked: Asked) -> bool:
    """A shipped exclusion yields where the model would not open otherwise, unless it is of a crash or of the device."""
    if member.objection or _is_excluded_by_caller(member, asked) or is_emulated(member.target, member.situation.host):
        return False
    return not any(
        rule.source or rule.crashes or any(fact in _WHAT_A_DEVICE_IS for fact in rule.facts)
        for rule in member.exclusions
    )


def _completed(chain: Chain, takers: Sequence[Member], matcher: Matcher, needs: Collection[Need]) -> Chain:
    """The chain, with a further provider before the CPU for each need that it does not meet."""
    for taker in takers:
        helps = any(str(taker.target) in need and need.isdisjoint(targets_in(chain)) for need in needs)
        if helps and _may_follow(chain, taker.target):
            follower = matcher.settle(taker.target, _beside(chain[0], taker.target.blank_config()), wanted=True)
            if not follower.objection:
                chain = (*chain[:-1], follower, chain[-1])
    return chain


def _may_follow(chain: Sequence[Member], target: Target) -> bool:
    kinds, version = [member.target.kind for member in chain], chain[0].situation.host.ort_version
    return target.kind not in kinds and all(may_chain(kind, target.kind, version) for kind in kinds)


def _is_eligible(member: Member, asked: Asked) -> bool:
    return not (member.objection or _is_excluded(member, asked) or is_emulated(member.target, member.situation.host))


def _is_excluded(member: Member, asked: Asked) -> bool:
    return _is_excluded_by_caller(member, asked) or bool(member.exclusions)


def _is_excluded_by_caller(member: Member, asked: Asked) -> bool:
    return any(target.covers(member.target) for target in asked.excluded)


def _offered_chain(head: Member, eligible: Sequence[Member], matcher: Matcher, asked: Asked) -> list[Member]:
    """The head, and as much of its offer's tail as can follow it."""
    chain = [head]
    for wanted in head.offer.then if head.offer else ():
        best = _best_variant([member for member in eligible if wanted.covers(member.target)], asked)
        if best and _may_follow(chain, wanted):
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
