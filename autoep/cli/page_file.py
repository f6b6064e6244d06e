"""`autoep explain --html`: the page on disk, with nothing in it that names its author."""

import getpass
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from autoep.errors import InputError
from autoep.plan.page import DOCTYPE, page
from autoep.plan.plan import Plan
from autoep.text import printable

# Also those of another machine, which a snapshot may quote. A Windows user's name may hold spaces.
_HOMES = r"(?<![\w.])/(?:home|Users)/[^/\s]+|\b[A-Za-z]:[\\/]+Users[\\/]+(?:[^\\/:\n]+(?=[\\/])|\S+)"


def save_page(plan: Plan, file: str) -> None:
    path = Path(file)
    text = page(plan, _anonymizer(plan))
    try:
        if path.suffix.lower() in (".onnx", ".ort") or _holds_other_data(path):
            raise InputError(f"{printable(file)} is not an HTML file, and is left as it is. Give --html another name.")
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {printable(file)}: {error.strerror}. Give --html another path.") from None
    click.echo(f"The page is in {printable(file)}", err=True)


def _holds_other_data(path: Path) -> bool:
    """Judged by content, which also protects a model's external weights, and a model behind a link."""
    if not path.is_file():
        return False
    with path.open("rb") as existing:
        start = existing.read(len(DOCTYPE)).lower()
    return bool(start) and not start.startswith((DOCTYPE.encode(), b"<html"))


def _anonymizer(plan: Plan) -> Callable[[str], str]:
    decision = plan._parts()[0]
    folders = {
        decision.workload.cache_dir: "CACHE_DIR",
        os.path.dirname(os.path.abspath(decision.model.name or "")): "MODEL_DIR",
        os.path.expanduser("~"): "~",
    }
    secrets = [
        (rf"(?<![\w.]){re.escape(folder)}(?![\w-])", stand_in)
        for folder, stand_in in folders.items()
        if folder and folder != os.path.dirname(folder)
    ]
    secrets.append((_HOMES, "~"))
    with suppress(OSError, KeyError):  # a container's user may have no name
        secrets.append((rf"(?i)(?<![^\W_]){re.escape(getpass.getuser())}(?![^\W_])", "USER"))

    def anonymous(text: str) -> str:
        for pattern, stand_in in secrets:
            text = re.sub(pattern, stand_in, text)
        return text

    return anonymous
