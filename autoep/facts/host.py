"""What is known of a machine."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import attrs

from autoep.errors import InputError
from autoep.facts.versions import version_key
from autoep.structuring import check_format, structure, table, unstructure

SNAPSHOT_FORMAT = 1

System = Literal["linux", "macos", "windows", "ios", "android", "other"]
Arch = Literal["x86_64", "arm64", "other"]
DeviceKind = Literal["gpu", "npu"]

ARCH_SPELLINGS: dict[str, Arch] = {
    "x86_64": "x86_64",
    "amd64": "x86_64",
    "x64": "x86_64",
    "arm64": "arm64",
    "aarch64": "arm64",
}


def _is_version(_: object, __: object, value: str | None) -> None:
    if value is not None:
        version_key(value)


def _is_positive(_: object, __: object, value: Any) -> None:
    if value is not None and value <= 0:
        raise InputError(f"expected more than 0, got {value}.")


@attrs.frozen
class Device:
    kind: DeviceKind
    vendor: str
    name: str
    memory_gb: float | None = attrs.field(default=None, validator=_is_positive)
    compute_capability: str | None = attrs.field(default=None, validator=_is_version)


@attrs.frozen
class ProviderStatus:
    """A provider in the installed ONNX Runtime. It is usable unless it has a `problem`."""

    name: str
    problem: str | None = None
    fix: str | None = None


@attrs.frozen(kw_only=True)
class Host:
    """A machine and its ONNX Runtime. `None` means unknown; for `ort_package`, that none is installed."""

    name: str | None = None
    origin: Literal["probed", "described"] = "described"
    os: System
    os_version: str | None = attrs.field(default=None, validator=_is_version)
    arch: Arch
    cores: int | None = attrs.field(default=None, validator=_is_positive)
    ort_package: str | None = None
    ort_version: str | None = attrs.field(default=None, validator=_is_version)
    devices: tuple[Device, ...] = ()
    providers: tuple[ProviderStatus, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """A snapshot as JSON data, which `from_dict` and `host=` replay."""
        return {"format": SNAPSHOT_FORMAT, **unstructure(self)}

    @classmethod
    def from_dict(cls, snapshot: Mapping[str, Any]) -> Self:
        try:
            fields = dict(table(snapshot))
            check_format(fields.pop("format", 1), SNAPSHOT_FORMAT)
            host: Self = structure(fields, cls)
        except ValueError as error:
            raise InputError(f"not a valid host snapshot (`autoep host --json` writes one):\n  {error}") from None
        return host
