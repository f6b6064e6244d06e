"""The packages that can be advised, from rules/install."""

from collections.abc import Mapping
from functools import cache
from typing import Literal

import attrs

from autoep._support.files import read_shipped, shipped_rules
from autoep._support.structuring import check_format, structure
from autoep.facts.host import Arch, Device, Host, System
from autoep.facts.versions import is_older
from autoep.frozen import FrozenDict
from autoep.providers.targets import Target
from autoep.selection.availability import drives

PLAIN_WHEEL = "onnxruntime"

_FORMAT = 1

DeviceClass = Literal["discrete-gpu", "integrated-gpu", "npu"]


def class_of(device: Device) -> DeviceClass:
    if device.kind == "npu":
        return "npu"
    return "integrated-gpu" if device.integrated else "discrete-gpu"


@attrs.frozen
class DevicePattern:
    vendor: str | None = None
    kind: DeviceClass | None = None
    cuda_below: str | None = None  # its driver is not known to support this version

    def matches(self, device: Device) -> bool:
        if self.cuda_below and not is_older(device.cuda_version or "0", self.cuda_below):
            return False
        return self.vendor in (None, device.vendor) and self.kind in (None, class_of(device))


@attrs.frozen
class Build:
    os: System
    arch: Arch
    python: tuple[str, ...] = ()  # empty for any
    glibc: str | None = None  # the oldest
    version: str | None = None  # the last for this platform, if that is not the package's
    libraries: tuple[str, ...] = ()  # requirements that the package needs and does not declare


@attrs.frozen
class Package:
    name: str
    role: Literal["wheel", "plugin"]
    provider: str
    devices: tuple[DevicePattern, ...]
    builds: tuple[Build, ...]
    version: str | None = None  # the newest that is known
    exact: bool = False  # no other version is advised
    oldest: str | None = None
    beside: str | None = None  # the only wheel that this plugin can go with
    needs: Mapping[str, str] = FrozenDict()  # by system: what pip cannot install
    by_hand: str | None = None  # how to get it, if no command can

    def is_for(self, device: Device) -> bool:
        return drives(Target(self.provider), device) and any(pattern.matches(device) for pattern in self.devices)

    def build_for(self, host: Host) -> Build | None:
        return next((build for build in self.builds if (build.os, build.arch) == (host.os, host.arch)), None)

    def misfit(self, host: Host) -> str | None:
        """Why pip would refuse it on this host. What is unknown counts in its favour."""
        build = self.build_for(host)
        if build is None:
            return f"{self.name} has no wheel for {host.os} {host.arch}."
        if host.python and build.python and host.python not in build.python:
            return (
                f"{self.name} is known to have wheels for Python {', '.join(build.python)}, and this is {host.python}."
            )
        if build.glibc and is_older(host.glibc, build.glibc):
            return f"{self.name} needs glibc {build.glibc}, and this system has {host.glibc}."
        return None


@attrs.frozen
class Catalog:
    importance: tuple[DeviceClass, ...]
    package: tuple[Package, ...]

    @property
    def plain_wheel(self) -> Package:
        return next(package for package in self.package if package.name == PLAIN_WHEEL)

    def packages_for(self, device: Device, host: Host) -> list[Package]:
        """Those that drive the device on the host's platform, best first."""
        return [package for package in self.package if package.is_for(device) and package.build_for(host)]


@cache
def catalog() -> Catalog:
    data = read_shipped(shipped_rules() / "install" / "packages.toml")
    check_format(data.pop("format"), _FORMAT)
    found: Catalog = structure(data, Catalog)
    return found
