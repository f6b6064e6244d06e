"""Opening a candidate through its cache entries. A cache may cost time, and never a session."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack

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
        return _through(entries, lambda _: open_candidate(job, candidate), adopt=True)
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
    path = os.path.join(entry.path, _GRAPH)

    def attempt(filled: bool) -> Opened:
        if not filled:
            return open_candidate(job, candidate, save_to=path)
        as_it_is = attrs.evolve(candidate.session_options, graph_optimization_level="disabled")
        session = open_candidate(job._replace(model=path), attrs.evolve(candidate, session_options=as_it_is)).session
        return Opened(session, candidate)

    try:
        return _through([entry], attempt, adopt=False)
    except (OSError, SessionError) as error:
        opened = open_candidate(job, without_caches(candidate))  # raises if the model is to blame
        _warn_unwritable(entry, error)
        return opened


def _through(entries: list[Entry], attempt: Callable[[bool], Opened], *, adopt: bool) -> Opened:
    """`attempt` is told whether the entries are filled. With `adopt`, files that have no seal get their chance."""

    def are_sound() -> bool:
        return all(entry.state() == "sound" for entry in entries)

    failed = False
    if are_sound():
        try:
            return attempt(True)
        except SessionError:
            failed = True
    with ExitStack() as locks:
        for entry in entries:
            locks.enter_context(entry.locked())
        if not failed and are_sound():  # another process built it while this one waited
            locks.close()
            return _through(entries, attempt, adopt=adopt)
        for entry in entries:
            if failed or not adopt or entry.state() == "damaged":
                entry.wipe()
        if not all(entry.is_empty() for entry in entries):
            try:
                return _build(entries, attempt)
            except SessionError:
                pass  # they are wiped now
        return _build(entries, attempt)


def _build(entries: list[Entry], attempt: Callable[[bool], Opened]) -> Opened:
    with ExitStack() as markers:
        for entry in entries:
            markers.enter_context(entry.building())
        return attempt(False)


def _is_nearly_full(entry: Entry) -> bool:
    try:
        return shutil.disk_usage(entry.path).free < _NEARLY_FULL
    except OSError:
        return True


def _warn_unwritable(entry: Entry, error: Exception) -> None:
    cause = f"{error.strerror}." if isinstance(error, OSError) else error
    log.warning("The cache in %s cannot be written, so it is not used: %s", printable(entry.path.parent), cause)
