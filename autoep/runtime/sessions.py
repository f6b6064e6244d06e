"""`autoep.session`: the first candidate that really works."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import attrs

from autoep import api
from autoep.cache.folders import make_folder, user_folder
from autoep.environment import fill_from_environment
from autoep.errors import InputError, SessionError, UnknownOptionError, UsageError
from autoep.facts.host import Host
from autoep.facts.model import ModelHints
from autoep.host.probe import this_host
from autoep.model.analysis import Analysis
from autoep.model.source import ModelArgument, ModelSource, open_model
from autoep.plan.plan import Plan
from autoep.plan.record import EXCLUDED, FAILED, REQUESTED, Candidate, Decision, Reason
from autoep.providers.names import CPU_NAME
from autoep.providers.registry import find_target, label_of
from autoep.runtime.cached import open_cached, rekeyed, without_caches
from autoep.runtime.opening import Feed, Job, log, warm
from autoep.runtime.ort import import_ort
from autoep.selection.availability import unusable_accelerators
from autoep.text import listing, printable, quoted, unknown

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

    from autoep.samples.given import GivenArgument


def session(
    model: ModelArgument,
    *,
    plan: Plan | None = None,
    strict: bool = False,
    sess_options: "SessionOptions | None" = None,
    warm_up: "bool | GivenArgument" = False,
    **select_arguments: Any,
) -> "InferenceSession":
    """Open the model on the best candidate that works. The session's `.plan` is that candidate.

    A candidate that fails to open, or whose head takes no node, is logged to the `autoep` logger, and the next is
    tried, the CPU last.

    Args:
        model: A path (`.onnx` or `.ort`), bytes or an `onnx.ModelProto`.
        plan: A plan to follow in place of selecting one. If it was made for another model or ORT, that is logged.
        strict: Raise instead of falling back or logging a mismatch, and when an accelerator is present but unusable.
        sess_options: Your own options, which the plan fills in where they have ORT's defaults.
        warm_up: Run before returning, on made inputs (`True`) or on yours. A failed run counts as a failed open.
        select_arguments: As for `select`. `cache_dir` defaults to the user's cache folder; `False` turns that off.
    """
    source = runnable(model)
    if plan is None:
        plan, foreign = (
            api.select(model, **with_cache_default(select_arguments)),
            select_arguments.get("host") is not None,
        )
    elif select_arguments:
        raise UsageError(
            f"plan is already decided, so {listing(select_arguments)} cannot apply. Give one or the other."
        )
    elif not isinstance(plan, Plan) or plan._decision is None or not plan:
        raise UsageError(
            f"plan must come from select or Plan.from_dict, got {quoted(plan)}. For a list, use provider=."
        )
    else:
        foreign = True
    ort, host = import_ort(), this_host()
    if sess_options is not None and not isinstance(sess_options, ort.SessionOptions):
        raise UsageError(f"sess_options must be an onnxruntime.SessionOptions() object, got {quoted(sess_options)}.")

    decision, chosen, others = plan._parts()
    loaded = open_model(model) if foreign else None
    for problem in _mismatches(loaded, decision, host) if loaded else ():
        if strict:
            raise SessionError(f"{problem} Select again, or drop strict.")
        log.warning("%s", problem)
    if strict:
        _check_accelerators(decision, host)
    if all(each.providers[0].name != CPU_NAME for each in (chosen, *others)):  # the caller has edited the list
        others.append(next(each for each in decision.candidates if len(each.providers) == 1))
    candidates = [chosen, *others]
    if loaded:
        candidates = [rekeyed(each, loaded, host) for each in candidates]
    return _walk(Job(source, host, sess_options), decision, candidates, _feeds(model, decision, warm_up), strict)


def runnable(model: ModelArgument) -> str | bytes:
    """The model as ORT takes it. A path stays one, so that external weights are found."""
    if isinstance(model, ModelHints | list | tuple):
        raise UsageError(f"this needs one model's path, bytes or ModelProto, not a {type(model).__name__}.")
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    open_model(model)  # its error says what a model can be
    try:
        return bytes(model.SerializeToString())
    except Exception as error:  # protobuf's type for this differs between its versions
        raise InputError(
            f"the ModelProto cannot be serialised: {printable(error)}. Save it, and give the path."
        ) from None


def with_cache_default(select_arguments: dict[str, Any]) -> dict[str, Any]:
    """Also refuses an unknown keyword, whose `TypeError` would name `select` and not the caller's function."""
    known = api.select.__kwdefaults__ or {}
    if strange := [name for name in select_arguments if name not in known]:
        raise UnknownOptionError(unknown("argument", strange[0], known))
    given = select_arguments.get("cache_dir")
    folder = api.cache_folder(fill_from_environment({"cache_dir": given})[0]["cache_dir"] or user_folder())
    if given is False or folder is None:
        return select_arguments
    try:
        make_folder(folder)
    except InputError as error:
        if folder != user_folder():  # a service with no home folder is common, and has asked for nothing
            log.warning("Going on without a cache: %s", error)
        return select_arguments | {"cache_dir": False}
    return select_arguments | {"cache_dir": folder} if folder == user_folder() else select_arguments


def _walk(job: Job, decision: Decision, candidates: list[Candidate], feeds: list[Feed], strict: bool) -> Any:
    failures: list[Reason] = []
    while True:
        candidate = candidates.pop(0)
        try:
            opened = open_cached(job, candidate)
            if feeds:
                warm(opened, feeds)
            break
        except SessionError as error:
            failures.append(Reason(FAILED, candidate.targets[0], "exclude", f"It failed. {error}"))
            on_cpu = candidate.providers[0].name == CPU_NAME
            if on_cpu or strict:
                fix = _fix(job, feeds) if on_cpu else "Run `autoep doctor`, or drop strict to fall back."
                causes = " ".join(map(_failure_text, failures))
                raise SessionError(f"cannot open the model. {causes} {fix}") from error.__cause__
            log.warning("%s Trying %s.", _failure_text(failures[-1]), label_of(candidates[0].targets[0]))
        if job.base is not None:
            candidates[0] = _with_pins_of(candidate, candidates[0])
    ranked = (opened.candidate, *candidates)
    opened.session.plan = Plan._of(decision._replace(candidates=ranked, reasons=(*failures, *decision.reasons)))
    return opened.session


def _failure_text(failure: Reason) -> str:
    return label_of(failure.target) + failure.reason.removeprefix("It")


def _fix(job: Job, feeds: list[Feed]) -> str:
    if isinstance(job.model, bytes) and open_model(job.model).content is None:
        return "Its weights are in another file, so give the model's path."
    return "Check the model" + (", and the inputs for warm_up." if feeds else ".")


def _with_pins_of(failed: Candidate, following: Candidate) -> Candidate:
    """ORT cannot take a pin off the caller's options again, so the plan must own up to it."""
    pins = failed.session_options.free_dimension_overrides
    if not pins or pins == following.session_options.free_dimension_overrides:
        return following
    return attrs.evolve(
        without_caches(following),
        session_options=attrs.evolve(following.session_options, free_dimension_overrides=pins),
        notes=(*following.notes, f"sess_options keeps the pins of an earlier candidate: {listing(pins)}."),
    )


def _mismatches(loaded: ModelSource, decision: Decision, host: Host) -> Iterator[str]:
    planned, actual = decision.model.hint("fingerprint"), Analysis(loaded.model, {}).fingerprint
    if planned and planned != actual:
        yield f"The plan was made for another model: its fingerprint is {printable(planned)}, and this one's {actual}."
    if (decision.host.ort_package, decision.host.ort_version) != (host.ort_package, host.ort_version):
        made_for = printable(f"{decision.host.ort_package} {decision.host.ort_version}")
        yield f"The plan was made for {made_for}, and this is {host.ort_package} {host.ort_version}."


def _check_accelerators(decision: Decision, host: Host) -> None:
    """A caller who named or excluded providers has already said what they want of the device."""
    if any(reason.rule == REQUESTED for reason in decision.reasons):
        return
    excluded = [find_target(each.target) for each in decision.reasons if each.rule == EXCLUDED]
    for device, target, problem in unusable_accelerators(host):
        if not any(each and each.kind == target.kind for each in excluded):
            raise SessionError(
                f"{printable(device.name)} is present, but {target.label} cannot use it. {printable(problem)}"
            )


def _feeds(model: ModelArgument, decision: Decision, warm_up: Any) -> list[Feed]:
    if warm_up is False or warm_up is None:
        return []
    from autoep.samples import make_calls

    return make_calls(model, decision.workload.shapes, None if warm_up is True else warm_up).feeds
