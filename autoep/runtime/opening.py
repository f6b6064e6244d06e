"""Opening one candidate, with ORT's own fallback off, and checking that it took."""

import logging
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import attrs

from autoep.errors import SessionError
from autoep.facts.host import Host
from autoep.facts.versions import is_older
from autoep.host.plugins import plugin_devices
from autoep.plan.record import Candidate, Step
from autoep.providers.names import CPU_NAME, KINDS
from autoep.providers.registry import Target, config_class
from autoep.providers.session import LEVELS, SCALARS
from autoep.runtime.checks import shortfall
from autoep.runtime.ort import cause_of, import_ort, stdout_to_stderr
from autoep.selection.availability import obstacle, status_of

Feed = dict[str, Any]

log = logging.getLogger("autoep")

_FALLBACK_SWITCH = "1.23"
_OPTIMISER = re.compile(r"Fusion|Transformer|[Oo]ptimizer|graph_utils|InsertedPrecisionFreeCast")
_PAST_OPTIMISING = re.compile("INVALID_PROTOBUF|NO_SUCHFILE|Load model from|Unsupported model IR|[Ee]xternal|file size")
_TURNS = threading.Lock()


class Job(NamedTuple):
    """What stays the same from one candidate to the next."""

    model: str | bytes
    host: Host
    base: Any = None  # the caller's SessionOptions


class Opened(NamedTuple):
    session: Any
    candidate: Candidate  # as it was opened in the end


def open_candidate(job: Job, candidate: Candidate, save_to: str | None = None) -> Opened:
    """Raises `SessionError` with the cause. If the optimiser is what fails, lower levels are tried first."""
    try:
        session = _create(job, candidate, save_to)
    except SessionError:
        raise
    except Exception as error:  # ORT's own errors derive straight from Exception
        alone = len(candidate.providers) == 1 and not _PAST_OPTIMISING.search(str(error))
        if save_to or not (alone or _OPTIMISER.search(str(error))):
            raise SessionError(cause_of(error)) from error
        session, candidate = _at_a_lower_level(job, candidate, error)
    if problem := shortfall(session, [_local_name(step, job.host) for step in candidate.providers]):
        raise SessionError(problem)
    return Opened(session, candidate)


def warm(opened: Opened, feeds: Sequence[Feed]) -> None:
    try:
        with _quiet(opened.candidate):
            for feed in feeds:
                opened.session.run(None, feed)
    except Exception as error:
        raise SessionError(f"Its first run failed: {cause_of(error)}") from error


def _at_a_lower_level(job: Job, candidate: Candidate, error: Exception) -> Opened:
    levels = list(LEVELS)
    for level in reversed(levels[: levels.index(candidate.session_options.graph_optimization_level or "all")]):
        note = f"ONNX Runtime's optimiser failed, so the level is {level}: {cause_of(error)}"
        settings = attrs.evolve(candidate.session_options, graph_optimization_level=level)  # type: ignore[arg-type]
        lower = attrs.evolve(candidate, session_options=settings, notes=(*candidate.notes, note))
        try:
            session = _create(job, lower, None, force_level=True)
        except Exception:
            continue
        log.warning("%s", note)
        return Opened(session, attrs.evolve(lower, needs_session_options=True))
    raise SessionError(cause_of(error)) from error


def _create(job: Job, candidate: Candidate, save_to: str | None, *, force_level: bool = False) -> Any:
    ort, steps = import_ort(), candidate.providers
    head = steps[0].provider
    if head in KINDS and (problem := obstacle(Target(head), job.host)):
        raise SessionError(problem)
    with _options(ort, job.base, candidate, force_level) as options, _quiet(candidate), _in_turn(steps):
        if save_to:
            _save_graph(options, save_to)
        providers = [(_local_name(step, job.host), dict(step.options)) for step in steps]
        if any(_is_session_only(step, job.host) for step in steps):
            _add_by_device(options, steps)
            providers = []
        session = ort.InferenceSession(job.model, options, providers=providers or None, enable_fallback=False)
    session.disable_fallback()
    return session


@contextmanager
def _options(ort: Any, base: Any, candidate: Candidate, force_level: bool) -> Iterator[Any]:
    """ORT cannot copy session options, so the caller's are filled in place, and put back as far as ORT allows."""
    kept = {name: getattr(base, name) for name in SCALARS} if base else {}
    try:
        if base and force_level:
            base.graph_optimization_level = ort.SessionOptions().graph_optimization_level
        yield candidate.ort_options(base)
    finally:
        for name, value in kept.items():
            setattr(base, name, value)


def _quiet(candidate: Candidate) -> Any:
    """An old ORT prints a banner as it falls back, which `shortfall` then catches."""
    kinds = [step.provider for step in candidate.providers[:-1] if step.provider in KINDS]
    old = kinds and is_older(import_ort().__version__, _FALLBACK_SWITCH)
    return stdout_to_stderr() if old or any(config_class(kind).prints for kind in kinds) else nullcontext()


def _in_turn(steps: tuple[Step, ...]) -> Any:
    racy = any(config_class(step.provider).opens_alone for step in steps[:-1] if step.provider in KINDS)
    return _TURNS if racy else nullcontext()


def _save_graph(options: Any, path: str) -> None:
    options.optimized_model_filepath = path
    options.log_severity_level = 3  # it warns that the graph suits this CPU only, which the cache's key sees to
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.bin")
    options.add_session_config_entry("session.optimized_model_external_initializers_min_size_in_bytes", "4096")


def _is_session_only(step: Step, host: Host) -> bool:
    status = status_of(step.provider, host)
    return bool(status and status.session_only)


def _local_name(step: Step, host: Host) -> str:
    """A plan may come from a machine where the plugin has another name."""
    status = status_of(step.provider, host)
    if status is None:
        return step.name
    return plugin_devices(status.name)[0].ep_name if status.plugin and not status.problem else status.name


def _add_by_device(options: Any, steps: tuple[Step, ...]) -> None:
    if options.has_providers():
        raise SessionError("sess_options already holds a provider, and this plugin can be added to no other.")
    for step in steps:
        devices = plugin_devices(KINDS[step.provider].ort) if step.provider in KINDS else []
        if devices:
            options.add_provider_for_devices([_wanted_device(devices, step)], dict(step.options))
        elif step.name != CPU_NAME:
            options.add_provider(step.name, dict(step.options))


def _wanted_device(devices: list[Any], step: Step) -> Any:
    wanted = step.options.get("device_type") or {"htp": "NPU", "gpu": "GPU"}.get(step.options.get("backend_type", ""))
    named = [each for each in devices if wanted and each.ep_metadata.get("ov_device") == wanted]
    of_its_kind = [each for each in devices if wanted and wanted.startswith(each.device.type.name)]
    index = int(step.options.get("device_id", 0))
    return next(iter([*named, *of_its_kind, *devices[index:], *devices]))
