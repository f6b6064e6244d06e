"""A model, a host, a chain, a fit and a remark, each in a line."""

from autoep._support.text import counted, listing, magnitude, megabytes
from autoep.facts.fit import Fit
from autoep.facts.host import Device, Host
from autoep.facts.model import ModelHints
from autoep.facts.shapes import shape_text
from autoep.providers.targets import label_of
from autoep.report.layout import Line, row
from autoep.report.model import Remark
from autoep.selection.decision import Candidate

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
    parts = static, ", ".join(shapes[:_INPUTS_SHOWN]) + more, hints.evidence.get("image_size")
    return " · ".join(filter(None, parts))


def chain_text(candidate: Candidate) -> str:
    return " → ".join(map(label_of, candidate.targets))


def share_summary(fit: Fit) -> str:
    if not fit.taken:
        return "none of the work"
    share = f"{min(fit.work_share, 0.99):.0%}" if fit.cuts else "all"  # 100% would read as all
    return f"{share} of the work, in {counted(fit.partitions, 'partition')}"


def fit_summary(fit: Fit) -> str:
    if not (fit.taken and fit.cuts):
        return share_summary(fit)
    cuts = listing((f"{op} ({count})" for op, count in fit.cuts.items()), _CUTS_SHOWN)
    return f"{share_summary(fit)}; the CPU keeps {cuts}"


def remark_row(label: str, remark: Remark, column: int) -> list[Line]:
    asides = [f"[{remark.rule}]" if remark.rule else "", "(assumed, not measured)" if remark.basis == "assumed" else ""]
    return row(label, remark.text, " ".join(filter(None, asides)), column=column, style="plain")


def device_summary(device: Device) -> str:
    return device.name + (f" {device.memory_gb:.0f} GB" if device.memory_gb else "")


def host_rows(host: Host, column: int) -> list[Line]:
    texts = enumerate(host_summary(host))
    return [part for index, text in texts for part in row("" if index else "Host", text, column=column)]


def host_summary(host: Host) -> list[str]:
    """A line for the host's name if it has one, and one for what it is."""
    parts = [
        *map(device_summary, host.devices),
        f"{host.os} {host.arch}",
        counted(host.cores, "core") + _limit(host) if host.cores else "",
        f"{host.ort_package} {host.ort_version or ''}".strip() if host.ort_package else "no ONNX Runtime",
    ]
    description = " · ".join(filter(None, parts))
    return [f"{host.name} ({host.origin})", description] if host.name else [description]


def _limit(host: Host) -> str:
    cause = {"quota": "container limit", "affinity": "affinity mask", None: ""}[host.core_limit]
    return f" of {host.machine_cores or 'more'} ({cause})" if cause else ""
