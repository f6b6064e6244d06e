"""Which ONNX Runtime is installed, and which providers it was built with."""

import re
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from autoep.facts.host import Hardware
from autoep.facts.versions import leading_version
from autoep.host.failures import attempt, shareable
from autoep.host.packages import Distribution, distributions, package_folder

_PLAIN_WHEEL = "onnxruntime"
_WHEEL_NAMES = ("onnxruntime", "ort_nightly")
_CPU = "CPUExecutionProvider"


class Runtime(NamedTuple):
    package: str | None = None
    version: str | None = None
    providers: tuple[str, ...] = ()  # built in; none if it cannot be imported
    cuda_version: str | None = None
    problem: str | None = None
    fix: str | None = None


def installed_runtime() -> Runtime:
    folder = package_folder("onnxruntime")
    return _runtime_in(folder) if folder else _remains(tuple(sys.path))


def installed_package() -> str | None:
    """Without importing it."""
    folder = package_folder("onnxruntime")
    return _build_info(Path(folder)).get("package_name") if folder else None


@cache
def openvino_hardware() -> tuple[Hardware, ...] | None:
    """What the OpenVINO inside onnxruntime-openvino can drive; None if it does not say."""
    import onnxruntime

    ids = attempt(lambda: onnxruntime.capi._pybind_state.get_available_openvino_device_ids())
    kinds: tuple[Hardware, ...] = ("cpu", "gpu", "npu")
    return None if ids is None else tuple(kind for kind in kinds if any(id.lower().startswith(kind) for id in ids))


@cache
def _runtime_in(location: str) -> Runtime:
    folder = Path(location)
    build, wheels = _build_info(folder), _wheels(folder.parent)
    package, version = build.get("package_name", _PLAIN_WHEEL), build.get("__version__", "")
    if package == _PLAIN_WHEEL and len(wheels) == 1 and wheels[0].version == version and _is_published(wheels[0]):
        # Its providers are known, and importing it to ask costs more than all of `select`.
        apple = ("CoreMLExecutionProvider",) if sys.platform == "darwin" else ()
        return Runtime(package, version, (*apple, "AzureExecutionProvider", _CPU))
    problems, providers = [], []
    if len(wheels) > 1:
        both = " and ".join(f"{wheel.name} {wheel.version}" for wheel in wheels)
        problems.append(f"{both} are installed over each other.")
    try:
        import onnxruntime

        listed = onnxruntime.get_available_providers()
        version, providers = onnxruntime.__version__, listed[: listed.index(_CPU) + 1]  # plugins follow the CPU
    except Exception as error:  # a broken native library raises whatever it likes
        problems.append(f"ONNX Runtime is installed, but cannot be imported: {shareable(error)}.")
    return Runtime(
        package,
        version if leading_version(version) else None,
        tuple(providers),
        build.get("cuda_version"),
        " ".join(problems) or None,
        _repair([wheel.name for wheel in wheels] or [package]) if problems else None,
    )


@cache
def _remains(search_path: tuple[str, ...]) -> Runtime:
    """Uninstalling one of two wheels takes the files of both, and pip still believes in the other."""
    for site in map(Path, search_path):
        names = [each.name for each in distributions(site, *_WHEEL_NAMES) if _is_full_wheel(each)]
        if names and not (site / "onnxruntime" / "__init__.py").exists():
            return Runtime(names[0], problem=f"{names[0]} is installed, but its files are gone.", fix=_repair(names))
    return Runtime()


def _build_info(folder: Path) -> dict[str, str]:
    text = _text(folder / "capi" / "build_and_package_info.py")
    return dict(re.findall(r"^(\w+) = ['\"](.*)['\"]$", text, re.MULTILINE))


def _wheels(site: Path) -> list[Distribution]:
    named = distributions(site, *_WHEEL_NAMES)
    return named if len(named) == 1 else [each for each in named if _is_full_wheel(each)]


def _is_full_wheel(distribution: Distribution) -> bool:
    """Whether it fills the `onnxruntime` folder. Plugins and add-ons share only the beginning of the name."""
    return "\nonnxruntime/__init__.py," in "\n" + _text(distribution.record / "RECORD")


def _is_published(wheel: Distribution) -> bool:
    """A source build has the same name, but is installed from a file (`direct_url.json`) or by conda."""
    installer = _text(wheel.record / "INSTALLER")
    from_index = bool(installer) and "conda" not in installer and not (wheel.record / "direct_url.json").exists()
    return wheel.name == _PLAIN_WHEEL and from_index


def _repair(names: list[str]) -> str:
    """Keeps the accelerated wheel: the plain one is mostly there as some package's dependency."""
    wanted = next((name for name in names if name != _PLAIN_WHEEL), _PLAIN_WHEEL)
    return f"Run `pip uninstall -y {' '.join(dict.fromkeys(names))}`, then `pip install {wanted}`."


def _text(path: Path) -> str:
    return attempt(path.read_text, "utf-8") or ""
