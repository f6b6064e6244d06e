"""Settling options: by layer (caller, user files, shipped), then by rule priority."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from autoep.errors import InputError
from autoep.facts.host import Host
from autoep.providers.session import SessionConfig
from autoep.rulebook.rule import Rule
from autoep.rulebook.vocabulary import Situation
from autoep.text import printable, quoted


def settle_session(rules: Sequence[Rule], now: Situation) -> tuple[SessionConfig, bool]:
    """The session's settings, and whether to reuse a saved optimised graph."""
    entries = [(rule, rule.session.get("config_entries", {})) for rule in rules]
    plain = [(rule, {k: v for k, v in rule.session.items() if k != "config_entries"}) for rule in rules]
    values = {name: rule.session[name] for name, rule in winners(plain).items()}
    if merged := {key: rule.session["config_entries"][key] for key, rule in sorted(winners(entries).items())}:
        values["config_entries"] = merged
    if values.pop("pin_axes", False) and now.sizes.pins:
        values["free_dimension_overrides"] = dict(sorted(now.sizes.pins.items()))
    if values.pop("share_cores", False) and (threads := fair_share(now.host, now.workload.workers)):
        values.setdefault("intra_op_num_threads", threads)
    reuse_graph = values.pop("reuse_graph", False)
    return SessionConfig(**values), reuse_graph


def fair_share(host: Host, workers: int) -> int | None:
    """Of the physical cores, which are what ORT too counts."""
    return host.cores and max(1, min(host.cores, host.physical_cores or host.cores) // workers)


def standing(rule: Rule) -> tuple[bool, int]:
    return rule.source is not None, rule.priority


def winners(settings: Iterable[tuple[Rule, Mapping[str, Any]]]) -> dict[str, Rule]:
    """For each option, the rule that sets it."""
    best: dict[str, tuple[Rule, Any]] = {}
    for rule, options in sorted(settings, key=lambda setting: standing(setting[0]), reverse=True):
        for name, value in options.items():
            first, kept = best.setdefault(name, (rule, value))
            if kept != value and standing(first) == standing(rule):
                raise InputError(
                    f"the rules {printable(first.id)} and {printable(rule.id)} set {printable(name)} to "
                    f"{quoted(kept)} and {quoted(value)}. Give one of them a higher priority."
                )
    return {name: rule for name, (rule, _) in best.items()}
