"""Whether the libraries behind the CUDA and TensorRT providers load, and if not, why."""

import sys
from collections.abc import Mapping
from typing import NamedTuple

from autoep._support.libraries import is_in_pip_package, loads
from autoep.facts.versions import version_key
from autoep.providers.spec import Obstacle

_WINDOWS = sys.platform == "win32"
_CUDA_MAJORS = (14, 13, 12, 11)
_PRELOAD = "Call onnxruntime.preload_dlls() first, or import PyTorch."
_EXTRAS = 'Run `pip install "onnxruntime-gpu[cuda,cudnn]"`, and call onnxruntime.preload_dlls() first.'


class _Product(NamedTuple):
    name: str
    major: int
    libraries: list[str]
    by_major: dict[int, str]  # the library that gives away each major version
    install: str
    preload: str = _PRELOAD


def library_obstacle(build: Mapping[str, str], *, tensorrt: bool) -> Obstacle | None:
    """The first library that is missing. onnxruntime-gpu lists both providers regardless, and then runs on the CPU."""
    cuda = _cuda(build.get("__version__", "0"), build.get("cuda_version"))
    products = [cuda, _cudnn(cuda.major)]
    if tensorrt:
        products.append(_tensorrt(cuda.major))
    for product in products:
        missing = [library for library in product.libraries if not loads(library)]
        if not missing:
            continue
        absent = [library for library in missing if not is_in_pip_package(library)]
        if not absent:
            return Obstacle(
                f"{missing[0]} is installed only as a pip package, where ORT does not look.", product.preload
            )
        needed = f"{product.name} {product.major}"
        if product.by_major.get(product.major) in absent and (other := _installed_major(product.by_major)):
            problem = f"{absent[0]} does not load: this ORT needs {needed}, and {product.name} {other} is installed."
            return Obstacle(problem, product.install)
        return Obstacle(f"{absent[0]} does not load.", product.install)
    return None


def _cuda(ort_version: str, cuda_version: str | None) -> _Product:
    runtimes = {major: _file("cudart", major) for major in _CUDA_MAJORS}
    # A source build may not say which CUDA it wants.
    major = version_key(cuda_version)[0] if cuda_version else _installed_major(runtimes) or 12
    version = version_key(ort_version)
    libraries = [_file(name, major) for name in ("cudart", "cublasLt", "cublas")]
    if version < (1, 28):
        libraries.append(_file("cufft", major - 1))
    if not _WINDOWS:
        libraries.append(_file("curand", 10))
        if major >= 12 and version < (1, 23):
            libraries.append(_file("nvrtc", major))
    older = ' For CUDA 12, run `pip install "onnxruntime-gpu<1.27"`.' if major == 13 else ""
    return _Product("CUDA", major, libraries, runtimes, _EXTRAS + older)


def _cudnn(cuda_major: int) -> _Product:
    """The cuDNN that a CUDA needs. From ORT 1.28 CUDA loads without it, but then fails on the first convolution."""
    major, files = 9 if cuda_major >= 12 else 8, {major: _file("cudnn", major) for major in (9, 8)}
    return _Product("cuDNN", major, [files[major]], files, _EXTRAS)


def _tensorrt(cuda_major: int) -> _Product:
    pattern = "{}_{}.dll" if _WINDOWS else "lib{}.so.{}"
    return _Product(
        "TensorRT",
        10,
        [pattern.format(name, 10) for name in ("nvinfer", "nvonnxparser")],
        {major: pattern.format("nvinfer", major) for major in (11, 10, 8)},
        f'Put TensorRT 10 on the library path, or run `pip install "tensorrt-cu{cuda_major}<11"` and import it first.',
        preload="Import tensorrt first.",
    )


def _file(name: str, major: int) -> str:
    return f"{name}64_{major}.dll" if _WINDOWS else f"lib{name}.so.{major}"


def _installed_major(by_major: dict[int, str]) -> int | None:
    return next((major for major, library in by_major.items() if is_in_pip_package(library) or loads(library)), None)
