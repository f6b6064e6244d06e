"""Runs that must not overlap. No real provider here minds, so the CPU is given the trait."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import autoep
from autoep.providers.specs import SPECS
from tests.support.graphs import cnn, weight

FEED = {"x": weight(1, 3, 64, 64)}


class Watched:
    """Stands around ORT's native session, and counts the runs that are inside at once."""

    inside = most = 0

    def __init__(self, native):
        self._native = native

    def __getattr__(self, name):
        def run(*arguments):
            Watched.inside += 1
            Watched.most = max(Watched.most, Watched.inside)
            time.sleep(0.01)
            Watched.inside -= 1
            return getattr(self._native, name)(*arguments)

        return run if name.startswith("run") else getattr(self._native, name)


def by_run(session):
    return session.run(None, FEED)[0]


def by_binding(session):
    binding = session.io_binding()
    binding.bind_cpu_input("x", FEED["x"])
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0]


def by_callback(session):
    answers = queue.Queue()
    session.run_async(None, FEED, lambda outputs, data, error: answers.put(outputs[0]), None)
    return answers.get(timeout=60)


@pytest.mark.parametrize("runs_alone", [True, False])
@pytest.mark.parametrize("arguments", [{}, {"adapt": True}])
def test_runs_of_two_sessions_take_turns(monkeypatch, runs_alone, arguments):
    monkeypatch.setitem(SPECS, "cpu", SPECS["cpu"]._replace(runs_alone=runs_alone))
    monkeypatch.setattr(Watched, "most", 0)
    sessions = [autoep.session(cnn(), cache_dir=False, **arguments) for _ in range(2)]
    expected = by_run(sessions[0])
    for session in sessions:
        assert isinstance(session, onnxruntime.InferenceSession)
        session._sess = Watched(session._sess)
    ways = [by_run, by_callback] if runs_alone else [by_run]
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(way, session) for session in sessions for way in ways * 4]
    assert all(np.array_equal(job.result(), expected) for job in jobs)
    assert (Watched.most == 1) == runs_alone


def test_a_bound_run_still_answers(monkeypatch):
    monkeypatch.setitem(SPECS, "cpu", SPECS["cpu"]._replace(runs_alone=True))
    session = autoep.session(cnn(), cache_dir=False)
    assert np.array_equal(by_binding(session), by_run(session))
