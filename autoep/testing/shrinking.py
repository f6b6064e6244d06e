"""Making a failing call as small as it can be."""

from collections.abc import Callable, Iterator
from typing import Any

from autoep.host.lookup import described_names
from autoep.testing.calls import Call


def smallest(call: Call, fails: Callable[[Call], bool]) -> Call:
    """A call that fails, and would not with one key or item less. Its host is a described one if it can be."""
    while smaller := next(filter(fails, _smaller_calls(call)), None):
        call = smaller
    return call


def _smaller_calls(call: Call) -> Iterator[Call]:
    if isinstance(call["host"], dict):
        yield from (call | {"host": name} for name in described_names())
    yield from (smaller for smaller in _less_one(call) if "host" in smaller and "model" in smaller)


def _less_one(data: Any) -> Iterator[Any]:
    if isinstance(data, dict):
        yield from ({key: item for key, item in data.items() if key != gone} for gone in data)
        yield from (data | {key: smaller} for key, item in data.items() for smaller in _less_one(item))
    elif isinstance(data, list):
        yield from ([*data[:index], *data[index + 1 :]] for index in range(len(data)))
        for index, item in enumerate(data):
            yield from ([*data[:index], smaller, *data[index + 1 :]] for smaller in _less_one(item))
