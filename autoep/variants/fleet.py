"""Several models on several hosts."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from autoep import api
from autoep.environment import fill_from_environment
from autoep.errors import InputError, UsageError
from autoep.facts.host import Host
from autoep.providers.registry import CPU
from autoep.selection.availability import status_of
from autoep.selection.request import read_request
from autoep.variants.choice import Choice, choose_among
from autoep.variants.finding import ModelFile, read_models
from autoep.variants.grouping import group_variants
from autoep.variants.sizes import check_names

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
    """Each file that is named is a model of its own. Those in a folder are grouped."""
    models = Models([], {})
    for path in dict.fromkeys(paths):
        if os.path.isdir(path):
            files, unreadable = read_models(path)
            models.groups.extend(group_variants(files))
            models.unreadable.update(unreadable)
        else:
            models.groups.append([ModelFile(Path(path), api.inspect(path))])
    return models


def choose_each(models: Models, **arguments: Any) -> list[Choice]:
    _check_shapes(models, arguments)
    return [choose_among(group, **arguments) for group in models.groups]


def plan_fleet(models: Models, hosts: Sequence[Host], **arguments: Any) -> list[Row]:
    _check_shapes(models, arguments)
    _check_provider(hosts, arguments.get("provider"))
    rows = []
    for host in hosts:
        cells = [_cell(group, arguments | {"host": host}) for group in models.groups]
        rows.append(Row(host, cells, _packages(host, [cell for cell in cells if isinstance(cell, Choice)])))
    return rows


def _check_shapes(models: Models, arguments: dict[str, Any]) -> None:
    check_names(arguments.get("shapes") or {}, (file for group in models.groups for file in group))


def _check_provider(hosts: Sequence[Host], provider: object) -> None:
    """A chain that means nothing on any host is bad usage, and not a fact about the hosts."""
    chain, mistakes = fill_from_environment({"provider": provider})[0]["provider"], []
    for host in hosts:
        try:
            with suppress(InputError):
                read_request(chain, None, host)
        except UsageError as error:
            mistakes.append(error)
    if len(mistakes) == len(hosts):
        raise mistakes[0]


def _cell(variants: Sequence[ModelFile], arguments: dict[str, Any]) -> Choice | str:
    try:
        return choose_among(variants, **arguments)
    except (InputError, UsageError) as error:
        on_cpu: dict[str, Any] = arguments | {"provider": str(CPU)}
        choose_among(variants, **on_cpu)  # raises if the provider is not the cause
        return str(error)


def _packages(host: Host, choices: Sequence[Choice]) -> list[str]:
    if not choices:
        return []
    kinds = dict.fromkeys(step.provider for choice in choices for step in choice.plan._candidate().providers[:-1])
    if not kinds and host.os in _SYSTEMS_WITH_WHEELS:
        return [_PLAIN_WHEEL]
    plugins = [status.plugin for kind in kinds if (status := status_of(kind, host)) and status.plugin]
    return [host.ort_package or _PLAIN_WHEEL, *plugins]
