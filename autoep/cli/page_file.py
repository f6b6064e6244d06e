"""`autoep explain --html`: the page on disk, with nothing in it that names its author."""

import os
from collections.abc import Callable
from pathlib import Path

import click

from autoep._support.files import write_whole
from autoep._support.privacy import without_homes, without_names
from autoep._support.text import printable
from autoep.errors import InputError
from autoep.host.lookup import described_names
from autoep.plan.plan import Plan, report_of, state_of
from autoep.providers.targets import target_names
from autoep.report.model import Report
from autoep.report.page import page
from autoep.report.strip import strips
from autoep.report.summary import model_summary
from autoep.rulebook.loader import load_rules
from autoep.rulebook.situation import as_requested

_PAGE_STARTS = (b"<!doctype html>", b"<html")


def save_page(plan: Plan, file: str) -> None:
    path, state, report = Path(file), state_of(plan), report_of(plan)
    pictures = strips(as_requested(state.basis.model, state.basis.request), state.as_ranked())
    text = page(report, pictures, _anonymizer(report))
    try:
        if path.suffix.lower() in (".onnx", ".ort") or _holds_other_data(path):
            raise InputError(f"{printable(file)} is not an HTML file, and is left as it is. Give --html another name.")
        write_whole(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write {printable(file)}: {error.strerror}. Give --html another path.") from None
    click.echo(f"The page is in {printable(file)}", err=True)


def _holds_other_data(path: Path) -> bool:
    """Whether the file holds something that is no page. That also protects external weights, and a linked model."""
    if not path.is_file():
        return False
    with path.open("rb") as existing:
        start = existing.read(max(map(len, _PAGE_STARTS))).lower()
    return bool(start) and not start.startswith(_PAGE_STARTS)


def _anonymizer(report: Report) -> Callable[[str], str]:
    folders = {
        report.request.cache_dir or "": "CACHE_DIR",
        os.path.dirname(os.path.abspath(report.model_name or "")): "MODEL_DIR",
    }
    own_words = _own_words(report)
    return lambda text: without_names(without_homes(text, folders), "USER", keep=own_words)


def _own_words(report: Report) -> str:
    """What the page may say whoever runs it. A user called `nvidia` must not turn those words into USER."""
    cited = {reason.rule for reason in report.reasons}
    shipped = [text for rule in load_rules() if rule.id in cited for text in (rule.id, rule.reason, *rule.refs)]
    providers = [
        text for target in target_names().values() for text in (str(target), target.label, target.spec.install)
    ]
    host = [*described_names(), *(device.name for device in report.host.devices), report.host.ort_package or ""]
    options = [key for step in report.providers for key in step.options]
    return " ".join([*shipped, *providers, *host, *options, model_summary(report.hints), *report.versions])
