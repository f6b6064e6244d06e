"""A model and a host, each in a line."""

from autoep.facts.fit import Fit
from autoep.facts.host import Device, Host
from autoep.facts.model import ModelHints
from autoep.facts.shapes import shape_text
from autoep.plan.layout import Line, row
from autoep.text import listing, magnitude, megabytes

_INPUTS_SHOWN = 1
_CUTS_SHOWN = 4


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


def fit_summary(fit: Fit) -> str:
    if not fit.taken:
        return "none of the work"
    parts = f"{fit.partitions} partition{'s' * (fit.partitions != 1)}"
    if not fit.cuts:
        return f"all of the work, in {parts}"
    share = min(fit.work_share, 0.99)  # 100% would read as all
    cuts = listing((f"{op} ({count})" for op, count in fit.cuts.items()), _CUTS_SHOWN)
    return f"{share:.0%} of the work, in {parts}; the CPU keeps {cuts}"


def device_summary(device: Device) -> str:
    return device.name + (f" {device.memory_gb:.0f} GB" if device.memory_gb else "")


def host_rows(host: Host, column: int) -> list[Line]:
    named = row("Host", f"{host.name} ({host.origin})", column=column) if host.name else []
    return named + row("" if named else "Host", _host_summary(host), column=column)


def _host_summary(host: Host) -> str:
    parts = [
        *map(device_summary, host.devices),
        f"{host.os} {host.arch}",
        f"{host.cores} core{'s' * (host.cores != 1)}" + _limit(host) if host.cores else "",
        f"{host.ort_package} {host.ort_version or ''}".strip() if host.ort_package else "no ONNX Runtime",
    ]
    return " · ".join(filter(None, parts))


def _limit(host: Host) -> str:
    cause = {"quota": "container limit", "affinity": "affinity mask", None: ""}[host.core_limit]
    return f" of {host.machine_cores or 'more'} ({cause})" if cause else ""
