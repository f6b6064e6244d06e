"""The facts that a rule's conditions can read."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import attrs

from autoep.facts.fit import Fit
from autoep.facts.host import ARCH_SPELLINGS, Arch, CpuFeature, Device, DeviceKind, Host, System
from autoep.facts.shapes import Sizes, is_static, resolve_sizes
from autoep.facts.subject import Subject
from autoep.facts.tasks import Modality, task_name
from autoep.facts.traits import Architecture, AxisRole, Precision
from autoep.facts.workload import Accepts, Goal, PrecisionLevel, Workload
from autoep.providers.names import KINDS
from autoep.providers.profiles import fits_a_profile
from autoep.providers.registry import config_class, target_named
from autoep.structuring import structure
from autoep.text import unknown


class Situation(NamedTuple):
    """Everything that a decision depends on, but for the rules."""

    model: Subject
    host: Host
    workload: Workload
    sizes: Sizes
    requested: frozenset[str] = frozenset()  # the providers that the caller named
    # These belong to one target, and are filled in for the rules that read them.
    options: frozenset[str] = frozenset()
    device: Device | None = None
    device_count: int | None = None
    fit: Callable[[], Fit | None] = lambda: None


def situation(model: Subject, host: Host, workload: Workload) -> Situation:
    shapes, static, file_format = map(model.hint, ("input_shapes", "static_shapes", "file_format"))
    sizes = resolve_sizes(workload.shapes, shapes, static, file_format)
    if workload.accepts == "names":  # profiles are options
        sizes = resolve_sizes({}, shapes, static, file_format)
    elif workload.accepts == "options":  # pins are session options
        sizes = sizes._replace(pins={}, static=static)
    return Situation(model, host, workload, sizes)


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


def _device(name: str) -> Callable[[Situation], Any]:
    return lambda now: getattr(now.device, name, None)


def _device_kind(now: Situation) -> str | None:
    if now.device is None or now.device.kind != "gpu":
        return now.device.kind if now.device else None
    return {True: "integrated", False: "discrete", None: None}[now.device.integrated]


def _memory_share(now: Situation) -> float | None:
    """An integrated device draws on the machine's memory, whatever is set aside for it."""
    device, size_mb = now.device, now.model.hint("size_mb")
    memory_gb = device and (now.host.memory_gb if device.integrated else device.memory_gb)
    return size_mb / 1000 / memory_gb if memory_gb and size_mb is not None else None


def _fit(name: str) -> Callable[[Situation], Any]:
    return lambda now: getattr(now.fit(), name, None)


def _quantization(name: str) -> Callable[[Situation], Any]:
    return lambda now: getattr(now.model.hint("quantization"), name, None)


def _fixed_outputs(now: Situation) -> bool | None:
    outputs = now.model.hint("outputs")
    return is_static({output.name: output.shape for output in outputs}) if outputs else None


def _empty_inputs(now: Situation) -> bool | None:
    shapes = now.model.hint("input_shapes")
    return None if shapes is None else any(0 in (shape or ()) for shape in shapes.values())


def _option_name(name: object) -> object:
    """Stops at the first config that has it, since each costs an import."""
    known: list[str] = []
    for kind in KINDS:
        known += attrs.fields_dict(config_class(kind))
        if name in known:
            return name
    raise ValueError(unknown("option", name, dict.fromkeys(known)))


def _lower_case(name: object) -> object:
    return structure(name, str).lower()


# Cheapest first, since conditions are tested in this order and most hints cost a pass over the graph.
FACTS: dict[str, Fact] = {
    "host.os": Fact("name", lambda now: now.host.os, _one_of(System)),
    "host.os_version": Fact("version", lambda now: now.host.os_version),
    "host.arch": Fact("name", lambda now: now.host.arch, _arch),
    "host.cpu_vendor": Fact("name", lambda now: now.host.cpu_vendor, _lower_case),
    "host.cpu_name": Fact("name", lambda now: now.host.cpu_name),
    "host.cpu_features": Fact("names", lambda now: now.host.cpu_features, _one_of(CpuFeature)),
    "host.core_limit": Fact("name", lambda now: now.host.core_limit, _one_of(Literal["quota", "affinity"])),
    "host.memory_gb": Fact("number", lambda now: now.host.memory_gb),
    "host.ort_threads": Fact("number", lambda now: now.host.ort_threads),
    "host.cores": Fact("number", lambda now: now.host.cores),
    "host.ort_package": Fact("name", lambda now: now.host.ort_package),
    "host.ort_version": Fact("version", lambda now: now.host.ort_version),
    "host.devices": Fact("names", lambda now: {device.kind for device in now.host.devices}, _one_of(DeviceKind)),
    "host.device_names": Fact("names", lambda now: {device.name for device in now.host.devices}),
    "config.options": Fact("names", lambda now: now.options, _option_name),
    "device.count": Fact("number", lambda now: now.device_count),
    "device.kind": Fact("name", _device_kind, _one_of(Literal["discrete", "integrated", "npu", "emulator"])),
    "device.vendor": Fact("name", _device("vendor"), _lower_case),
    "device.name": Fact("name", _device("name")),
    "device.family": Fact("name", _device("family"), _lower_case),
    "device.memory_gb": Fact("number", _device("memory_gb")),
    "device.compute_capability": Fact("version", _device("compute_capability")),
    "device.memory_share": Fact("number", _memory_share),
    "workload.goal": Fact("name", lambda now: now.workload.goal, _one_of(Goal)),
    "workload.precision": Fact("name", lambda now: now.workload.precision, _one_of(PrecisionLevel)),
    "workload.accepts": Fact("name", lambda now: now.workload.accepts, _one_of(Accepts)),
    "workload.provider": Fact("names", lambda now: now.requested, lambda name: target_named(name).kind),
    "workload.workers": Fact("number", lambda now: now.workload.workers),
    "workload.cache": Fact("flag", lambda now: now.workload.cache_dir is not None),
    "workload.bounded_shapes": Fact("flag", lambda now: now.sizes.bounded),
    "workload.fixed_shapes": Fact("flag", lambda now: now.sizes.fixed),
    "workload.pinned_axes": Fact("flag", lambda now: bool(now.sizes.pins)),
    "model.static_shapes": Fact("flag", lambda now: now.sizes.static),
    "model.plain_input_names": Fact("flag", lambda now: all(map(fits_a_profile, now.sizes.free_inputs))),
    "model.empty_inputs": Fact("flag", _empty_inputs),
    "model.size_mb": Fact("number", _hint("size_mb")),
    "model.file_format": Fact("name", _hint("file_format"), _one_of(Literal["onnx", "ort"])),
    "model.opset": Fact("number", lambda now: (now.model.hint("opsets") or {}).get("ai.onnx")),
    "model.node_count": Fact("number", _hint("node_count")),
    "model.operators": Fact("names", _hint("operators")),
    "model.fused_operators": Fact("names", _hint("fused_operators")),
    "model.custom_operators": Fact("names", _hint("custom_operators")),
    "model.control_flow": Fact("names", _hint("control_flow")),
    "model.precompiled_for": Fact("names", _hint("precompiled_for")),
    "model.fixed_outputs": Fact("flag", _fixed_outputs),
    "model.parameters": Fact("number", _hint("parameters")),
    "model.fingerprint": Fact("name", _hint("fingerprint")),
    "model.precision": Fact("name", _hint("precision"), _one_of(Precision)),
    "model.weight_types": Fact("names", _quantization("weight_types"), _lower_case),
    "model.activation_types": Fact("names", _quantization("activation_types"), _lower_case),
    "model.symmetric_activations": Fact("flag", _quantization("symmetric_activations")),
    "model.architecture": Fact("name", _hint("architecture"), _one_of(Architecture)),
    "model.free_axis_roles": Fact("names", _free_axis_roles, _one_of(AxisRole)),
    "model.autoregressive": Fact("flag", _hint("autoregressive")),
    "model.modality": Fact("name", _hint("modality"), _one_of(Modality)),
    "model.task": Fact("name", _hint("task"), lambda name: task_name(structure(name, str))),
    "model.macs": Fact("number", _hint("macs")),
    "fit.work_share": Fact("number", _fit("work_share")),
    "fit.partitions": Fact("number", _fit("partitions")),
    "fit.cuts": Fact("names", _fit("cuts")),
}
