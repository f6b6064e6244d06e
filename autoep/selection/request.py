"""The caller's `provider` and `exclude` arguments, checked."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple, TypeGuard

from autoep.errors import InputError, UsageError
from autoep.facts.host import Host
from autoep.providers.base import Provider
from autoep.providers.names import AZURE
from autoep.providers.registry import (
    CPU,
    Target,
    find_target,
    from_dict,
    from_ort,
    may_chain,
    target_names,
    targets_of,
)
from autoep.selection.availability import obstacle, usable_targets
from autoep.text import listing, printable, quoted, slug, unknown

ProviderChoice = str | Provider | Mapping[str, Any] | tuple[str, Mapping[str, Any]]


class Request(NamedTuple):
    chain: tuple[Provider, ...] = ()  # empty when the rules choose
    exclude: frozenset[Target] = frozenset()


def read_request(
    provider: ProviderChoice | Sequence[ProviderChoice] | None, exclude: str | Sequence[str] | None, host: Host
) -> Request:
    choices = _items(provider)
    if len(choices) == 1 and isinstance(choices[0], str) and slug(choices[0]) == "auto":
        choices = []
    chain = tuple(_config(choice, host) for choice in choices)
    kinds = [config.kind for config in chain]
    if len(set(kinds)) < len(kinds):
        raise UsageError(f"the chain {listing(kinds)} names a provider twice, and ONNX Runtime takes each once.")
    if CPU.kind in kinds[:-1]:
        raise UsageError(f"in the chain {listing(kinds)}, cpu would take every node from those after it. Put it last.")
    for first, second in combinations(kinds, 2):
        if not may_chain(first, second):
            raise UsageError(f"ONNX Runtime does not allow {first} and {second} in one chain. Leave one out.")
    for config in chain:
        _check_usable(config, host)

    names = _items(exclude)
    excluded = {_target(name, host) for name in names if not _is_azure(name)}
    if CPU in excluded:
        raise UsageError("the CPU cannot be excluded: ONNX Runtime ends every chain with it. Remove it from exclude.")
    return Request(chain, frozenset(excluded))


def _items(argument: Any) -> list[Any]:
    if isinstance(argument, str):
        return [name for name in argument.split(",") if name.strip()] or [argument]
    if isinstance(argument, Iterable) and not isinstance(argument, Mapping | bytes) and not _is_pair(argument):
        return list(argument)
    return [] if argument is None else [argument]


def _is_pair(choice: object) -> TypeGuard[tuple[str, Mapping[str, Any]]]:
    if not isinstance(choice, tuple) or len(choice) != 2:
        return False
    return isinstance(choice[0], str) and isinstance(choice[1], Mapping) and "kind" not in choice[1]


def _is_azure(name: object) -> bool:
    return isinstance(name, str) and slug(name) in ("azure", AZURE.lower())


def _choices(host: Host) -> str:
    usable = usable_targets(host)
    return listing(name for name, target in target_names().items() if any(map(target.covers, usable)))


def _target(name: object, host: Host) -> Target:
    if not isinstance(name, str):
        raise UsageError(
            f"expected a provider's name or a typed config such as autoep.providers.Cuda(), got {quoted(name)}."
        )
    if slug(name) in ("gpu", "all"):
        if host.os in ("macos", "ios"):
            return Target("coreml", slug(name))
        raise UsageError(
            f"{quoted(name)} means a Core ML variant, so it works on Apple hosts only. Name the provider: "
            f"{listing(target_names())}. This host can use: {_choices(host)}."
        )
    if _is_azure(name):
        raise UsageError(f"{AZURE} calls remote endpoints, and runs nothing here. This host can use: {_choices(host)}.")
    target = find_target(name)
    if target is None:
        raise UsageError(f"{unknown('provider', name, target_names())} This host can use: {_choices(host)}.")
    return target


def _config(choice: ProviderChoice, host: Host) -> Provider:
    if isinstance(choice, Provider):
        return choice
    if isinstance(choice, Mapping):
        return from_dict(choice)
    if _is_pair(choice):
        return from_ort(_target(choice[0], host), choice[1])
    target = _target(choice, host)
    return target.config()._filled(target.options)


def _check_usable(config: Provider, host: Host) -> None:
    targets = targets_of(config)
    obstacles = [obstacle(target, host) for target in targets]
    if None not in obstacles:
        asked = str(targets[0]).replace(".", "-") if len(targets) == 1 else config.kind
        raise InputError(
            f"the provider {asked} was asked for, but {printable(host.name or 'this machine')} cannot use it. "
            f"{printable(obstacles[0])} It can use: {_choices(host)}."
        )
