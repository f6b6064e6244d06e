"""A model and a host, each in a line."""

from autoep.facts.host import Device, Host
from autoep.facts.model import ModelHints
from autoep.facts.shapes import shape_text
from autoep.plan.layout import Line, row
from autoep.text import magnitude, megabytes

_INPUTS_SHOWN = 1


def model_summary(hints: ModelHints) -> str:
    what = hints.task or (f"{hints.modality} model, task unknown" if hints.modality else "task unknown")
    size = megabytes(hints.size_mb) if hints.size_mb is not None else None
    parts = [
        what + (", autoregressive" if hints.autoregressive else ""),
        " ".join(filter(None, (size, hints.precision, hints.architecture))),
        f"about {magnitude(hints.macs)} multiply-adds a call" if hints.macs else "",
    ]
    return " · ".join(filter(None, parts))


def inputs_summary(hints: ModelHints) -> str:
    shapes = [name + shape_text(shape) for name, shape in (hints.input_shapes or {}).items()]
    more = f" and {len(shapes) - _INPUTS_SHOWN} more" if len(shapes) > _INPUTS_SHOWN else ""
    static = {True: "static shapes", False: "dynamic shapes", None: ""}[hints.static_shapes]
    return " · ".join(filter(None, (static, ", ".join(shapes[:_INPUTS_SHOWN]) + more)))


def device_summary(device: Device) -> str:
    return device.name + (f" {device.memory_gb:.0f} GB" if device.memory_gb else "")


def host_rows(host: Host, column: int) -> list[Line]:
    named = row("Host", f"{host.name} ({host.origin})", column=column) if host.name else []
    return named + row("" if named else "Host", _host_summary(host), column=column)


def _host_summary(host: Host) -> str:
    parts = [
        *map(device_summary, host.devices),
        f"{host.os} {host.arch}",
        f"{host.cores} core{'s' * (host.cores != 1)}" if host.cores else "",
        f"{host.ort_package} {host.ort_version or ''}".strip() if host.ort_package else "no ONNX Runtime",
    ]
    return " · ".join(filter(None, parts))
