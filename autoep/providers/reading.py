"""Typed configs from plain data."""

import re
from collections.abc import Mapping
from typing import Any, get_args

import attrs

from autoep._support.structuring import Mistakes, structure, table
from autoep.errors import UsageError
from autoep.providers.base import Provider, config_class
from autoep.providers.options import OR_EXTRA, filled, ort_key
from autoep.providers.specs import SPECS
from autoep.providers.targets import Target, target_named

_TRUTH = {"1": True, "true": True, "0": False, "false": False}


def read_options(kind: str, data: object) -> Provider:
    """A config from a table whose keys are its field names or ORT's."""
    config: Any = config_class(kind)
    names = {ort_key(config, name): name for name in attrs.fields_dict(config)}
    try:
        provider: Provider = structure({names.get(key, key): value for key, value in table(data).items()}, config)
    except Mistakes as error:
        unknown = {(key,) for key in table(data) if key not in names and key not in names.values()}
        raise Mistakes([(path, text + OR_EXTRA * (path in unknown)) for path, text in error.found]) from None
    return provider


def from_dict(data: Mapping[str, Any]) -> Provider:
    """The config that tagged data describes, such as `{"kind": "cuda", "device_id": 1}`."""
    try:
        options = dict(table(data))
        if "kind" not in options:
            raise ValueError(f"kind: this key is required. Choose from: {', '.join(SPECS)}.")
        target = target_named(options.pop("kind"))
        return filled(read_options(target.kind, options), target.options)
    except ValueError as error:
        raise UsageError(f"not a valid provider config:\n  {error}") from None


def from_ort(target: Target, options: Mapping[str, Any]) -> Provider:
    """The config for one of ORT's `(name, options)` pairs, whose values may all be text."""
    config: Any = config_class(target.kind)
    types = {ort_key(config, field.name): get_args(field.type) for field in attrs.fields(config)}
    typed = {key: _typed(value, types.get(key, ())) for key, value in options.items()}
    return from_dict({**typed, "kind": str(target)})


def _typed(value: object, types: tuple[object, ...]) -> object:
    if bool in types:
        return _TRUTH.get(str(value).lower(), value)
    if int in types and isinstance(value, str) and re.fullmatch("-?[0-9]{1,20}", value):
        return int(value)
    return value
