"""Opening a candidate through its cache entries. A cache may cost time, and never a session."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import attrs

from autoep.cache.digests import weights_digest
from autoep.cache.entry import Entry
from autoep.errors import SessionError
from autoep.facts.host import Host
from autoep.frozen import FrozenDict
from autoep.model.source import ModelSource
from autoep.plan.record import Candidate
from autoep.providers.registry import config_class
from autoep.runtime.opening import Job, Opened, log, open_candidate
from autoep.selection.caching import cache_key
from autoep.text import printable

_GRAPH = "model.onnx"
_GRAPH_PATIENCE, _ENGINE_PATIENCE = 30, 3600  # seconds to wait for another builder


def open_cached(job: Job, candidate: Candidate) -> Opened:
    if candidate.saved_graph and job.base is None:  # the caller's options may change what is optimised
        return _with_saved_graph(job, candidate, Entry(candidate.saved_graph))
    entries = [Entry(folder) for folder in candidate.caches]
    if not entries:
        return open_candidate(job, candidate)
    try:
        return _with_engines(entries, partial(open_candidate, job, candidate))
    except (OSError, SessionError) as error:
        if isinstance(error, SessionError) and not entries[0].is_out_of_room():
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


def rekeyed(candidate: Candidate, source: ModelSource, host: Host) -> Candidate:
    """A fingerprint ignores the weights, so a plan's folders may hold the engine of a model since retrained."""
    folders, bare = [each for each in (*candidate.caches, candidate.saved_graph) if each], without_caches(candidate)
    digest = weights_digest(source, os.path.dirname(folders[0])) if folders else None
    if digest is None:
        return bare
    key = cache_key(digest(), [(step.provider, step.options) for step in bare.providers], bare.session_options, host)
    moved = {folder: f"{folder.rpartition('-')[0]}-{key}" for folder in folders}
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
        with entry.locked(_GRAPH_PATIENCE):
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
                locks.enter_context(entry.locked(_ENGINE_PATIENCE))
        except TimeoutError:
            raise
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


def _warn_unwritable(entry: Entry, error: Exception) -> None:
    cause = f"{error.strerror or 'another process holds it'}." if isinstance(error, OSError) else error
    log.warning("The cache in %s cannot be written, so it is not used: %s", printable(entry.path.parent), cause)
