"""Which GPUs and drivers each `onnxruntime-gpu` wheel on PyPI works with.

With no code for the GPU a session opens, and its first run fails. `python -m tools.gpu_code` reads the table's rows
off the wheels.
"""

from typing import NamedTuple

from autoep.facts.host import Device, Host, ProviderStatus
from autoep.facts.versions import is_older, version_key
from autoep.providers.spec import Obstacle

_PACKAGE = "onnxruntime-gpu"
_FIRST_DRIVER = {"12": 525, "13": 580}  # for each major version of CUDA
_OLDEST_GPU_OF_CUDNN = "7.5"  # from 9.11: https://github.com/immich-app/immich/pull/23110


class Wheels(NamedTuple):
    """A run of releases, from `first` up to the next row's."""

    first: str
    cuda: str
    code: str  # "8.0" runs on any 8.x; "9.0a" on 9.0 alone; "9.0+" is PTX, which the driver compiles for any later GPU


_UNKNOWN_FROM = "1.33"
_WHEELS = {
    "linux": (
        Wheels("1.21", "12", "6.0 7.0 7.5 8.0 8.6 9.0a 9.0+"),
        Wheels("1.27", "13", "7.5 8.0 8.6 8.9 9.0a 10.0a 12.0+"),
        Wheels("1.29", "13", "7.5 8.0 8.6 8.9 9.0a 12.0a"),
    ),
    "windows": (
        Wheels("1.21", "12", "5.2 6.1 7.5 8.6 8.9 9.0+"),
        Wheels("1.27", "13", "7.5 8.0 8.6 8.9 9.0a 10.0a 12.0+"),
        Wheels("1.29", "13", "7.5 8.0 8.6 8.9 12.0a"),
        Wheels("1.30", "13", "7.5 8.0 8.6 8.9 9.0a 12.0a"),
        Wheels("1.32", "13", "7.5 8.0 8.6 8.9 12.0a"),
    ),
}


def gpu_obstacle(gpu: Device, host: Host, status: ProviderStatus) -> Obstacle | None:
    """Why the host's build cannot run on this GPU or its driver, and the wheel that can."""
    wheels, build = _installed(host, status), f"{host.ort_package} {host.ort_version}"
    if wheels and not _has_code(wheels, gpu):
        problem = f"{build} has no code for the {gpu.name} (compute capability {gpu.compute_capability})."
        return Obstacle(problem, _other_wheel(gpu, host) or _other_driver_and_wheel(gpu, host))
    cuda = status.built_for or (wheels.cuda if wheels else None)
    if cuda and is_older(gpu.cuda_version, cuda):
        problem = f"{build} needs a driver for CUDA {cuda}, and this one stops at CUDA {gpu.cuda_version}."
        other = _other_wheel(gpu, host) if wheels else None
        return Obstacle(problem, f"{other} Or {_update(cuda)}." if other else f"{_update(cuda).capitalize()}.")
    return None


def _installed(host: Host, status: ProviderStatus) -> Wheels | None:
    """The table's row for the host's ORT; None for a build that it does not describe."""
    is_from_pypi = host.ort_package == _PACKAGE and host.arch == "x86_64" and not host.ort_own_build
    if not is_from_pypi or not is_older(host.ort_version, _UNKNOWN_FROM):
        return None
    rows = [wheels for wheels in _WHEELS.get(host.os, ()) if not is_older(host.ort_version, wheels.first)]
    return rows[-1] if rows and status.built_for in (None, rows[-1].cuda) else None


def _has_code(wheels: Wheels, gpu: Device) -> bool:
    return gpu.compute_capability is None or any(_runs(code, gpu.compute_capability) for code in wheels.code.split())


def _runs(code: str, capability: str) -> bool:
    made_for, found = version_key(code), version_key(capability)
    if code.endswith("a"):
        return found == made_for
    return found >= made_for and (code.endswith("+") or found[:1] == made_for[:1])


def _other_wheel(gpu: Device, host: Host) -> str | None:
    """How to get the newest wheel that works on this GPU with this driver."""
    rows = [row for row in _WHEELS[host.os] if _has_code(row, gpu) and not is_older(gpu.cuda_version, row.cuda)]
    return f"Run {_command(rows[-1], gpu, host)}." if rows else None


def _other_driver_and_wheel(gpu: Device, host: Host) -> str:
    rows = [row for row in _WHEELS[host.os] if _has_code(row, gpu)]
    if rows:
        return f"{_update(rows[-1].cuda).capitalize()}, and run {_command(rows[-1], gpu, host)}."
    instead = ", or use onnxruntime-directml" if host.os == "windows" else ""
    return f"No wheel from 1.21 on has any. Build ONNX Runtime for this GPU{instead}."


def _command(wheels: Wheels, gpu: Device, host: Host) -> str:
    rows = _WHEELS[host.os]
    later = rows[rows.index(wheels) + 1 :]
    floor = f">={wheels.first}" if is_older(host.ort_version, wheels.first) else ""
    ceiling = f"<{later[0].first}" if later else ""
    cudnn = ' "nvidia-cudnn-cu12<9.11"' if is_older(gpu.compute_capability, _OLDEST_GPU_OF_CUDNN) else ""
    return f'`pip install "{_PACKAGE}[cuda,cudnn]{",".join(filter(None, (floor, ceiling)))}"{cudnn}`'


def _update(cuda: str) -> str:
    return f"update the driver to {_FIRST_DRIVER[cuda]} or later" if cuda in _FIRST_DRIVER else "update the driver"
