"""Every provider that autoep can configure, and the names that people call them by."""

import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, get_args

import attrs

from autoep.errors import UsageError
from autoep.facts.host import Hardware
from autoep.providers.base import Provider
from autoep.providers.names import KINDS
from autoep.structuring import structure, table
from autoep.text import slug, unknown


@cache
def config_class(kind: str) -> type[Provider]:
    config: type[Provider] = getattr(import_module(f"autoep.providers.{kind.replace('-', '_')}"), KINDS[kind].config)
    return config


class Target(NamedTuple):
    """A provider, or one variant of it."""

    kind: str
    variant: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}.{self.variant}" if self.variant else self.kind

    @property
    def config(self) -> type[Provider]:
        return config_class(self.kind)

    @property
    def label(self) -> str:
        return self.config.variants[self.variant].label if self.variant else self.config.label

    @property
    def options(self) -> Mapping[str, object]:
        return self.config.variants[self.variant].options if self.variant else {}

    @property
    def hardware(self) -> Hardware | None:
        return self.config.variants[self.variant].hardware if self.variant else self.config.hardware

    def covers(self, other: "Target") -> bool:
        return self.kind == other.kind and self.variant in (None, other.variant)

    def leaves(self) -> list["Target"]:
        """What can stand in a chain: each variant, or the provider itself when it has none."""
        if self.variant or not self.config.variants:
            return [self]
        return [Target(self.kind, variant) for variant in self.config.variants]


CPU = Target("cpu")

_ALIASES = {
    **{names.ort.lower(): Target(kind) for kind, names in KINDS.items()},
    **{names.ort.lower().removesuffix("executionprovider"): Target(kind) for kind, names in KINDS.items()},
    **{kind: Target(kind) for kind in KINDS},
    "trt": Target("tensorrt"),
    "trt-rtx": Target("tensorrt-rtx"),
    "core-ml": Target("coreml"),
    "vitis-ai": Target("vitisai"),
    "ane": Target("coreml", "ane"),
    "neural-engine": Target("coreml", "ane"),
    "qnn-htp": Target("qnn", "npu"),
    "qnnpluginexecutionprovider": Target("qnn"),
}
_TRUTH = {"1": True, "true": True, "0": False, "false": False}
_DIGITS = re.compile("[0-9]{1,20}")


def target_names() -> dict[str, Target]:
    """Every provider and variant, by the name that callers give. This builds every config."""
    targets = [each for kind in KINDS for each in (Target(kind), *Target(kind).leaves())]
    return {str(target).replace(".", "-"): target for target in targets}


def find_target(name: str) -> Target | None:
    key = slug(name).replace(".", "-")
    if key in _ALIASES:
        return _ALIASES[key]
    provider, _, variant = key.rpartition("-")
    found = _ALIASES.get(provider)
    return Target(found.kind, variant) if found and variant in found.config.variants else None


def label_of(name: str) -> str:
    """For a target, or for a provider that has no config."""
    found = find_target(name)
    return found.label if found else name.removesuffix("ExecutionProvider").replace("azure", "Azure")


def target_named(name: object) -> Target:
    target = find_target(name) if isinstance(name, str) else None
    if target is None:
        raise UsageError(unknown("provider", name, target_names()))
    return target


def targets_of(config: Provider) -> list[Target]:
    """The variants that this config could be, given what it sets."""
    given = config._variant_options()
    leaves = Target(config.kind).leaves()
    return [leaf for leaf in leaves if all(given.get(name, value) == value for name, value in leaf.options.items())]


def may_chain(first: str, second: str) -> bool:
    return second not in config_class(first).never_beside and first not in config_class(second).never_beside


def read_options(config: type[Provider], data: object) -> Provider:
    """A config from a table whose keys are its field names or ORT's."""
    names = {field.metadata.get("key"): field.name for field in attrs.fields(config)}
    provider: Provider = structure({names.get(key, key): value for key, value in table(data).items()}, config)
    return provider


def from_dict(data: Mapping[str, Any]) -> Provider:
    """The config that tagged data describes, such as `{"kind": "cuda", "device_id": 1}`."""
    try:
        options = dict(table(data))
        if "kind" not in options:
            raise ValueError(f"kind: this key is required. Choose from: {', '.join(KINDS)}.")
        target = target_named(options.pop("kind"))
        return read_options(target.config, options)._filled(target.options)
    except ValueError as error:
        raise UsageError(f"not a valid provider config:\n  {error}") from None


def from_ort(target: Target, options: Mapping[str, Any]) -> Provider:
    """The config for one of ORT's `(name, options)` pairs, whose values may all be text."""
    kinds = {field.metadata.get("key", field.name): get_args(field.type) for field in attrs.fields(target.config)}

    def typed(key: str, value: object) -> object:
        if bool in kinds.get(key, ()):
            return _TRUTH.get(str(value).lower(), value)
        return (
            int(value) if int in kinds.get(key, ()) and isinstance(value, str) and _DIGITS.fullmatch(value) else value
        )

    return from_dict({**{key: typed(key, value) for key, value in options.items()}, "kind": str(target)})
