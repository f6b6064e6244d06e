"""The facts that a rule's conditions can read."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from autoep.facts.host import ARCH_SPELLINGS, Arch, DeviceKind, Host, System
from autoep.facts.model import Architecture, AxisRole, Precision
from autoep.facts.shapes import Sizes, resolve_sizes
from autoep.facts.subject import Subject
from autoep.facts.tasks import Modality, task_name
from autoep.facts.workload import Goal, PrecisionLevel, Workload
from autoep.providers.tensorrt import fits_a_profile
from autoep.structuring import structure


class Situation(NamedTuple):
    """Everything that a decision depends on, but for the rules."""

    model: Subject
    host: Host
    workload: Workload
    sizes: Sizes


def situation(model: Subject, host: Host, workload: Workload) -> Situation:
    declared = (model.hint(name) for name in ("input_shapes", "static_shapes", "file_format"))
    return Situation(model, host, workload, resolve_sizes(workload.shapes, *declared))


class Fact(NamedTuple):
    kind: Literal["flag", "number", "version", "name", "names"]
    read: Callable[[Situation], Any]  # gives None when the fact is unknown
    spell: Callable[[object], object] | None = None  # checks a name from a rule file, and gives its usual spelling


def _hint(name: str) -> Callable[[Situation], Any]:
    return lambda now: now.model.hint(name)


def _one_of(kind: object) -> Callable[[object], object]:
    return lambda name: structure(name, kind)


def _arch(name: object) -> object:
    return structure(ARCH_SPELLINGS.get(str(name).lower(), name), Arch)


def _free_axis_roles(now: Situation) -> set[str] | None:
    axes = now.model.hint("free_axes")
    return None if axes is None else {axis.role for axis in axes if axis.role and axis.name not in now.sizes.pins}


# Cheapest first, since conditions are tested in this order and most hints cost a pass over the graph.
FACTS: dict[str, Fact] = {
    "host.os": Fact("name", lambda now: now.host.os, _one_of(System)),
    "host.os_version": Fact("version", lambda now: now.host.os_version),
    "host.arch": Fact("name", lambda now: now.host.arch, _arch),
    "host.cores": Fact("number", lambda now: now.host.cores),
    "host.ort_package": Fact("name", lambda now: now.host.ort_package),
    "host.ort_version": Fact("version", lambda now: now.host.ort_version),
    "host.devices": Fact("names", lambda now: {device.kind for device in now.host.devices}, _one_of(DeviceKind)),
    "workload.goal": Fact("name", lambda now: now.workload.goal, _one_of(Goal)),
    "workload.precision": Fact("name", lambda now: now.workload.precision, _one_of(PrecisionLevel)),
    "workload.workers": Fact("number", lambda now: now.workload.workers),
    "workload.cache": Fact("flag", lambda now: now.workload.cache_dir is not None),
    "workload.bounded_shapes": Fact("flag", lambda now: now.sizes.bounded),
    "workload.pinned_axes": Fact("flag", lambda now: bool(now.sizes.pins)),
    "model.static_shapes": Fact("flag", lambda now: now.sizes.static),
    "model.plain_input_names": Fact("flag", lambda now: all(map(fits_a_profile, now.sizes.free_inputs))),
    "model.size_mb": Fact("number", _hint("size_mb")),
    "model.file_format": Fact("name", _hint("file_format"), _one_of(Literal["onnx", "ort"])),
    "model.opset": Fact("number", lambda now: (now.model.hint("opsets") or {}).get("ai.onnx")),
    "model.node_count": Fact("number", _hint("node_count")),
    "model.operators": Fact("names", _hint("operators")),
    "model.fused_operators": Fact("names", _hint("fused_operators")),
    "model.custom_operators": Fact("names", _hint("custom_operators")),
    "model.control_flow": Fact("names", _hint("control_flow")),
    "model.precompiled_for": Fact("names", _hint("precompiled_for")),
    "model.parameters": Fact("number", _hint("parameters")),
    "model.fingerprint": Fact("name", _hint("fingerprint")),
    "model.precision": Fact("name", _hint("precision"), _one_of(Precision)),
    "model.architecture": Fact("name", _hint("architecture"), _one_of(Architecture)),
    "model.free_axis_roles": Fact("names", _free_axis_roles, _one_of(AxisRole)),
    "model.autoregressive": Fact("flag", _hint("autoregressive")),
    "model.modality": Fact("name", _hint("modality"), _one_of(Modality)),
    "model.task": Fact("name", _hint("task"), lambda name: task_name(structure(name, str))),
    "model.macs": Fact("number", _hint("macs")),
}
