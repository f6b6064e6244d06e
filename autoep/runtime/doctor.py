"""Running a real model on each provider, to learn which of them work."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from autoep import api
from autoep._support.text import listing, with_fix
from autoep.errors import AutoEPError, SessionError
from autoep.facts.host import Host
from autoep.graph.source import open_model
from autoep.host.runtime import installed_package
from autoep.providers.specs import how_to_install
from autoep.providers.targets import CPU, Target
from autoep.request import Request
from autoep.rulebook.loader import load_rules
from autoep.rulebook.operator_lists import operator_lists_for
from autoep.runtime.child import Child, TimedOut
from autoep.runtime.opening import Job
from autoep.samples import compare, make_calls, tolerance_for
from autoep.selection.availability import (
    installed_kinds,
    is_emulated,
    missing_providers,
    obstacle,
    package_to_install,
    status_of,
)
from autoep.selection.decide import decide
from autoep.selection.decision import Candidate
from autoep.selection.problem import Problem

_LONGER = "Give it longer with --timeout."


class Finding(NamedTuple):
    target: Target
    works: bool
    said: str  # the cause and the fix, unless it works
    emulated: bool = False


def examine(model: bytes, required: Sequence[Target], limit: float) -> tuple[Host | None, list[Finding]]:
    """The host, and a finding for each target. Even the probe runs in a child: a broken ORT can end a process."""
    try:
        with Child() as child:
            host: Host = child.call("probe", limit=limit)
    except TimedOut as error:
        return None, [Finding(CPU, False, f"Importing ONNX Runtime hangs or is slow. {error} {_LONGER}")]
    except SessionError as error:
        return None, [
            Finding(
                CPU,
                False,
                f"ONNX Runtime cannot be imported. {error} {_reinstall(installed_package())}",
            )
        ]
    if not host.providers:
        absent = f"ONNX Runtime is not installed. Run `pip install {package_to_install(host)}`."
        return host, [Finding(CPU, False, with_fix(host.ort_problem, host.ort_fix) if host.ort_problem else absent)]
    found = list(_findings(model, host, limit))
    absent_targets = [*missing_providers(host).values(), *required]
    for target in dict.fromkeys(absent_targets):
        if not any(target.covers(known.target) or known.target.covers(target) for known in found):
            found.append(Finding(target, False, obstacle(target, host) or "It was not tried."))
    return host, found


def _findings(model: bytes, host: Host, limit: float) -> Iterator[Finding]:
    feeds, reference = make_calls(model).feeds, None
    for provider in map(Target, installed_kinds(host)):
        usable = [leaf for leaf in provider.leaves() if leaf.hardware and not obstacle(leaf, host)]
        if not usable:
            yield Finding(provider, False, obstacle(provider.leaves()[0], host) or "")
        for target in usable:
            try:
                candidate = _candidate(model, target, host)
                with Child() as child:
                    outputs: list[Any] = child.call("start", Job(model, host), candidate, feeds, limit=limit).outputs[0]
            except AutoEPError as error:
                yield Finding(target, False, f"{error} {_fix(target, host, error)}")
                continue
            reference = outputs if target == CPU else reference
            tolerance = tolerance_for("native", bool(candidate.lowerings), "fp32")
            if reference and (wrong := compare(reference, outputs, tolerance).wrong):
                yield Finding(target, False, f"It runs, but its result is not the CPU's: {wrong} Update its driver.")
            else:
                yield Finding(target, True, "works", is_emulated(target, host))


def _candidate(model: bytes, target: Target, host: Host) -> Candidate:
    """The chain for one target. The environment's variables are about the user's models, and have no say here."""
    request, lists = Request(provider=(str(target),)), operator_lists_for(installed_kinds(host))
    return decide(Problem(api.analyse(open_model(model)), host, request, load_rules(), lists)).chosen


def _fix(target: Target, host: Host, error: AutoEPError) -> str:
    if isinstance(error, TimedOut):
        return _LONGER
    if target == CPU:
        return _reinstall(host.ort_package)
    status = status_of(target.kind, host)
    if status and status.lacks:
        products = target.spec.libraries.products if target.spec.libraries else ()
        advice = " ".join(product.by_pip for product in products if product.name in status.lacks)
        return f"Without {listing(status.lacks)}, only the models that do not need it will run. {advice}"
    plugin = status.plugin if status else None
    upgrade = how_to_install(plugin or host.ort_package or "onnxruntime", upgrade=True)
    return f"Update the device's driver. If that does not help, run {upgrade}."


def _reinstall(package: str | None) -> str:
    return f"Uninstall every onnxruntime package, then run {how_to_install(package or 'onnxruntime')}."
