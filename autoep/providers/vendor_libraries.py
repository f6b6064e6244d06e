"""The vendors' libraries behind each built-in provider: how to know them by name, and how to get them."""

from autoep.providers.spec import Libraries, Product

_EXTRAS = 'Run `pip install "onnxruntime-gpu[cuda,cudnn]"`.'
_PRELOAD = "call onnxruntime.preload_dlls() (broken in 1.27.0: import PyTorch there)"

_CUDA = Product(
    name="CUDA",
    stems=("cudart", "cublas", "cufft", "curand", "nvrtc"),
    versioned=("cudart", "cublas"),
    by_pip=_EXTRAS,
    preload=_PRELOAD,
    older_wheels={12: 'Or keep CUDA 12, and run `pip install "onnxruntime-gpu<1.27"`.'},
    companions=(
        *("libcufft.so.12", "libnvrtc.so.13"),
        *("cufft64_12.dll", "cudart64_13.dll", "nvrtc64_120_0.dll", "nvrtc64_130_0.dll"),
    ),
)
_CUDNN = Product(
    name="cuDNN",
    stems=("cudnn",),
    versioned=("cudnn",),
    by_pip=_EXTRAS,
    preload=_PRELOAD,
    on_demand=("libcudnn.so.9", "cudnn64_9.dll"),
)
_TENSORRT = Product(
    name="TensorRT",
    stems=("nvinfer", "nvonnxparser"),
    versioned=("nvinfer", "nvonnxparser"),
    by_pip='Put TensorRT 10 on the library path, or run `pip install "tensorrt-cu{built_for}<11"`.',
    preload="import tensorrt",
    companions=("libnvinfer_plugin.so.10", "nvinfer_plugin_10.dll"),
)
_OPENVINO = Product(name="OpenVINO", stems=("openvino",), by_pip="Run `pip install openvino{stated}`.")

_NVIDIA_FOLDER, _CUDART = "/usr/local/cuda/lib64", ("libcudart.so.13", "libcudart.so.12")
_INSTALL_NVIDIA = "Install the package that has it, or the GPU's driver."
CUDA = Libraries((_CUDART,), _NVIDIA_FOLDER, _INSTALL_NVIDIA, own=("cuda",), products=(_CUDA, _CUDNN))
# TensorRT copies and casts through the CUDA provider.
TENSORRT = Libraries(
    (_CUDART, ("libnvinfer.so.10",)),
    _NVIDIA_FOLDER,
    _INSTALL_NVIDIA,
    own=("cuda", "tensorrt"),
    products=(_CUDA, _CUDNN, _TENSORRT),
)

_HIP, _ROCM_FOLDER = ("libamdhip64.so.7", "libamdhip64.so.6"), "/opt/rocm/lib"
_INSTALL_ROCM = "Install ROCm from AMD's repository: `sudo apt install rocm migraphx`."
MIGRAPHX = Libraries((_HIP, ("libmigraphx_c.so.3",)), _ROCM_FOLDER, _INSTALL_ROCM, own=("migraphx",))
ROCM = Libraries(
    (_HIP, ("librocblas.so.5", "librocblas.so.4"), ("libMIOpen.so.1",)), _ROCM_FOLDER, _INSTALL_ROCM, own=("rocm",)
)

# The Linux wheel has OpenVINO inside. The probe has to load it, to ask for its devices.
OPENVINO = Libraries(
    (),
    "",
    "Install Microsoft's Visual C++ Redistributable.",
    own=("openvino",),
    products=(_OPENVINO,),
    systems=("windows",),
    loaded_by_probe=True,
)
