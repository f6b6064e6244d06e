"""Whether each provider that was built into ONNX Runtime can work here. ORT lists them all regardless."""

import os

from autoep.facts.host import Device, ProviderStatus
from autoep.host.failures import attempt
from autoep.host.runtime import Runtime, openvino_hardware

CUDA, TENSORRT, TENSORRT_RTX = NVIDIA = (
    "CUDAExecutionProvider",
    "TensorrtExecutionProvider",
    "NvTensorRTRTXExecutionProvider",
)
DIRECTML = "DmlExecutionProvider"

_Obstacle = tuple[str, str] | None  # a cause and its fix

_ROCM_LIBRARIES = {  # each with the versions that will do
    "MIGraphXExecutionProvider": {"amdhip64": (7, 6), "migraphx_c": (3,)},
    "ROCMExecutionProvider": {"amdhip64": (7, 6), "rocblas": (5, 4), "MIOpen": (1,)},
}


def status(name: str, runtime: Runtime, devices: tuple[Device, ...] | None) -> ProviderStatus:
    """What cannot be found out counts in the provider's favour, as do unknown `devices`."""
    if name == "OpenVINOExecutionProvider":
        reaches = openvino_hardware()
        if reaches == ():
            return ProviderStatus(name, "OpenVINO finds no device.", "Reinstall onnxruntime-openvino.")
        return ProviderStatus(name, reaches=reaches)
    problem, fix = attempt(_obstacle, name, runtime, devices) or (None, None)
    return ProviderStatus(name, problem, fix)


def _obstacle(name: str, runtime: Runtime, devices: tuple[Device, ...] | None) -> _Obstacle:
    def lacks(kind: str | None, vendor: str | None) -> bool:
        return devices is not None and not any(kind in (None, d.kind) and vendor in (None, d.vendor) for d in devices)

    if name in NVIDIA:
        from autoep.host import cuda, nvidia

        without_gpu = nvidia.obstacle(attempt(nvidia.visible_gpus))
        return without_gpu or (None if name == TENSORRT_RTX else cuda.obstacle(runtime, tensorrt=name == TENSORRT))
    if name in _ROCM_LIBRARIES:
        return rocm_obstacle(name, lacks("gpu", "amd"))
    if name == DIRECTML and lacks("gpu", None):
        return "No graphics adapter was found, other than the software one.", "Install the GPU's DirectX 12 driver."
    if name == "VitisAIExecutionProvider" and lacks("npu", "amd"):
        return "No AMD NPU was found.", "It needs a Ryzen AI processor, with the NPU enabled and its driver installed."
    if name == "QNNExecutionProvider" and lacks(None, "qualcomm"):
        return "No Qualcomm NPU or GPU was found.", "It needs a Snapdragon with its NPU driver."
    return None


def rocm_obstacle(name: str, lacks_gpu: bool, root: str = "") -> _Obstacle:
    from autoep.host.libraries import loads

    if os.name == "nt":  # the names below are Linux's
        return ("No AMD GPU was found.", "Install its driver.") if lacks_gpu else None
    kfd = f"{root}/dev/kfd"
    if os.path.exists(kfd):
        if not os.access(kfd, os.R_OK | os.W_OK):
            return "This user may not open /dev/kfd.", "Run `sudo usermod -aG render,video $USER`, and log in again."
    elif not os.path.exists(f"{root}/dev/dxg"):  # WSL reaches the GPU through that, and hides it from /sys
        if lacks_gpu:
            return "No AMD GPU was found.", "It needs a GPU that ROCm supports."
        return "/dev/kfd is missing.", "Install the amdgpu driver; in Docker, pass --device /dev/kfd --device /dev/dri."
    for library, majors in _ROCM_LIBRARIES[name].items():
        files = [f"lib{library}.so.{major}" for major in majors]
        if not any(loads(file) or loads(f"{root}/opt/rocm/lib/{file}") for file in files):
            return f"{files[0]} does not load.", "Install ROCm from AMD's repository: `sudo apt install rocm migraphx`."
    return None
