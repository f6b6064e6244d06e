"""Models by hosts, as text and as JSON."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from autoep._support.structuring import unstructure
from autoep._support.text import printable
from autoep.choosing.choice import Choice
from autoep.choosing.finding import ModelFile
from autoep.choosing.fleet import Models, Row
from autoep.cli.folder import unreadable_data, unreadable_report
from autoep.plan.plan import state_of
from autoep.providers.options import set_fields
from autoep.report.layout import WIDTH, Line, line, row

_FORMAT = 1
_GAP = 2
_LONGEST_NAME = 32

Column = list[str]  # its title, then a cell for each host


def grid_data(models: Models, names: Sequence[str], rows: Sequence[Row]) -> dict[str, Any]:
    return {
        "format": _FORMAT,
        "models": [{"files": [str(file.path) for file in group]} for group in models.groups],
        "hosts": [
            {"host": name, "packages": host_row.packages, "cells": list(map(_cell_data, host_row.cells))}
            for name, host_row in zip(names, rows, strict=True)
        ],
        "unreadable": unreadable_data(models.unreadable),
    }


def _cell_data(cell: Choice | str) -> dict[str, Any]:
    if isinstance(cell, str):
        return {"error": cell}
    chosen = state_of(cell.plan).chosen
    return {
        "path": str(cell.file.path),
        "targets": chosen.targets,
        "providers": unstructure(chosen.providers),
        "lowerings": chosen.lowerings,
        "notes": chosen.notes,
        "session_options": unstructure(set_fields(chosen.session_options)),
    }


def grid_report(models: Models, names: Sequence[str], rows: Sequence[Row]) -> list[Line]:
    errors = list(dict.fromkeys(cell for host_row in rows for cell in host_row.cells if isinstance(cell, str)))
    short = _short_names([file.path for group in models.groups for file in group])

    def title(group: Sequence[ModelFile]) -> str:
        name = min((short[file.path] for file in group), key=len)
        return f"{name} (+{len(group) - 1})" if len(group) > 1 else name

    def text(cell: Choice | str) -> str:
        if isinstance(cell, str):
            return f"cannot [{errors.index(cell) + 1}]"
        targets = state_of(cell.plan).chosen.targets
        chain = ",".join(targets[:-1] or targets).replace(".", "-")
        return f"{chain}: {short[cell.file.path]}" if cell.lost else chain

    columns = [
        [title(group), *(text(host_row.cells[at]) for host_row in rows)] for at, group in enumerate(models.groups)
    ]
    columns.append(["Install", *(" ".join(host_row.packages) or "-" for host_row in rows)])
    lines: list[Line] = []
    for table in _tables(["Host", *map(_shortened, names)], columns):
        for at in range(len(rows) + 1):
            cells = "".join(printable(column[at]).ljust(_width(column)) for column in table)
            lines.append(line(("plain" if at else "strong", cells.rstrip())))
        lines.append(line())
    lines += [
        text_line
        for at, error in enumerate(errors, 1)
        for text_line in row(f"[{at}]", error, column=6, style="warning")
    ]
    footer = "From rules, not measured. Each chain ends with the CPU. Give one model and one host to see why."
    return [*lines, *unreadable_report(models.unreadable), line(("faint", footer))]


def _tables(hosts: Column, columns: Sequence[Column]) -> Iterator[list[Column]]:
    """Split the columns into tables that fit the width."""
    table = [hosts]
    for column in columns:
        if len(table) > 1 and sum(map(_width, [*table, column])) - _GAP > WIDTH:
            yield table
            table = [hosts]
        table.append(column)
    yield table


def _width(column: Column) -> int:
    return max(len(printable(cell)) for cell in column) + _GAP


def _short_names(paths: Sequence[Path]) -> dict[Path, str]:
    """The paths without the folders that all share, and without the file's name if all share that."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    if len({pieces[-1] for pieces in parts}) == 1 and len(set(parts)) > 1:
        parts = [pieces[:-1] for pieces in parts]
    levels = list(zip(*parts, strict=False))
    shared = next((at for at, names in enumerate(levels) if len(set(names)) > 1), len(levels) - 1)
    return {path: _shortened(os.path.join(*pieces[shared:])) for path, pieces in zip(paths, parts, strict=True)}


def _shortened(name: str) -> str:
    half = (_LONGEST_NAME - 3) // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}...{name[-half:]}"
