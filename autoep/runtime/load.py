"""Calling a session from many threads at once, as a busy service does."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs

from autoep.facts.workload import Feed

_FEWEST_CALLS_EACH = 2


@attrs.define
class Load:
    """Callers that each make the next call as soon as their last is answered.

    The first and last calls only keep the load up, so every timed call meets all the other callers. Calls a second
    are then the callers over the mean latency (Little's law). The timed calls are whole passes over the feeds.
    """

    run: Callable[[Any, Feed], object]
    feeds: Sequence[Feed]
    callers: int
    calls_made: int = 0
    _latencies: list[float] = attrs.Factory(list)
    _to_time: int | None = None  # known once the time is up
    _has_failed: bool = False
    _lock: threading.Lock = attrs.Factory(threading.Lock)

    def latencies(self, seconds: float) -> list[float]:
        deadline = time.perf_counter() + seconds
        with ThreadPoolExecutor(self.callers) as pool:
            for caller in [pool.submit(self._keep_calling, deadline) for _ in range(self.callers)]:
                caller.result()
        return self._latencies

    def _keep_calling(self, deadline: float) -> None:
        began = time.perf_counter()
        while (number := self._next_number(is_time_up=began > deadline)) is not None:
            try:
                self.run(None, self.feeds[number % len(self.feeds)])
            except Exception:
                self._has_failed = True
                raise
            ended = time.perf_counter()
            if number >= 0 and (self._to_time is None or number < self._to_time):
                self._latencies.append(ended - began)
            began = ended

    def _next_number(self, *, is_time_up: bool) -> int | None:
        """The timed calls count from 0. None once they have all been answered."""
        with self._lock:
            number = self.calls_made - self.callers
            is_enough = number >= self.callers * _FEWEST_CALLS_EACH and number % len(self.feeds) == 0
            if self._to_time is None and is_time_up and is_enough:
                self._to_time = number
            if self._has_failed or len(self._latencies) == self._to_time:
                return None
            self.calls_made += 1
            return number
