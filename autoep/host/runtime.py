"""Which ONNX Runtime is installed, and which providers it was built with."""

import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from autoep._support.ort import import_onnxruntime
from autoep.facts.versions import leading_version
from autoep.frozen import FrozenDict
from autoep.host.failures import attempt, shareable
from autoep.host.machine import this_system
from autoep.host.packages import Distribution, distributions, package_folder
from autoep.providers.specs import CPU_NAME, how_to_install, plain_wheel_providers

_PLAIN_WHEEL = "onnxruntime"
_WHEEL_NAMES = ("onnxruntime", "ort_nightly")


class Runtime(NamedTuple):
    package: str | None = None
    version: str | None = None
    providers: tuple[str, ...] = ()  # built in; none if it cannot be imported
    build: Mapping[str, str] = FrozenDict()  # what the wheel says of itself
    problem: str | None = None
    fix: str | None = None
    folder: str | None = None
    wheel: Distribution | None = None
    faulty_wheels: tuple[str, ...] = ()  # with a problem: all that are in its folder

    @property
    def is_own_build(self) -> bool:
        return self.wheel is not None and not _is_from_an_index(self.wheel)

    def description(self) -> str:
        return _text(self.wheel.record / "METADATA") if self.wheel else ""


def installed_runtime() -> Runtime:
    folder = package_folder("onnxruntime")
    return _runtime_in(folder) if folder else _remains(tuple(sys.path))


def crashing_runtime(problem: str) -> Runtime:
    """The installed ONNX Runtime, from its files alone, since importing it ends the process."""
    folder = package_folder("onnxruntime")
    if folder is None:
        return Runtime()
    package = _build_info(Path(folder)).get("package_name", _PLAIN_WHEEL)
    names = tuple(wheel.name for wheel in _wheels(Path(folder).parent)) or (package,)
    return Runtime(package, problem=problem, fix=_repair(names), faulty_wheels=names)


@cache
def _runtime_in(location: str) -> Runtime:
    folder = Path(location)
    build, wheels = _build_info(folder), _wheels(folder.parent)
    package, version = build.get("package_name", _PLAIN_WHEEL), build.get("__version__", "")
    wheel = wheels[0] if len(wheels) == 1 else None
    if wheel and package == wheel.name == _PLAIN_WHEEL and wheel.version == version and _is_from_an_index(wheel):
        # Its providers are known, and importing it to ask costs more than all of `select`.
        return Runtime(package, version, plain_wheel_providers(this_system()))
    problems, providers = [], []
    if len(wheels) > 1:
        both = " and ".join(f"{wheel.name} {wheel.version}" for wheel in wheels)
        problems.append(f"{both} are installed over each other.")
    try:
        onnxruntime = import_onnxruntime()

        listed = onnxruntime.get_available_providers()
        version, providers = onnxruntime.__version__, listed[: listed.index(CPU_NAME) + 1]  # plugins follow the CPU
    except Exception as error:  # a broken native library raises whatever it likes
        problems.append(f"ONNX Runtime is installed, but cannot be imported: {shareable(error)}.")
    faulty = (tuple(wheel.name for wheel in wheels) or (package,)) if problems else ()
    return Runtime(
        package,
        version if leading_version(version) else None,
        tuple(providers),
        FrozenDict(build | {"__version__": leading_version(version) or "0"}),
        " ".join(problems) or None,
        _repair(faulty) if problems else None,
        location,
        wheel,
        faulty,
    )


@cache
def _remains(search_path: tuple[str, ...]) -> Runtime:
    """A wheel whose files are gone. Uninstalling one of two takes those of both, and pip still lists the other."""
    for site in map(Path, search_path):
        names = tuple(wheel.name for wheel in distributions(site, *_WHEEL_NAMES) if _is_full_wheel(wheel))
        if names and not (site / "onnxruntime" / "__init__.py").exists():
            problem = f"{names[0]} is installed, but its files are gone."
            return Runtime(names[0], problem=problem, fix=_repair(names), faulty_wheels=names)
    return Runtime()


def _build_info(folder: Path) -> dict[str, str]:
    text = _text(folder / "capi" / "build_and_package_info.py")
    return dict(re.findall(r"^(\w+) = ['\"](.*)['\"]$", text, re.MULTILINE))


def _wheels(site: Path) -> list[Distribution]:
    named = distributions(site, *_WHEEL_NAMES)
    return named if len(named) == 1 else [wheel for wheel in named if _is_full_wheel(wheel)]


def _is_full_wheel(distribution: Distribution) -> bool:
    """Whether it fills the `onnxruntime` folder. Plugins and add-ons share only the beginning of the name."""
    return "\nonnxruntime/__init__.py," in "\n" + _text(distribution.record / "RECORD")


@cache
def _is_from_an_index(wheel: Distribution) -> bool:
    """A source build has the name of a published wheel too, but comes from a file or from conda."""
    installer = _text(wheel.record / "INSTALLER")
    return bool(installer) and "conda" not in installer and not (wheel.record / "direct_url.json").exists()


def _repair(names: tuple[str, ...]) -> str:
    """The commands that leave one wheel. It is the accelerated one, since the plain one is mostly a dependency."""
    wanted = next((name for name in names if name != _PLAIN_WHEEL), _PLAIN_WHEEL)
    return f"Run `pip uninstall -y {' '.join(dict.fromkeys(names))}`, then {how_to_install(wanted)}."


def _text(path: Path) -> str:
    return attempt(path.read_text, "utf-8") or ""
