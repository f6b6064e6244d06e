"""Opening a candidate through its cache entries. A cache may cost time, and never a session."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import attrs

from autoep.cache.entry import Entry
from autoep.errors import SessionError
from autoep.frozen import FrozenDict
from autoep.plan.record import Candidate
from autoep.providers.registry import config_class
from autoep.runtime.opening import Job, Opened, log, open_candidate
from autoep.text import printable

_GRAPH = "model.onnx"
_NEARLY_FULL = 64 * 2**20


def open_cached(job: Job, candidate: Candidate) -> Opened:
    if candidate.saved_graph and job.base is None:  # the caller's options may change what is optimised
        return _with_saved_graph(job, candidate, Entry(candidate.saved_graph))
    entries = [Entry(folder) for folder in candidate.caches]
    if not entries:
        return open_candidate(job, candidate)
    try:
        return _with_engines(entries, partial(open_candidate, job, candidate))
    except (OSError, SessionError) as error:
        if isinstance(error, SessionError) and not _is_nearly_full(entries[0]):
            raise
        _warn_unwritable(entries[0], error)
    return open_candidate(job, without_caches(candidate))


def without_caches(candidate: Candidate) -> Candidate:
    steps = list(candidate.providers)
    for index, step in enumerate(steps):
        for folder in (each for each in candidate.caches if each in step.options.values()):
            bare = config_class(step.provider)()
            added = bare._filled(bare._cache_options(folder)).to_ort()[1].keys() - bare.to_ort()[1].keys()
            steps[index] = attrs.evolve(step, options=FrozenDict(p for p in step.options.items() if p[0] not in added))
    return attrs.evolve(candidate, providers=tuple(steps), caches=(), saved_graph=None)


def with_own_caches(candidate: Candidate, suffix: str) -> Candidate:
    """Folders of its own, for a plan whose folders may have been keyed on other weights or another machine."""
    moved = {folder: f"{folder}-{suffix}" for folder in (*candidate.caches, candidate.saved_graph) if folder}
    steps = [
        attrs.evolve(step, options=FrozenDict({key: moved.get(value, value) for key, value in step.options.items()}))
        for step in candidate.providers
    ]
    caches, graph = tuple(moved[each] for each in candidate.caches), moved.get(candidate.saved_graph or "")
    return attrs.evolve(candidate, providers=tuple(steps), caches=caches, saved_graph=graph)


def _with_saved_graph(job: Job, candidate: Candidate, entry: Entry) -> Opened:
    """Nothing writes to a sound graph, so reading one takes no lock."""
    path = os.path.join(entry.path, _GRAPH)
    as_it_is = attrs.evolve(candidate.session_options, graph_optimization_level="disabled")

    def read() -> Opened | None:
        with suppress(SessionError):
            if entry.state() == "sound":
                saved = open_candidate(job._replace(model=path), attrs.evolve(candidate, session_options=as_it_is))
                return Opened(saved.session, candidate)
        return None

    if opened := read():
        return opened
    try:
        with entry.locked():
            if opened := read():  # another process built it while this one waited
                return opened
            entry.wipe()
            return _build([entry], partial(open_candidate, job, candidate, save_to=path))
    except (OSError, SessionError) as error:
        opened = open_candidate(job, without_caches(candidate))  # raises if the model is to blame
        _warn_unwritable(entry, error)
        return opened


def _with_engines(entries: list[Entry], attempt: Callable[[], Opened]) -> Opened:
    """A provider may write to its cache at any start, as OpenVINO does, so processes take turns to open one."""
    with ExitStack() as locks:
        try:
            for entry in entries:
                locks.enter_context(entry.locked())
        except OSError:
            if all(entry.state() == "sound" for entry in entries):  # on a read-only disk
                return attempt()
            raise
        states = [entry.state() for entry in entries]
        if "damaged" not in states and not all(entry.is_empty() for entry in entries):
            with suppress(SessionError):  # what is there gets its chance, even if it was made without a seal
                opened = _build(entries, attempt) if "unsealed" in states else attempt()
                for entry in entries:
                    entry.seal()
                return opened
        for entry in entries:
            entry.wipe()
        return _build(entries, attempt)


def _build(entries: list[Entry], attempt: Callable[[], Opened]) -> Opened:
    with ExitStack() as markers:
        for entry in entries:
            markers.enter_context(entry.building())
        return attempt()


def _is_nearly_full(entry: Entry) -> bool:
    try:
        return shutil.disk_usage(entry.path).free < _NEARLY_FULL
    except OSError:
        return True


def _warn_unwritable(entry: Entry, error: Exception) -> None:
    cause = f"{error.strerror}." if isinstance(error, OSError) else error
    log.warning("The cache in %s cannot be written, so it is not used: %s", printable(entry.path.parent), cause)
