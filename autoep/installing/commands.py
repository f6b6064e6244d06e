"""pip commands that mean the same in sh, zsh, cmd and PowerShell."""

import re
from collections.abc import Iterable

from autoep.facts.host import Host
from autoep.installing.catalog import catalog

_WHEEL_NAME = re.compile(r"(?:onnxruntime|ort-nightly)(?:-[a-z0-9]+){0,5}")
_OLD_REPAIR = re.compile(r"`pip uninstall -y ([^`]{1,500})`")


def install(requirements: Iterable[str]) -> str:
    """Brackets, `<` and `>` mean something to a shell, and only double quotes suit every one."""
    words = (word if re.fullmatch(r"[\w.=-]+", word) else f'"{word}"' for word in requirements)
    return f"pip install {' '.join(words)}"


def uninstall(names: Iterable[str]) -> str:
    return f"pip uninstall -y {' '.join(names)}"


def installed_wheels(host: Host) -> list[str]:
    """Every wheel in the `onnxruntime` folder. A snapshot may come from anyone, so no other text of it is passed on."""
    repair = _OLD_REPAIR.search(host.ort_fix or "")  # where a snapshot without `ort_wheels` has them
    listed = host.ort_wheels or (repair[1].split() if repair else ())
    names = [name.lower().replace("_", "-") for name in (*listed, host.ort_package) if name]
    if all(map(_WHEEL_NAME.fullmatch, names)) and (names or not host.providers):
        return list(dict.fromkeys(names))
    return list(dict.fromkeys(package.name for package in catalog().package if package.role == "wheel"))
