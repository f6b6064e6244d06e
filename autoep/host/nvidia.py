"""NVIDIA GPUs, and whether the libraries that ORT's providers need will load."""

import os
import sys
from functools import cache

from autoep.facts.host import Device, ProviderStatus

CUDA, TENSORRT = PROVIDERS = ("CUDAExecutionProvider", "TensorrtExecutionProvider")

_WINDOWS = sys.platform == "win32"
_NAME_BYTES = 96


def may_have_driver() -> bool:
    """Cheaper than loading a library to find out. WSL has /dev/dxg in place of the driver's own device."""
    return _WINDOWS or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))


def gpus() -> tuple[Device, ...] | None:
    """The GPUs that CUDA would see, in its order; None without a driver."""
    installed, mask = _installed_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if installed is None or mask is None:
        return installed
    visible = []
    for entry in map(str.strip, mask.split(",")):  # CUDA stops at the first entry that it cannot use
        if entry.isdecimal() and int(entry) < len(installed):
            visible.append(installed[int(entry)])
        elif entry.startswith(("GPU-", "MIG-")) and installed:
            visible.append(Device("gpu", "nvidia", "NVIDIA GPU"))
        else:
            break
    return tuple(visible)


@cache
def _installed_gpus() -> tuple[Device, ...] | None:
    """Asks the management library, since starting CUDA itself would break a later fork."""
    import ctypes

    try:
        nvml = ctypes.CDLL("nvml.dll" if _WINDOWS else "libnvidia-ml.so.1")
        if nvml.nvmlInit_v2():
            return None
    except (OSError, AttributeError):
        return None
    count = ctypes.c_uint()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    found = []
    for index in range(count.value):  # a call that fails leaves its zeros, which read as unknown
        handle, name = ctypes.c_void_p(), ctypes.create_string_buffer(_NAME_BYTES)
        memory, major, minor = (ctypes.c_ulonglong * 3)(), ctypes.c_int(), ctypes.c_int()
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
            continue
        nvml.nvmlDeviceGetName(handle, name, _NAME_BYTES)
        nvml.nvmlDeviceGetMemoryInfo(handle, memory)
        nvml.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor))
        label = name.value.decode(errors="replace") or "NVIDIA GPU"
        capability = f"{major.value}.{minor.value}" if major.value else None
        found.append(Device("gpu", "nvidia", label, round(memory[0] / 1e9, 1) or None, capability))
    nvml.nvmlShutdown()
    return tuple(found)


def obstacle(visible: tuple[Device, ...] | None) -> tuple[str, str] | None:
    if visible is None and not _loads("nvcuda.dll" if _WINDOWS else "libcuda.so.1"):
        return "No NVIDIA driver was found.", "Install it; in Docker, pass --gpus all."
    if visible == ():
        return "No NVIDIA GPU is visible.", "Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    return None


def status(provider: str, cuda_version: str | None, visible: tuple[Device, ...] | None) -> ProviderStatus:
    """onnxruntime-gpu lists both providers on any machine, and then silently runs on the CPU."""
    if found := obstacle(visible):
        return ProviderStatus(provider, *found)
    major = (cuda_version or "12").split(".")[0]
    preload = (
        f"Install CUDA {major} and cuDNN 9. If pip installed them (onnxruntime-gpu[cuda,cudnn]), "
        "call onnxruntime.preload_dlls() first."
    )
    needed = dict.fromkeys([_library("cudart", major), _library("cublas", major), _library("cudnn", "9")], preload)
    if provider == TENSORRT:
        needed["nvinfer_10.dll" if _WINDOWS else "libnvinfer.so.10"] = "Install TensorRT 10 on the library path."
    for library, fix in needed.items():
        if not _loads(library):
            return ProviderStatus(provider, f"{library} does not load.", fix)
    return ProviderStatus(provider)


def _library(name: str, major: str) -> str:
    return f"{name}64_{major}.dll" if _WINDOWS else f"lib{name}.so.{major}"


def _loads(library: str) -> bool:
    """Not remembered: the caller may yet preload the library, or import a PyTorch that does."""
    import ctypes

    try:
        ctypes.CDLL(library, winmode=0)  # search PATH on Windows, as ORT does
    except OSError:
        return False
    return True
