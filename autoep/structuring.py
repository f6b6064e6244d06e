"""Plain data to typed records and back, through a strict cattrs converter.

cattrs by default turns "false" into True and drops misspelt keys. These hooks refuse both, and report every
mistake with its path. They generate no code, which keeps the first `select` fast.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import attrs
from cattrs import BaseConverter

from autoep.frozen import FrozenDict
from autoep.text import printable, quoted, slug, unknown

T = TypeVar("T")

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Mistakes(ValueError):
    """Everything wrong with some data, as (dotted path, message) pairs."""

    def __init__(self, found: list[tuple[str, str]]) -> None:
        super().__init__(found)
        self.found = found

    def lines(self) -> list[str]:
        return [f"{printable(path)}: {message}" if path else message for path, message in self.found]

    def __str__(self) -> str:
        return "\n  ".join(self.lines())


def gather(readers: Iterable[tuple[str, Callable[[], T]]]) -> dict[str, T]:
    """Run every reader, then raise `Mistakes` with all their failures, each under its key."""
    values, found = {}, []
    for key, read in readers:
        try:
            values[key] = read()
        except Mistakes as inner:
            found += [(".".join(filter(None, (key, path))), message) for path, message in inner.found]
        except ValueError as error:
            found.append((key, str(error)))
    if found:
        raise Mistakes(found)
    return values


def structure(data: object, kind: Any) -> Any:
    """Read `data` as `kind`, or raise a `ValueError`."""
    return _converter.structure(data, kind)


def unstructure(value: Any) -> Any:
    """A record as the dicts, lists and scalars of JSON."""
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, Mapping):
        return {key: unstructure(item) for key, item in value.items()}
    return [unstructure(item) for item in value] if isinstance(value, tuple | list) else value


def table(data: object) -> Mapping[str, Any]:
    if not isinstance(data, Mapping):
        raise ValueError(f"expected a table of keys and values, got {quoted(data)}.")
    return data


def check_format(stated: object, newest: int) -> None:
    """Each stored format carries a version, so that an old autoep refuses a new file instead of misreading it."""
    if type(stated) is not int or stated < 1:
        raise Mistakes([("format", f"expected the number {newest}, got {quoted(stated)}.")])
    if stated > newest:
        raise Mistakes([("format", f"this autoep reads up to format {newest}, not {stated}. Upgrade autoep.")])


def _scalar(data: Any, kind: type) -> object:
    if type(data).__module__ == "numpy" and data.ndim == 0:
        data = data.item()
    if kind is float and type(data) is int and abs(data) < 2**1000:
        return float(data)
    if type(data) is not kind or (isinstance(data, float) and not math.isfinite(data)):
        raise ValueError(f"expected {_WORDS[kind]}, got {quoted(data)}.")
    return data


def _literal(data: object, kind: Any) -> object:
    for choice in get_args(kind):
        if isinstance(data, str) and slug(data) == slug(choice):
            return choice
    raise ValueError(unknown("value", data, get_args(kind)))


def _union(data: object, kind: Any) -> object:
    members = [member for member in get_args(kind) if member is not NoneType]
    if data is None and NoneType in get_args(kind):
        return None
    return structure(data, type(data) if type(data) in members else members[0])


def _sequence(data: object, kind: Any) -> tuple[object, ...]:
    if not isinstance(data, list | tuple):
        raise ValueError(f"expected a list, got {quoted(data)}.")
    member = get_args(kind)[0]
    return tuple(gather((str(index), partial(structure, item, member)) for index, item in enumerate(data)).values())


def _mapping(data: object, kind: Any) -> FrozenDict[str, object]:
    member = get_args(kind)[1]
    return FrozenDict(gather((key, partial(structure, item, member)) for key, item in table(data).items()))


def _record(data: object, kind: type) -> object:
    if isinstance(data, kind):
        return data
    given, fields = table(data), attrs.fields_dict(kind)

    def read(key: str) -> object:
        if key not in fields:
            raise ValueError(unknown("key", key, fields))
        if key not in given:
            raise ValueError("this key is required.")
        field = fields[key]
        value = structure(given[key], field.type)
        if field.validator is not None:
            field.validator(None, field, value)
        return value

    absent = [name for name, field in fields.items() if field.default is attrs.NOTHING and name not in given]
    return kind(**gather((str(key), partial(read, key)) for key in [*given, *absent]))


def _make_converter() -> BaseConverter:
    converter = BaseConverter()
    for scalar in _WORDS:
        converter.register_structure_hook(scalar, _scalar)
    converter.register_structure_hook_func(attrs.has, _record)
    by_origin = {Literal: _literal, Union: _union, UnionType: _union, tuple: _sequence, Mapping: _mapping}
    converter.register_structure_hook_factory(
        lambda kind: get_origin(kind) in by_origin, lambda kind: by_origin[get_origin(kind)]
    )
    return converter


_converter = _make_converter()
