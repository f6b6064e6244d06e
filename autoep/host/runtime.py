"""Which ONNX Runtime is installed, and which providers it was built with."""

import re
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from autoep.errors import InputError
from autoep.text import printable


class Runtime(NamedTuple):
    package: str | None = None
    version: str | None = None
    providers: tuple[str, ...] = ()
    cuda_version: str | None = None


def installed_runtime() -> Runtime:
    try:
        spec = find_spec("onnxruntime")
    except (ImportError, ValueError):
        spec = None
    # A folder that an uninstall left behind imports as a namespace package, which has no origin.
    return _runtime_in(Path(spec.origin).parent) if spec and spec.origin else Runtime()


@cache
def _runtime_in(folder: Path) -> Runtime:
    build = _build_info(folder)
    if _is_plain_wheel(folder, build):
        apple = ("CoreMLExecutionProvider",) if sys.platform == "darwin" else ()
        return Runtime("onnxruntime", build["__version__"], (*apple, "AzureExecutionProvider", "CPUExecutionProvider"))
    try:
        import onnxruntime

        providers = tuple(onnxruntime.get_available_providers())
    except Exception as error:  # a broken native library raises whatever it likes
        raise InputError(
            f"ONNX Runtime is installed, but cannot be imported: {printable(error)}. Uninstall every onnxruntime "
            "package and install just one, or ask about a described host with host=."
        ) from error
    package = build.get("package_name", "onnxruntime")
    return Runtime(package, onnxruntime.__version__, providers, build.get("cuda_version"))


def _build_info(folder: Path) -> dict[str, str]:
    try:
        text = (folder / "capi" / "build_and_package_info.py").read_text("utf-8")
    except (OSError, ValueError):
        return {}
    return dict(re.findall(r"^(\w+) = ['\"](.*)['\"]$", text, re.MULTILINE))


def _is_plain_wheel(folder: Path, build: dict[str, str]) -> bool:
    """The published CPU wheel has known providers, and importing it to ask costs more than all of `select`.

    A source build has the same name, but is installed from a file (`direct_url.json`) or by conda.
    """
    record = folder.parent / f"onnxruntime-{build.get('__version__')}.dist-info"
    try:
        installer = (record / "INSTALLER").read_text("utf-8")
    except (OSError, ValueError):
        return False
    from_index = "conda" not in installer and not (record / "direct_url.json").exists()
    return build.get("package_name") == "onnxruntime" and from_index
