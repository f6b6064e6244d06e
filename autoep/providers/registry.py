"""Every provider that autoep can configure, and the names that people call them by."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import attrs

from autoep.errors import UsageError
from autoep.providers.base import Provider
from autoep.providers.coreml import CoreMl
from autoep.providers.cpu import Cpu
from autoep.providers.cuda import Cuda
from autoep.providers.options import set_fields
from autoep.providers.tensorrt import TensorRt
from autoep.structuring import structure, table
from autoep.text import slug, unknown

# Equal scores keep this order.
PROVIDERS: dict[str, type[Provider]] = {config.kind: config for config in (Cpu, Cuda, TensorRt, CoreMl)}

# Providers that ORT has and autoep has no config for. They are never chosen, and may be named in `exclude`.
UNCONFIGURED = {
    "azure": "AzureExecutionProvider",
    "directml": "DmlExecutionProvider",
    "migraphx": "MIGraphXExecutionProvider",
    "nnapi": "NnapiExecutionProvider",
    "onednn": "DnnlExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
    "qnn": "QNNExecutionProvider",
    "rocm": "ROCMExecutionProvider",
    "tensorrt-rtx": "NvTensorRTRTXExecutionProvider",
    "vitisai": "VitisAIExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
    "xnnpack": "XnnpackExecutionProvider",
}


class Target(NamedTuple):
    """A provider, or one variant of it."""

    kind: str
    variant: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}.{self.variant}" if self.variant else self.kind

    @property
    def config(self) -> type[Provider]:
        return PROVIDERS[self.kind]

    @property
    def label(self) -> str:
        return self.config.variants[self.variant].label if self.variant else self.config.label

    @property
    def options(self) -> Mapping[str, object]:
        return self.config.variants[self.variant].options if self.variant else {}

    def covers(self, other: "Target") -> bool:
        return self.kind == other.kind and self.variant in (None, other.variant)

    def leaves(self) -> list["Target"]:
        """What can stand in a chain: each variant, or the provider itself when it has none."""
        if self.variant or not self.config.variants:
            return [self]
        return [Target(self.kind, variant) for variant in self.config.variants]


CPU = Target("cpu")
TARGETS = [leaf for kind in PROVIDERS for leaf in Target(kind).leaves()]
TARGET_NAMES = {str(target).replace(".", "-"): target for target in [*map(Target, PROVIDERS), *TARGETS]}

_ALIASES = {
    **{config.ort_name.lower(): Target(kind) for kind, config in PROVIDERS.items()},
    "trt": Target("tensorrt"),
    "core-ml": Target("coreml"),
    "ane": Target("coreml", "ane"),
    "neural-engine": Target("coreml", "ane"),
}
_TRUTH = {"1": True, "true": True, "0": False, "false": False}
_DIGITS = re.compile("[0-9]{1,20}")


def find_target(name: str) -> Target | None:
    key = slug(name).replace(".", "-")
    return TARGET_NAMES.get(key) or _ALIASES.get(key)


def target_named(name: object) -> Target:
    target = find_target(name) if isinstance(name, str) else None
    if target is None:
        raise UsageError(unknown("provider", name, TARGET_NAMES))
    return target


def unconfigured_kind(name: str) -> str | None:
    spelled = slug(name).removesuffix("executionprovider")
    known = UNCONFIGURED.items()
    return next(
        (kind for kind, full in known if spelled in (kind, full.lower().removesuffix("executionprovider"))), None
    )


def targets_of(config: Provider) -> list[Target]:
    """The variants that this config could be, given what it sets."""
    given = set_fields(config)
    leaves = Target(config.kind).leaves()
    return [leaf for leaf in leaves if all(given.get(name, value) == value for name, value in leaf.options.items())]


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
            raise ValueError(f"kind: this key is required. Choose from: {', '.join(PROVIDERS)}.")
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
