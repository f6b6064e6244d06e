"""Whether a session really runs where it was meant to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from autoep._support.text import listing, printable, quoted
from autoep.errors import SessionError, UsageError
from autoep.plan.plan import Plan, has_reasons, state_of
from autoep.providers.base import config_class
from autoep.providers.options import traits_by_ort_key
from autoep.providers.session import RECORD_PLACEMENT, config_entry
from autoep.providers.specs import CPU_NAME, SPECS, short_name

if TYPE_CHECKING:
    from autoep._support.ort import InferenceSession

_SAME = {"true": "1", "false": "0"}


def verify(session: "InferenceSession", plan: Plan) -> list[str]:
    """Check a session that another library opened against the plan it was given, and return its providers.

    Raises an `AutoEPError` that lists every difference: a provider that was dropped, moved or took no node, a provider
    option with another value, or lost fixed sizes. Nodes can be counted only from ONNX Runtime 1.24 on, and only if the
    session was opened with `plan.session_options()`.
    """
    if not hasattr(session, "get_providers"):
        raise UsageError(f"session must be an onnxruntime.InferenceSession, got {quoted(type(session).__name__)}.")
    if not isinstance(plan, Plan) or not plan:
        raise UsageError(f"plan must be what autoep.select returned, got {quoted(plan)}.")
    problems = [
        *filter(None, [shortfall(session, plan.names)]),
        *_other_options(session, plan),
        *_lost_pins(session, plan),
    ]
    if problems:
        raise SessionError(f"the session does not follow its plan. {' '.join(problems)}")
    return list(session.get_providers())


def node_counts(session: Any) -> Counter[str] | None:
    """The nodes by provider. None before ORT 1.24, for a .ort file, or if the session was not asked to record."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    if config_entry(session.get_session_options(), RECORD_PLACEMENT) != "1":
        return None
    counts = Counter[str]()
    for part in session.get_provider_graph_assignment_info():
        counts[part.ep_name] += len(part.get_nodes())
    return counts or None


def dropped(session: Any, names: Sequence[str]) -> list[str]:
    """The providers that ORT skipped, as it does one whose library does not load."""
    return [name for name in names if name not in session.get_providers()]


def shortfall(session: Any, names: Sequence[str]) -> str | None:
    """How a session falls short of a chain. ORT lists a provider that took no node, and skips one that failed."""
    held = session.get_providers()
    if lost := dropped(session, names):
        return f"ONNX Runtime dropped {listing(lost)}, and holds {listing(held)}; its log has the cause."
    if held[0] != names[0]:
        return f"{printable(held[0])} comes first, where the plan has {printable(names[0])}."
    counts = node_counts(session)
    if names[0] != CPU_NAME and counts is not None and not counts[names[0]]:
        return f"{printable(names[0])} took no node of {counts.total()}."
    return None


def _other_options(session: Any, plan: Plan) -> Iterator[str]:
    """The options whose values differ. Many providers report none, and only those that are reported count."""
    reported = session.get_provider_options()
    for name, options in zip(plan.names, plan.provider_options, strict=True):
        traits = traits_by_ort_key(config_class(short_name(name))) if short_name(name) in SPECS else {}
        for key, value in options.items():
            actual = value if traits.get(key, {}).get("derived") else reported.get(name, {}).get(key, value)
            if _SAME.get(actual.lower(), actual) != _SAME.get(value.lower(), value):
                yield f"{printable(name)} has {printable(key)}={quoted(actual)}, where the plan has {quoted(value)}."


def _lost_pins(session: Any, plan: Plan) -> Iterator[str]:
    pins = (state_of(plan).chosen.session_options.free_dimension_overrides or {}) if has_reasons(plan) else {}
    if free := sorted({axis for tensor in session.get_inputs() for axis in tensor.shape if axis in pins}):
        yield f"These axes are not fixed: {listing(free)}. Pass plan.session_options(), or use accepts=options."
