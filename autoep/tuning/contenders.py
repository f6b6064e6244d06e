"""What to try. Each contender is the plan that some extra rules give, so saving those rules reproduces it."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from autoep.errors import AutoEPError
from autoep.files import shipped_rules
from autoep.plan.record import REQUESTED, TUNED, Candidate, Decision
from autoep.providers.registry import CPU, Target, label_of, target_named
from autoep.rulebook.loader import read_rules
from autoep.rulebook.rule import read_rule
from autoep.rulebook.vocabulary import Situation, situation
from autoep.selection.availability import is_emulated, usable_targets
from autoep.selection.settling import fair_share

Table = dict[str, Any]

_LEADS = 300  # clear of a user's own 200
_SIZE_BAND = 4  # a result holds for calls up to this many times smaller or larger
_ROUNDS_OF_EXCLUSIONS = 3  # those about the fit show only once the others are overridden


class Contender(NamedTuple):
    label: str
    tables: tuple[Table, ...]
    candidate: Candidate
    reserve: bool = False  # the caller named another provider, so it wins only if that one cannot


class Field:
    """The contenders for one decision."""

    def __init__(self, decision: Decision) -> None:
        host, workload = decision.host, decision.workload
        named = [reason.target for reason in decision.reasons if reason.rule == REQUESTED]
        self._forced = target_named(named[0]).kind if named else None
        self._decision, self._now = decision, situation(decision.model, host, workload)
        self._when = _binding(self._now)
        digest = hashlib.sha256(ascii((self._when, self._forced)).encode()).hexdigest()[:8]
        self.rule_id = f"{TUNED}{self._when['model']['fingerprint'][:12]}-{digest}"
        self._accelerators = [each for each in usable_targets(host) if each != CPU]

    def decide(self, tables: Sequence[Table], *, reserve: bool = False) -> Decision:
        """With these rules in place of an earlier result for the same model and machine."""
        assert self._decision.again
        kept = [rule for rule in self._decision.rules if not rule.id.startswith(self.rule_id)]
        return self._decision.again([*kept, *(read_rule(table, "tune") for table in tables)], reserve)

    def contenders(self) -> list[Contender]:
        """The rules' choice, its alternatives, what the rules left out, then other options for each."""
        heads = [target_named(each.targets[0]) for each in self.decide(()).candidates]
        targets = dict.fromkeys([*heads, *(each for each in self._accelerators if self._is_worth_trying(each))])
        plain = [found for target in targets if (found := self._contender(target))]
        varied = [
            found
            for each in plain
            for label, settings in self._variations(target_named(each.candidate.targets[0]))
            if not each.reserve and (found := self._contender(target_named(each.candidate.targets[0]), label, settings))
        ]
        distinct: dict[object, Contender] = {}
        for each in (*plain, *varied):
            distinct.setdefault((each.candidate.providers, each.candidate.session_options), each)
        return list(distinct.values())

    def _is_worth_trying(self, target: Target) -> bool:
        """A variant that picks its own device has nothing to pick on a host with none."""
        host = self._decision.host
        return not is_emulated(target, host) and bool(target.hardware or host.devices)

    def _contender(
        self, target: Target, label: str = "", settings: Mapping[str, Any] | None = None
    ) -> Contender | None:
        reserve, despite = self._forced not in (None, target.kind), list[str]()
        for _ in range(_ROUNDS_OF_EXCLUSIONS):
            tables = self._tables(target, despite, settings or {})
            try:
                decision = self.decide(tables, reserve=reserve)
            except AutoEPError:
                return None
            if decision.candidates[0].targets[0] == str(target):
                return Contender(
                    ", ".join(filter(None, (label_of(str(target)), label))), tables, decision.candidates[0], reserve
                )
            rules = {rule.id: rule for rule in decision.rules}
            against = [
                rules[reason.rule]
                for reason in decision.reasons
                if reason.effect == "exclude" and reason.rule in rules and target_named(reason.target).covers(target)
            ]
            # A ban in the user's own file is a decision, and not a guess to be checked.
            if any(rule.crashes or rule.source for rule in against) or {rule.id for rule in against} <= set(despite):
                return None
            despite = sorted({rule.id for rule in against})
        return None

    def _tables(self, target: Target, despite: list[str], settings: Mapping[str, Any]) -> tuple[Table, ...]:
        def table(suffix: str, names: object, effect: str, **more: object) -> Table:
            fields = {"id": self.rule_id + suffix, "target": names, "effect": effect, "basis": "measured"}
            return fields | {key: value for key, value in more.items() if value} | {"when": when}

        when = self._when
        if target.kind == self._forced:  # it has not beaten the other providers, only its own other options
            when = when | {"workload": when["workload"] | {"provider": self._forced}}
        priority = 100 if settings else None
        if target != CPU:
            offers = [rule for rule in self._decision.rules if rule.effect == "offer" and rule.covers(target)]
            then = next(([str(each) for each in rule.then] for rule in offers if rule.then), None)
            return (
                table(
                    "", str(target), "offer", score=_LEADS, then=then, despite=despite, priority=priority, **settings
                ),
            )
        others = [] if self._forced == CPU.kind else list(map(str, self._accelerators))
        own = table("", "cpu", "adjust", priority=priority, **settings)
        return (own, table(".others", others, "adjust", score=-_LEADS)) if others else (own,)

    def _variations(self, target: Target) -> Iterator[tuple[str, Mapping[str, Any]]]:
        for rule in read_rules(shipped_rules() / "tuning" / "options.toml"):
            if rule.covers(target) and rule.fires(self._now):
                yield rule.id, {"options": dict(rule.options)}
        host = self._decision.host
        if target.hardware == "cpu" and target.kind != "coreml" and host.ort_threads is None:
            most = fair_share(host, self._decision.workload.workers) or 1
            planned = self.decide(self._tables(CPU, [], {}), reserve=bool(self._forced)).candidates[0].session_options
            for threads in sorted(
                {1, max(most // 4, 1), max(most // 2, 1), most} - {planned.intra_op_num_threads or most}
            ):
                yield f"{threads} thread{'s' * (threads > 1)}", {"session": {"intra_op_num_threads": threads}}


def _binding(now: Situation) -> Table:
    """Where a result holds: this graph at about this size, this machine and ORT, and this workload."""
    host, workload, sizes = now.host, now.workload, now.sizes
    machine = {
        "ort_package": host.ort_package,
        "ort_version": host.ort_version,
        "arch": host.arch,
        "cpu_name": host.cpu_name,
        "cores": host.cores,
        "device_names": next(
            (each.name for each in sorted(host.devices, key=lambda each: bool(each.integrated))), None
        ),
    }
    model = {"fingerprint": now.model.hint("fingerprint")}
    if not now.model.hint("static_shapes") and (macs := now.model.hint("macs")):
        model["macs"] = {"at_least": macs // _SIZE_BAND, "at_most": macs * _SIZE_BAND}
    return {
        "model": model,
        "host": {name: value for name, value in machine.items() if value is not None},
        "workload": {
            "goal": workload.goal,
            "precision": workload.precision,
            "workers": workload.workers,
            "bounded_shapes": bool(sizes.bounded),
            "pinned_axes": bool(sizes.pins),
        },
    }
