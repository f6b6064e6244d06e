"""The choice among a folder's files, as text and as JSON."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from autoep._support.text import megabytes
from autoep.choosing.choice import Choice
from autoep.choosing.finding import ModelFile
from autoep.choosing.forms import form_of
from autoep.plan.plan import report_of, state_of
from autoep.report.layout import Line, Style, line, row
from autoep.report.summary import chain_text, host_rows, model_summary
from autoep.report.text import explanation

_FORMAT = 1
_COLUMN = 14
_row = partial(row, column=_COLUMN)


def folder_data(choices: Sequence[Choice], unreadable: Mapping[Path, str]) -> dict[str, Any]:
    models = [files_data(choice) | {"plan": choice.plan.to_dict()} for choice in choices]
    return {"format": _FORMAT, "models": models, "unreadable": unreadable_data(unreadable)}


def files_data(choice: Choice) -> dict[str, Any]:
    def entry(file: ModelFile, why: str) -> dict[str, Any]:
        return {"path": str(file.path), "form": form_of(file.hints), "reason": why}

    return {**entry(choice.file, choice.why), "others": [entry(*other) for other in choice.lost]}


def unreadable_data(unreadable: Mapping[Path, str]) -> list[dict[str, str]]:
    return [{"path": str(path), "error": error} for path, error in unreadable.items()]


def unreadable_report(unreadable: Mapping[Path, str]) -> list[Line]:
    return [text_line for error in unreadable.values() for text_line in _row("Passed over", error, style="warning")]


def folder_report(
    folder: str, choices: Sequence[Choice], unreadable: Mapping[Path, str], *, verbose: bool
) -> list[Line]:
    if len(choices) == 1:
        plan = explanation(report_of(choices[0].plan), verbose=verbose)
        return [*_files(folder, choices[0]), *unreadable_report(unreadable), line(), *plan]
    lines = [line(("strong", f"{folder} holds {len(choices)} different models."))]
    for choice in choices:
        chain = state_of(choice.plan).chosen
        lines += [line(), *_row("Model", model_summary(choice.file.hints)), *_files(folder, choice)]
        lines += _row("  Use", chain_text(chain), style="plain")
        lines += [text_line for note in chain.notes for text_line in _row("  Warning", note, style="warning")]
    return [
        *lines,
        line(),
        *unreadable_report(unreadable),
        *host_rows(state_of(choices[0].plan).basis.host, _COLUMN),
        line(("faint", "Give one file, or a folder of one model, for its plan in full.")),
    ]


def _files(folder: str, choice: Choice) -> list[Line]:
    def described(label: str, file: ModelFile, why: str) -> list[Line]:
        traits = f"({form_of(file.hints)}, {megabytes(file.hints.size_mb or 0)})"
        style: Style = "strong" if file is choice.file else "plain"
        return [
            *_row(label, str(file.path.relative_to(folder)), traits, style=style),
            *row("", why, column=_COLUMN + 2),
        ]

    others = (text_line for file, why in choice.lost for text_line in described("  Not", file, why))
    return [*described("File", choice.file, choice.why), *others]
