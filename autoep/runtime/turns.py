"""A session whose runs take turns, for a provider that crashes when two overlap, even in different sessions."""

import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from autoep._support.forking import ProcessLock

_WAYS_TO_RUN = ("run", "run_with_ort_values", "run_with_iobinding", "run_with_ortvaluevector")
_ONE_RUN_AT_A_TIME = ProcessLock()


def take_turns(session: Any) -> None:
    session.__class__ = _taking_turns(session.__class__)


@cache
def _taking_turns(base: Any) -> Any:
    """The class is made at first use, since ONNX Runtime may be absent."""
    methods = {name: _in_turn(getattr(base, name)) for name in _WAYS_TO_RUN}
    return type(base.__name__, (base,), {**methods, "run_async": _run_in_a_thread})


def _in_turn(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def run_in_turn(*arguments: Any, **keywords: Any) -> Any:
        with _ONE_RUN_AT_A_TIME:
            return run(*arguments, **keywords)

    return run_in_turn


def _run_in_a_thread(
    session: Any, output_names: Any, input_feed: Any, callback: Any, user_data: Any, run_options: Any = None
) -> None:
    """`run_async`. ORT's own runs in a pool, which would not wait its turn."""

    def run_and_call_back() -> None:
        try:
            outputs, problem = session.run(output_names, input_feed, run_options), ""
        except Exception as error:  # ORT's own errors derive straight from Exception
            outputs, problem = [], str(error)
        callback(outputs, user_data, problem)

    threading.Thread(target=run_and_call_back).start()
