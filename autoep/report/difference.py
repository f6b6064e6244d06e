"""How the report of a new plan differs from that of a saved one."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from autoep._support.text import listing
from autoep.report.model import Report
from autoep.selection.decision import BUILT_IN, WANTS_CACHE

_A_CACHE = "(a cache folder)"


class Change(NamedTuple):
    what: str
    saved: object  # None where it is not set
    now: object


class Difference(NamedTuple):
    changes: list[Change]  # empty if the plan holds
    versions: list[Change]
    notes: list[str]  # likely causes


def compare(saved: Report, new: Report, rules_in_force: Collection[str]) -> Difference:
    # The options of a provider that came or went would be noise.
    shared = {step.provider for step in saved.providers} & {step.provider for step in new.providers}
    before, after = _settings(saved, shared), _settings(new, shared)
    if saved.hints.fingerprint is None:  # it was made from hints, with no graph
        del before["model fingerprint"], after["model fingerprint"]
    changes = _changes(before, after)
    versions = [change for change in _changes(saved.versions, new.versions) if change.saved]
    if saved.host != new.host:  # the digest covers only the rules for a host's own providers
        versions = [change for change in versions if change.what != "rules"]
    return Difference(changes, versions, list(_causes(saved, new, rules_in_force)) if changes else [])


def _settings(report: Report, providers: Collection[str]) -> dict[str, object]:
    found: dict[str, object] = {"model fingerprint": report.hints.fingerprint, "chain": ", ".join(report.targets)}
    for step in report.providers:
        if step.provider in providers:
            found[f"{step.provider} listed as"] = step.name
            options = step.with_values(dict.fromkeys((WANTS_CACHE, *report.caches), _A_CACHE)).options
            found |= {f"{step.provider} option {name}": value for name, value in options.items()}
    if report.request.goal == "throughput":  # otherwise it follows from the chain, and older plans lack it
        found["concurrency"] = report.concurrency
    for name, setting in report.session_options.items():
        if isinstance(setting, Mapping):
            found |= {f"session {name} {key}": value for key, value in setting.items()}
        else:
            found[f"session {name}"] = setting
    return found


def _changes(old: Mapping[str, object], new: Mapping[str, object]) -> list[Change]:
    return [Change(name, old.get(name), new.get(name)) for name in {**old, **new} if old.get(name) != new.get(name)]


def _cited_rules(report: Report) -> set[str]:
    return {reason.rule for reason in report.reasons if not reason.rule.startswith(BUILT_IN)}


def _causes(saved: Report, new: Report, rules_in_force: Collection[str]) -> Iterator[str]:
    before, after = _cited_rules(saved), _cited_rules(new)
    same_release = saved.versions.get("autoep") == new.versions["autoep"] and saved.host == new.host
    if saved.trials:
        yield "The saved plan was measured by tune. Give the rules that tune wrote with --rules."
    elif absent := sorted(before.difference(rules_in_force)):
        yield f"The saved plan cites rules that are not in force: {listing(absent, 6)}. Is --rules missing?"
    elif same_release and saved.versions.get("rules") != new.versions["rules"]:
        yield "The rules differ though autoep is the same version. Give the --rules that the plan was saved with."
    if files := saved.request.from_environment.get("AUTOEP_RULES"):
        yield f"The plan was saved with AUTOEP_RULES={files}."
    if saved.request.provider and not saved.whole_request:
        yield "The saved plan's provider was forced. Options that were given with it in Python are not replayed."
    if gone := sorted(before.intersection(rules_in_force) - after):
        yield f"Rules that no longer apply: {listing(gone, 6)}."
    if added := sorted(after - before):
        yield f"Rules that now apply: {listing(added, 6)}."
