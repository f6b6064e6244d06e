"""The caller's own `SessionOptions`. ORT cannot copy them, so they are filled in place and put back afterwards."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import attrs

from autoep._support.forking import ProcessLock
from autoep.facts.chain import Step
from autoep.providers.base import config_class
from autoep.providers.options import traits_by_ort_key
from autoep.providers.session import (
    LEVELS,
    RECORD_PLACEMENT,
    SCALARS,
    SessionConfig,
    config_entry,
    entries_left_on,
    is_callers_entry,
    set_entry,
)
from autoep.providers.specs import SPECS
from autoep.runtime.config_entries import DEFAULTS, SHAPE_THE_GRAPH
from autoep.runtime.ort import import_ort

_ONLY_FOR_LOGS = ("logid", "log_severity_level", "log_verbosity_level", "profile_file_prefix", "enable_profiling")


@attrs.define
class _History:
    """The lock on one object, and the pins that autoep has left on it, since ORT cannot take them off again."""

    lock: ProcessLock = attrs.Factory(ProcessLock)
    pins: dict[str, int] = attrs.Factory(dict)


_HISTORIES: WeakKeyDictionary[object, _History] = WeakKeyDictionary()


class LentOptions:
    """A caller's options, on loan. Threads that share one object take turns with it."""

    def __init__(self, options: Any) -> None:
        self._options, self._history = options, _HISTORIES.setdefault(options, _History())

    @property
    def leftover_pins(self) -> dict[str, int]:
        return dict(self._history.pins)

    @property
    def level(self) -> int | None:
        """ORT's number for the optimisation level, if the caller has changed it."""
        with self._history.lock:
            level = self._options.graph_optimization_level
        return None if level == import_ort().SessionOptions().graph_optimization_level else int(level)

    def readable_settings(self, steps: Iterable[Step]) -> dict[str, object]:
        """All that can be read of the options, and that could change what these providers compile."""
        options, history = self._options, self._history
        attributes = [
            name for name, member in vars(import_ort().SessionOptions).items() if isinstance(member, property)
        ]
        with history.lock:
            keys = {*DEFAULTS, *SHAPE_THE_GRAPH, *entries_left_on(options), *_provider_entries(steps)} - {
                RECORD_PLACEMENT
            }
            entries = {key: config_entry(options, key) for key in keys}
            values = {name: getattr(options, name) for name in attributes if name not in _ONLY_FOR_LOGS}
            return {
                "attributes": {name: value if isinstance(value, str) else int(value) for name, value in values.items()},
                "entries": {key: value for key, value in entries.items() if value not in (None, DEFAULTS.get(key))},
                "pins": self.leftover_pins,
            }

    def laid_over(self, settings: SessionConfig, steps: Iterable[Step]) -> SessionConfig:
        """The settings under all that can be read of the options, for a session that cannot be given those."""
        options, defaults = self._options, import_ort().SessionOptions()
        with self._history.lock:
            own = {
                name: getattr(options, name) for name in SCALARS if getattr(options, name) != getattr(defaults, name)
            }
            keys = {*DEFAULTS, *SHAPE_THE_GRAPH, *_provider_entries(steps)}
            entries = {key: config_entry(options, key) or "" for key in sorted(keys) if is_callers_entry(options, key)}
        if "graph_optimization_level" in own:
            levels = {name: level for level, name in LEVELS.items()}
            own["graph_optimization_level"] = levels.get(own["graph_optimization_level"].name, "extended")
        return attrs.evolve(settings, **own, config_entries={**(settings.config_entries or {}), **entries} or None)

    @contextmanager
    def filled(self, settings: SessionConfig, *, force_level: bool) -> Iterator[Any]:
        """The options with the plan's settings wherever the caller left ORT's defaults."""
        options, history = self._options, self._history
        with history.lock:
            scalars = {name: getattr(options, name) for name in SCALARS}
            entries = settings.config_entries or {}
            added = {key: value for key, value in entries.items() if not is_callers_entry(options, key)}
            try:
                for key, value in added.items():
                    self._leave_entry(key, value)
                history.pins |= settings.free_dimension_overrides or {}
                settings.to_ort(options)
                if force_level and settings.graph_optimization_level:
                    level = LEVELS[settings.graph_optimization_level]
                    options.graph_optimization_level = getattr(import_ort().GraphOptimizationLevel, level)
                yield options
            finally:
                for name, value in scalars.items():
                    setattr(options, name, value)
                for key in added.keys() & DEFAULTS.keys():
                    self._leave_entry(key, DEFAULTS[key])

    def _leave_entry(self, key: str, value: str) -> None:
        set_entry(self._options, key, value)
        entries_left_on(self._options)[key] = value


def _provider_entries(steps: Iterable[Step]) -> Iterator[str]:
    """A provider's options can also be given as entries of the session."""
    for step in steps:
        if step.provider in SPECS:
            prefix = f"ep.{SPECS[step.provider].ort_name.lower()}."
            yield from (prefix + key for key in traits_by_ort_key(config_class(step.provider)))
