"""What a saved plan was asked for, and how a new plan differs from it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from autoep.facts.subject import CORRECTABLE, CORRECTED
from autoep.plan.plan import Plan
from autoep.plan.record import EXCLUDED, REQUESTED, Decision
from autoep.providers.options import set_fields
from autoep.text import listing

_A_CACHE = "(a cache folder)"


class Change(NamedTuple):
    what: str
    saved: object  # None where it is not set
    now: object


class Difference(NamedTuple):
    changes: list[Change]  # empty if the plan holds
    versions: list[Change]
    notes: list[str]  # likely causes


def saved_arguments(plan: Plan) -> dict[str, Any]:
    """The arguments of `select`, as far as the plan records them. None is left for a variable to fill but `rules`."""
    decision = plan._parts()[0]
    hints, workload = decision.model.hints(), decision.workload
    return {
        "host": decision.host,
        "provider": _targets(decision, REQUESTED) or "auto",
        "exclude": _targets(decision, EXCLUDED),
        "hints": {name: getattr(hints, name) for name in CORRECTABLE if hints.evidence.get(name) == CORRECTED},
        "cache_dir": workload.cache_dir or False,
        **{name: getattr(workload, name) for name in ("goal", "precision", "shapes", "workers", "accepts")},
    }


def compare(saved: Plan, now: Plan, rules_in_force: Collection[str]) -> Difference:
    before, after = saved._parts()[0], now._parts()[0]
    # The options of a provider that came or went would be noise.
    shared = set.intersection(*({step.provider for step in plan._candidate().providers} for plan in (saved, now)))
    old, new = _settings(saved, shared), _settings(now, shared)
    if old["model fingerprint"] is None:  # it was made from hints, with no graph
        del old["model fingerprint"], new["model fingerprint"]
    changes = _changes(old, new)
    versions = [change for change in _changes(before.versions(), after.versions()) if change.saved]
    if before.host != after.host:  # the digest covers only the rules for a host's own providers
        versions = [change for change in versions if change.what != "rules"]
    return Difference(changes, versions, list(_causes(before, after, rules_in_force)) if changes else [])


def _targets(decision: Decision, rule: str) -> list[str]:
    return [reason.target for reason in decision.reasons if reason.rule == rule]


def _settings(plan: Plan, providers: Collection[str]) -> dict[str, object]:
    decision, chosen, _ = plan._parts()
    found: dict[str, object] = {
        "model fingerprint": decision.model.hints().fingerprint,
        "chain": ", ".join(chosen.targets),
    }
    cache = decision.workload.cache_dir
    for step in chosen.providers:
        if step.provider in providers:
            found[f"{step.provider} listed as"] = step.name
            for name, value in step.options.items():
                found[f"{step.provider} option {name}"] = _A_CACHE if cache and value.startswith(cache) else value
    for name, setting in set_fields(chosen.session_options).items():
        entries = {f" {key}": each for key, each in setting.items()} if isinstance(setting, Mapping) else {"": setting}
        found |= {f"session {name}{key}": each for key, each in entries.items()}
    return found


def _changes(old: Mapping[str, object], new: Mapping[str, object]) -> list[Change]:
    return [Change(name, old.get(name), new.get(name)) for name in {**old, **new} if old.get(name) != new.get(name)]


def _causes(before: Decision, after: Decision, rules_in_force: Collection[str]) -> Iterator[str]:
    old, new = ({each.rule for each in side.reasons if not each.rule.startswith("autoep.")} for side in (before, after))
    then, now = before.versions(), after.versions()
    if before.trials:
        yield "The saved plan was measured by tune. Give the rules that tune wrote with --rules."
    elif absent := sorted(old.difference(rules_in_force)):
        yield f"The saved plan cites rules that are not in force: {listing(absent, 6)}. Is --rules missing?"
    elif then.get("autoep") == now["autoep"] and then.get("rules") != now["rules"] and before.host == after.host:
        yield "The rules differ though autoep is the same version. Give the --rules that the plan was saved with."
    if files := before.workload.from_environment.get("AUTOEP_RULES"):
        yield f"The plan was saved with AUTOEP_RULES={files}."
    if _targets(before, REQUESTED):
        yield "The saved plan's provider was forced. Options that were given with it in Python are not replayed."
    if gone := sorted(old.intersection(rules_in_force) - new):
        yield f"Rules that no longer apply: {listing(gone, 6)}."
    if added := sorted(new - old):
        yield f"Rules that now apply: {listing(added, 6)}."
