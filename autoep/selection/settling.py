"""Settling options: by layer (caller, user files, shipped), then by rule priority."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from autoep._support.text import printable, quoted
from autoep.errors import InputError
from autoep.facts.host import Host
from autoep.providers.session import MOST_THREADS, SessionConfig
from autoep.rulebook.rule import Rule
from autoep.rulebook.situation import Situation


class Setting(NamedTuple):
    rule: Rule
    value: Any


class Contest:
    """The rules that set each option, best first. Dropping a rule lets the next one win."""

    def __init__(self, settings: Iterable[tuple[Rule, Mapping[str, Any]]]) -> None:
        self._queues: dict[str, deque[Setting]] = {}
        self._dropped: set[str] = set()
        self._checked: set[tuple[str, tuple[bool, int]]] = set()
        for rule, options in sorted(settings, key=lambda setting: standing(setting[0]), reverse=True):
            for name, value in options.items():
                self._queues.setdefault(name, deque()).append(Setting(rule, value))

    def drop(self, rule: Rule) -> None:
        self._dropped.add(rule.id)

    def winners(self) -> dict[str, Setting]:
        """For each option, the setting that counts. Two rules that tie with different values are an error."""
        for name, queue in self._queues.items():
            while queue and queue[0].rule.id in self._dropped:
                queue.popleft()
            if queue and (name, standing(queue[0].rule)) not in self._checked:
                self._checked.add((name, standing(queue[0].rule)))
                self._refuse_tie(name, queue)
        return {name: queue[0] for name, queue in self._queues.items() if queue}

    def values(self) -> dict[str, Any]:
        return {name: setting.value for name, setting in self.winners().items()}

    def _refuse_tie(self, name: str, queue: deque[Setting]) -> None:
        first = queue[0]
        for rival in takewhile(lambda setting: standing(setting.rule) == standing(first.rule), queue):
            if rival.value != first.value and rival.rule.id not in self._dropped:
                raise InputError(
                    f"the rules {printable(first.rule.id)} and {printable(rival.rule.id)} set {printable(name)} to "
                    f"{quoted(first.value)} and {quoted(rival.value)}. Give one of them a higher priority."
                )


def standing(rule: Rule) -> tuple[bool, int]:
    return rule.source is not None, rule.priority


def settle_session(rules: Sequence[Rule], situation: Situation) -> tuple[SessionConfig, bool]:
    """The session's settings, and whether to reuse a saved optimised graph."""
    plain = ((rule, {key: value for key, value in rule.session.items() if key != "config_entries"}) for rule in rules)
    values = Contest(plain).values()
    if entries := Contest((rule, rule.session.get("config_entries", {})) for rule in rules).values():
        values["config_entries"] = dict(sorted(entries.items()))
    if values.pop("pin_axes", False) and situation.sizes.pins:
        values["free_dimension_overrides"] = dict(sorted(situation.sizes.pins.items()))
    if values.pop("share_cores", False) and (threads := fair_share(situation.host, situation.request.workers)):
        values.setdefault("intra_op_num_threads", threads)
    reuse_graph = values.pop("reuse_graph", False)
    return SessionConfig(**values), reuse_graph


def fair_share(host: Host, workers: int) -> int | None:
    """A worker's share of the physical cores, which are what ORT too counts."""
    if host.cores is None:
        return None
    return min(max(1, min(host.cores, host.physical_cores or host.cores) // workers), MOST_THREADS)
