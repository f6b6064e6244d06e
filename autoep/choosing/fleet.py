"""Several models on several hosts, each graph read once."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from autoep.arguments import Arguments
from autoep.choosing.choice import Choice, choose_among
from autoep.choosing.finding import ModelFile, read_model, read_models
from autoep.choosing.grouping import group_variants
from autoep.choosing.sizes import check_names
from autoep.errors import InputError, UsageError
from autoep.facts.host import Host
from autoep.plan.plan import state_of
from autoep.providers.targets import CPU
from autoep.request import Request
from autoep.selection.asked import resolve_names
from autoep.selection.availability import status_of

_PLAIN_WHEEL = "onnxruntime"
_SYSTEMS_WITH_WHEELS = ("linux", "macos", "windows")


class Models(NamedTuple):
    groups: list[list[ModelFile]]  # the variants of each model
    unreadable: dict[Path, str]


class Row(NamedTuple):
    host: Host
    cells: list[Choice | str]  # for each model, its choice or why there is none
    packages: list[str]


def find_models(paths: Sequence[str]) -> Models:
    """Read the models. Each file that is named is a model of its own, and those in a folder are grouped."""
    models = Models([], {})
    for path in dict.fromkeys(paths):
        if os.path.isdir(path):
            files, unreadable = read_models(path)
            models.groups.extend(group_variants(files))
            models.unreadable.update(unreadable)
        else:
            models.groups.append([read_model(Path(path))])
    return models


def choose_each(models: Models, arguments: Arguments, *, allow_quantized: bool) -> list[Choice]:
    _check_shapes(models, arguments.request)
    return [choose_among(group, arguments, allow_quantized=allow_quantized) for group in models.groups]


def plan_fleet(models: Models, fleet: Sequence[Arguments], *, allow_quantized: bool) -> list[Row]:
    """`fleet` has the arguments for each host."""
    _check_shapes(models, fleet[0].request)
    _check_provider([arguments.host for arguments in fleet], fleet[0].request)
    rows = []
    for arguments in fleet:
        host, cells = arguments.host, [_cell(group, arguments, allow_quantized) for group in models.groups]
        rows.append(Row(host, cells, _packages(host, [cell for cell in cells if isinstance(cell, Choice)])))
    return rows


def _check_shapes(models: Models, request: Request) -> None:
    check_names(request.shapes, (file for group in models.groups for file in group))


def _check_provider(hosts: Sequence[Host], request: Request) -> None:
    """Refuse a chain that means nothing on any host. That is bad usage, and not a fact about the hosts."""
    mistakes = []
    for host in hosts:
        try:
            with suppress(InputError):
                resolve_names(request._replace(exclude=()), host)
        except UsageError as error:
            mistakes.append(error)
    if len(mistakes) == len(hosts):
        raise mistakes[0]


def _cell(variants: Sequence[ModelFile], arguments: Arguments, allow_quantized: bool) -> Choice | str:
    try:
        return choose_among(variants, arguments, allow_quantized=allow_quantized)
    except (InputError, UsageError) as error:
        on_cpu = arguments._replace(request=arguments.request._replace(provider=(str(CPU),)))
        choose_among(variants, on_cpu, allow_quantized=allow_quantized)  # raises if the provider is not the cause
        return str(error)


def _packages(host: Host, choices: Sequence[Choice]) -> list[str]:
    if not choices:
        return []
    kinds = dict.fromkeys(step.provider for choice in choices for step in state_of(choice.plan).chosen.providers[:-1])
    if not kinds and host.os in _SYSTEMS_WITH_WHEELS:
        return [_PLAIN_WHEEL]
    plugins = [status.plugin for kind in kinds if (status := status_of(kind, host)) and status.plugin]
    return [host.ort_package or _PLAIN_WHEEL, *plugins]
