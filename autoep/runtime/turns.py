"""A session whose runs take turns: only so many at once, and the rest in order of arrival."""

import threading
from collections import deque
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any
from weakref import WeakSet

from autoep._support.forking import after_fork

_WAYS_TO_RUN = ("run", "run_with_ort_values", "run_with_iobinding", "run_with_ortvaluevector")
_GATE = "_autoep_gate"


class Gate:
    """A fair semaphore. Python's own lets a newcomer take a freed place first, which makes some callers starve."""

    def __init__(self, places: int) -> None:
        self._places = places
        self.renew()
        _GATES.add(self)

    def renew(self) -> None:
        self._lock = threading.Lock()
        self._inside: set[threading.Lock] = set()
        self._waiting = deque[threading.Lock]()

    def call(self, run: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        turn = threading.Lock()  # held until the call may go in
        turn.acquire()
        try:
            with self._lock:
                self._waiting.append(turn)
                self._admit()
            turn.acquire()
            return run(*arguments, **keywords)
        finally:  # also after Ctrl-C while it waits
            with self._lock:
                if turn in self._inside:
                    self._inside.remove(turn)
                elif turn in self._waiting:
                    self._waiting.remove(turn)
                self._admit()

    def _admit(self) -> None:
        while self._waiting and len(self._inside) < self._places:
            turn = self._waiting.popleft()
            self._inside.add(turn)
            turn.release()


def _renew_gates() -> None:
    for gate in _GATES:
        gate.renew()


_GATES = WeakSet[Gate]()
after_fork(_renew_gates)  # the threads that were inside are not in the child
ONE_RUN_IN_THE_PROCESS = Gate(1)  # for a provider that crashes when two runs overlap, even in different sessions


def take_turns(session: Any, gate: Gate) -> None:
    vars(session)[_GATE] = gate
    session.__class__ = _taking_turns(session.__class__)


def gate_of(session: Any) -> Gate | None:
    gate: Gate | None = vars(session).get(_GATE)
    return gate


def run_behind(gate: Gate | None, session: Any) -> Callable[..., Any]:
    """The session's `run`, which also waits its turn at another session's gate."""
    run: Callable[..., Any] = session.run
    return run if gate is None or gate is gate_of(session) else partial(gate.call, run)


@cache
def _taking_turns(base: Any) -> Any:
    """The class is made at first use, since ONNX Runtime may be absent."""
    methods = {name: _in_turn(getattr(base, name)) for name in _WAYS_TO_RUN}
    return type(base.__name__, (base,), {**methods, "run_async": _run_in_a_thread})


def _in_turn(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def run_in_turn(session: Any, *arguments: Any, **keywords: Any) -> Any:
        return vars(session)[_GATE].call(run, session, *arguments, **keywords)

    return run_in_turn


def _run_in_a_thread(
    session: Any, output_names: Any, input_feed: Any, callback: Any, user_data: Any, run_options: Any = None
) -> None:
    """`run_async`. ORT's own would not wait its turn, and refuses a session with one thread."""

    def run_and_call_back() -> None:
        try:
            outputs, problem = session.run(output_names, input_feed, run_options), ""
        except Exception as error:  # ORT's own errors derive straight from Exception
            outputs, problem = [], str(error)
        callback(outputs, user_data, problem)

    threading.Thread(target=run_and_call_back).start()
