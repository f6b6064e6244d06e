"""The routes that one session has open."""

import ctypes
import time
from collections.abc import Callable, Mapping
from weakref import WeakSet

from autoep._support.forking import ProcessLock, after_fork
from autoep.adapting.routes import OpenRoute
from autoep.adapting.tallies import ShapeKey
from autoep.facts.shapes import CallShapes, call_text
from autoep.providers.targets import label_of
from autoep.runtime.opening import log


class RouteTable:
    def __init__(self, input_names: tuple[str, ...]) -> None:
        self.input_names = input_names
        self.lock = ProcessLock()
        self.by_key: dict[ShapeKey, OpenRoute] = {}  # replaced and never changed, so that a call reads it unlocked
        self.used_s = 0.0  # by the routes together
        self.on_failure: Callable[[OpenRoute], None] | None = None
        self._is_closed = False
        _TABLES.add(self)

    def key_of(self, shapes: Mapping[str, tuple[int, ...]]) -> ShapeKey:
        return tuple(shapes[name] for name in self.input_names)

    def shapes_of(self, key: ShapeKey) -> CallShapes:
        return CallShapes(zip(self.input_names, key, strict=True))

    def learned(self) -> list[OpenRoute]:
        """Those that were not declared, the least used first."""
        now = time.perf_counter()
        routes = [route for route in self.by_key.values() if not route.is_declared]
        return sorted(routes, key=lambda route: route.usage_at(now))

    def add(self, route: OpenRoute) -> None:
        with self.lock:
            if not self._is_closed:
                self.by_key = {**self.by_key, self.key_of(route.shapes): route}

    def remove(self, route: OpenRoute) -> bool:
        """False if another thread was first. Its session goes once the calls in it have ended."""
        with self.lock:
            before, self.by_key = self.by_key, {key: other for key, other in self.by_key.items() if other is not route}
            return len(self.by_key) < len(before)

    def fail(self, route: OpenRoute, cause: str) -> None:
        if self.remove(route):
            where = f"{call_text(route.shapes)} on {label_of(route.candidate.head)}"
            log.warning("The route for %s is dropped, and the general session takes its calls: %s", where, cause)
            if self.on_failure:
                self.on_failure(route)

    def close(self) -> None:
        with self.lock:
            self.by_key, self._is_closed, self.on_failure = {}, True, None

    def survive_a_fork(self) -> None:
        """An accelerator's threads are not in the child. Running its session there can hang, and so can freeing it."""
        for route in self.by_key.values():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(route))
        self.by_key = {key: route for key, route in self.by_key.items() if len(route.candidate.providers) == 1}


def _after_a_fork() -> None:
    for table in _TABLES:
        table.survive_a_fork()


_TABLES = WeakSet[RouteTable]()
after_fork(_after_a_fork)
