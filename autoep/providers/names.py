"""Every provider's short name, ORT's name and config class. Looking one up imports no config."""

from typing import NamedTuple


class Names(NamedTuple):
    ort: str
    config: str  # in the module that has the provider's short name


# Equal scores keep this order.
KINDS = {
    "cpu": Names("CPUExecutionProvider", "Cpu"),
    "cuda": Names("CUDAExecutionProvider", "Cuda"),
    "tensorrt": Names("TensorrtExecutionProvider", "TensorRt"),
    "tensorrt-rtx": Names("NvTensorRTRTXExecutionProvider", "TensorRtRtx"),
    "coreml": Names("CoreMLExecutionProvider", "CoreMl"),
    "migraphx": Names("MIGraphXExecutionProvider", "MiGraphX"),
    "rocm": Names("ROCMExecutionProvider", "Rocm"),
    "openvino": Names("OpenVINOExecutionProvider", "OpenVino"),
    "qnn": Names("QNNExecutionProvider", "Qnn"),
    "vitisai": Names("VitisAIExecutionProvider", "VitisAi"),
    "directml": Names("DmlExecutionProvider", "DirectMl"),
    "webgpu": Names("WebGpuExecutionProvider", "WebGpu"),
    "nnapi": Names("NnapiExecutionProvider", "Nnapi"),
    "xnnpack": Names("XnnpackExecutionProvider", "Xnnpack"),
    "onednn": Names("DnnlExecutionProvider", "OneDnn"),
}
KIND_OF = {names.ort: kind for kind, names in KINDS.items()}

CPU_NAME = KINDS["cpu"].ort
AZURE = "AzureExecutionProvider"  # calls remote endpoints, so it has no config and is never chosen


def short_name(ort_name: str) -> str:
    return KIND_OF.get(ort_name) or ("azure" if ort_name == AZURE else ort_name)
