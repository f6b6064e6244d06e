"""Installed Python packages, found without importing them or the slow `importlib.metadata`."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from autoep.host.failures import attempt
from autoep.providers.specs import SPEC_BY_ORT_NAME


class Distribution(NamedTuple):
    name: str
    version: str
    record: Path  # its .dist-info folder


def package_folder(module: str) -> str | None:
    spec = attempt(find_spec, module)
    # A folder that an uninstall left behind imports as a namespace package, which has no origin.
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def distributions(site: Path, *prefixes: str) -> list[Distribution]:
    """The packages in a site-packages folder whose name, spelt as a module's, has one of these beginnings."""
    found = []
    for entry in attempt(os.listdir, site) or ():
        if entry.startswith(prefixes) and entry.endswith(".dist-info"):
            name, _, version = entry.removesuffix(".dist-info").rpartition("-")
            found.append(Distribution(name.replace("_", "-"), version, site / entry))
    return sorted(found)


@cache
def cudnn_packages() -> tuple[str, ...]:
    """Each major version of CUDA whose cuDNN pip has installed. They share one folder, and PyTorch brings one."""
    sites = [Path(site) for site in sys.path if isinstance(site, str)]
    found = [package.name for site in sites for package in distributions(site, "nvidia_cudnn_cu")]
    return tuple(sorted({name.removeprefix("nvidia-cudnn-cu") for name in found}))


@cache
def installed_plugins() -> dict[str, str]:
    """The folder of each installed plugin, by ORT's name for its provider."""
    folders = {name: package_folder(spec.plugin.module) for name, spec in SPEC_BY_ORT_NAME.items() if spec.plugin}
    return {name: folder for name, folder in folders.items() if folder}
