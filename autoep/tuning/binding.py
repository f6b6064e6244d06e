"""Where a measured result holds, and the id that its rules get."""

import hashlib
from typing import Any

from autoep.facts.host import Device, Host
from autoep.rulebook.rule import TUNED
from autoep.rulebook.situation import Situation

Table = dict[str, Any]

_SIZE_BAND = 4  # a result holds for calls up to this many times smaller or larger


def binding(situation: Situation) -> Table:
    """The `when` of a result: this graph at about this size, this machine and ORT, and this workload."""
    host, request, model = situation.host, situation.request, situation.model
    main_device = min(host.devices, key=lambda device: bool(device.integrated), default=None)
    machine = {
        "ort_package": host.ort_package,
        "ort_version": host.ort_version,
        "arch": host.arch,
        "cpu_name": host.cpu_name,
        "cores": host.cores,
        "device_names": main_device.name if main_device else None,
    }
    graph: Table = {"fingerprint": model.fingerprint}
    if not model.static_shapes and (macs := model.nominal_macs):
        graph["macs"] = {"at_least": macs // _SIZE_BAND, "at_most": macs * _SIZE_BAND}
    own_cores = {"cores": request.cores} if request.cores else {}
    return {
        "model": graph,
        "host": {name: value for name, value in machine.items() if value is not None},
        "workload": {
            "goal": request.goal,
            "precision": request.precision,
            "workers": request.workers,
            **own_cores,
            "bounded_shapes": bool(situation.sizes.bounded),
            "pinned_axes": bool(situation.sizes.pins),
        },
    }


def on_device(when: Table, device: Device | None, host: Host) -> Table:
    """The binding, naming the device that was measured and its driver. A result's id leaves those out."""
    if device is None:
        return when
    measured = {"device_names": device.name}
    if device.driver_version:
        measured["driver_versions"] = device.driver_version
    elif device.vendor == "apple" and host.os_version:  # its drivers come with the system
        measured["os_version"] = host.os_version
    return when | {"host": when["host"] | measured}


def result_id(when: Table, forced: str | None) -> str:
    """The same in every release, so that a new result replaces an old one. It spells out literals, never a class."""
    digest = hashlib.sha256(ascii((when, forced)).encode()).hexdigest()[:8]
    return f"{TUNED}{when['model']['fingerprint'][:12]}-{digest}"


def is_part_of(result: str, rule_id: object) -> bool:
    return rule_id in (result, f"{result}.others")
