"""Declaring validated options. Each is unset (`None`) by default."""

import os
from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import attrs

from autoep.errors import UsageError
from autoep.structuring import structure
from autoep.text import quoted


class Traits(TypedDict, total=False):
    key: str  # ORT's name for the option, where it is not the field's
    since: str  # the first ORT version that parses it
    caller_only: str  # why no rule may set it
    # For an option that decides the device, precision or safety: the values that ORT's default stands in for.
    unset_means: tuple[object, ...]


GRAPH_CAPTURE = "it gives stale results unless the caller binds fixed buffers"


def option(check: Callable[[Any], None] | None = None, **traits: Unpack[Traits]) -> Any:
    """A field that holds a value of exactly its annotated type, and passes `check`."""

    def convert(value: object, field: "attrs.Attribute[Any]") -> object:
        try:
            return structure(os.fspath(value) if isinstance(value, os.PathLike) else value, field.type)
        except ValueError as error:
            raise UsageError(f"{field.name}: {error}") from None

    def validate(owner: object, field: "attrs.Attribute[Any]", value: object) -> None:
        try:
            if check is not None and value is not None:
                check(value)
        except ValueError as error:  # with no owner the value is from a file, whose reader adds the path
            raise UsageError(str(error) if owner is None else f"{field.name}: {error}") from None

    converter = attrs.Converter(convert, takes_field=True)
    return attrs.field(default=None, converter=converter, validator=validate, metadata=traits)


def count(least: int = 0, most: int = 2**31 - 1, *, step: int = 1, **traits: Unpack[Traits]) -> Any:
    def check(value: int) -> None:
        if not least <= value <= most or value % step:
            kind = f"a multiple of {step}" if step > 1 else "a whole number"
            raise ValueError(f"expected {kind} from {least} to {most}, got {quoted(value)}.")

    return option(check, **traits)


def address() -> Any:
    return count(0, 2**64 - 1, caller_only="it is an address in the caller's process")


def device_number() -> Any:
    return count(unset_means=(0,))


def path(what: str = "file", **traits: Unpack[Traits]) -> Any:
    def check(value: str) -> None:
        if not value or "\0" in value:
            raise ValueError(f"expected the path of a {what}, got {quoted(value)}.")

    return option(check, **traits)


def folder(**traits: Unpack[Traits]) -> Any:
    return path("folder", **traits)


def set_fields(config: Any) -> dict[str, Any]:
    return {name: value for name, value in attrs.asdict(config, recurse=False).items() if value is not None}
