"""Why each provider of the host stands where it does, read off the ranking."""

from collections.abc import Iterator, Sequence

from autoep.facts.host import Host
from autoep.plan import record
from autoep.plan.record import Reason
from autoep.providers.names import AZURE, KIND_OF, short_name
from autoep.providers.registry import CPU, Target
from autoep.rulebook.rule import Rule
from autoep.rulebook.vocabulary import Situation
from autoep.selection.availability import installed_kinds, is_emulated, missing_providers, obstacle
from autoep.selection.members import Member
from autoep.selection.ranking import Ranking
from autoep.selection.request import Request


def list_reasons(ranking: Ranking, now: Situation, rules: Sequence[Rule], request: Request) -> tuple[Reason, ...]:
    found = [*_from_caller(ranking, request, now.host), *_from_rules(ranking), *_tails(ranking)]
    for kind in installed_kinds(now.host)[1:]:
        found += _absences(Target(kind), ranking, now, rules, found)
    for device, target in missing_providers(now.host).items():
        text = f"{device.name} is idle. {obstacle(target, now.host)}"
        found.append(Reason(record.UNAVAILABLE, target.kind, "exclude", text))
    alone = "" if len(ranking.members) > 1 else ", and this host has no accelerator that autoep can use"
    found.append(Reason(record.CPU_BASELINE, CPU.kind, "offer", f"The CPU runs what no other provider takes{alone}."))
    found += [_unconfigured(status.name) for status in now.host.providers if status.name not in KIND_OF]
    return tuple(dict.fromkeys(found))


def _from_caller(ranking: Ranking, request: Request, host: Host) -> Iterator[Reason]:
    wondered_about = {*installed_kinds(host), *(target.kind for target in missing_providers(host).values())}
    for member in ranking.chains[0][: len(request.chain)]:
        yield Reason(record.REQUESTED, str(member.target), "offer", "The caller named it.")
    for target in sorted(request.exclude, key=str):
        if target.kind in wondered_about:
            yield Reason(record.EXCLUDED, str(target), "exclude", "The caller excluded it.")


def _from_rules(ranking: Ranking) -> Iterator[Reason]:
    for member in [*ranking.chains[0], *ranking.members.values()]:
        for rule in member.rules:
            text = rule.reason or f"A rule in {rule.source} says so."
            about = str(_named(rule, member, ranking))
            yield Reason(rule.id, about, rule.effect, text, rule.score, rule.basis, rule.refs, rule.crashes)
        for rule, cause in member.dropped:
            yield Reason(record.RULE_DROPPED, str(member.target), "adjust", f"The rule {rule.id} is dropped. {cause}")


def _named(rule: Rule, member: Member, ranking: Ranking) -> Target:
    """The rule's own target, or the variant if it did not fire for them all."""
    named = next(target for target in rule.targets if target.covers(member.target))
    siblings = (each for each in ranking.members.values() if named.covers(each.target))
    return named if all(rule in each.rules for each in siblings) else member.target


def _tails(ranking: Ranking) -> Iterator[Reason]:
    for head, *tail, _ in (chain for chain in ranking.chains if len(chain) > 2):
        for member in tail:
            if not member.offer:
                yield Reason(record.TAIL, str(member.target), "adjust", f"It takes what {head.target.label} leaves.")


def _absences(
    provider: Target, ranking: Ranking, now: Situation, rules: Sequence[Rule], so_far: list[Reason]
) -> list[Reason]:
    """The reasons for a provider's absence that no rule has given."""
    members = [member for target, member in ranking.members.items() if provider.covers(target)]
    if not members:
        return [Reason(record.UNAVAILABLE, provider.kind, "exclude", obstacle(provider.leaves()[0], now.host) or "")]
    placed = {member.target for chain in ranking.chains for member in chain}
    if is_emulated(provider, now.host) and not any(map(provider.covers, placed)):
        text = f"It has only an emulator here, which is never chosen unasked. provider={provider.kind} runs it."
        return [Reason(record.NOT_ALLOWED, provider.kind, "exclude", text)]
    barred = [
        Reason(record.NOT_ALLOWED, str(member.target), "exclude", member.objection)
        for member in members
        if member.objection and member.offer and member.target not in placed
    ]
    excluded = any(each.effect == "exclude" and each.target.split(".")[0] == provider.kind for each in so_far)
    if barred or excluded or any(map(provider.covers, placed)):
        return barred
    return [Reason(record.NOT_OFFERED, provider.kind, "exclude", _not_offered(members, now, rules))]


def _not_offered(members: list[Member], now: Situation, rules: Sequence[Rule]) -> str:
    misses = [
        (rule, [each for each in rule.when if not each.holds(member.situation(now))])
        for member in members
        for rule in rules
        if rule.effect == "offer" and rule.covers(member.target)
    ]
    unmet = [miss for miss in misses if miss[1]]
    nearest = min(unmet, key=lambda miss: (len(miss[1]), -len(miss[0].when)), default=None)
    text = "No rule offers it for this model on this host."
    return (
        f"{text} The nearest, {nearest[0].id}, applies when {' and '.join(map(str, nearest[1]))}." if nearest else text
    )


def _unconfigured(name: str) -> Reason:
    remote = name == AZURE
    text = "It calls remote endpoints, and runs nothing here." if remote else "autoep has no config or rules for it."
    return Reason(record.NOT_OFFERED, short_name(name), "exclude", text)
