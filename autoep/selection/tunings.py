"""A saved tuning of this model that would apply, if the software were still what it was measured on."""

from collections.abc import Iterable

from autoep._support.text import printable
from autoep.rulebook.conditions import Condition, all_hold
from autoep.rulebook.rule import TUNED, Rule
from autoep.rulebook.situation import Situation
from autoep.rulebook.vocabulary import FACTS
from autoep.selection.decision import STALE_TUNING, THE_MODEL, Decision, Reason

_SOFTWARE = {
    "host.ort_package": "ONNX Runtime's package",
    "host.ort_version": "ONNX Runtime",
    "host.driver_versions": "the driver",
    "host.os_version": "the system",
}


def with_stale_tuning(decision: Decision, rules: Iterable[Rule], situation: Situation) -> Decision:
    """The decision with a warning, unless a later tuning applies in its place."""
    situation, stale = situation._replace(for_tuning=True), None
    for rule in rules:
        if rule.id.startswith(TUNED) and all_hold((one for one in rule.when if one.fact not in _SOFTWARE), situation):
            changed = [one for one in rule.when if one.fact in _SOFTWARE and not one.holds(situation)]
            if not changed:
                return decision
            stale = rule, changed
    if stale is None:
        return decision
    rule, changed = stale
    changes = " and ".join(_change(condition, situation) for condition in changed)
    text = printable(
        f"The tuning of this model in {rule.source} is not used, since {changes}. Run `autoep tune` again."
    )
    reason = Reason(STALE_TUNING, THE_MODEL, "adjust", text)
    return decision._replace(reasons=(*decision.reasons, reason)).with_notes(text)


def _change(condition: Condition, situation: Situation) -> str:
    now = FACTS[condition.fact].read(situation)
    now = (", ".join(sorted(now)) if isinstance(now, set) else now) or "unknown"
    if condition.test not in ("is", "has"):  # its owner has loosened it
        return f"{_SOFTWARE[condition.fact]} is now {now}"
    return f"{_SOFTWARE[condition.fact]} was {' or '.join(condition.operand)} and is now {now}"
