"""Fetches a release's GPU wheel and asks it for its registries, which hold the CPU's kernels too. No GPU is needed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
BUILD_STAND_INS = ROOT / "tests" / "dry_cuda" / "build"


def install(package: str, version: str, folder: Path) -> Path:
    """A folder that holds just this wheel, for PYTHONPATH. One that is there is kept."""
    target = folder / f"{package}-{version}"
    if not target.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", target, f"{package}=={version}"], check=True)
    return target


def registries(version: str, folder: Path) -> dict[str, Any]:
    kept = folder / f"registries-{version}.json"
    if not kept.exists():
        wheel, libraries = install("onnxruntime-gpu", version, folder), folder / f"stand-ins-{version}"
        environment = os.environ | {"PYTHONPATH": str(wheel), "ORT_DISABLE_TELEMETRY": "1"}
        if not (libraries / "libnvidia-ml.so.1").exists():  # the last that it builds
            subprocess.run([BUILD_STAND_INS, libraries, sys.executable], env=environment, check=True)
        _stand_in_for_tensorrt(wheel, libraries)
        command = [sys.executable, Path(__file__).with_name("dump.py")]
        kept.write_bytes(subprocess.check_output(command, env=environment | {"LD_LIBRARY_PATH": str(libraries)}))
    return json.loads(kept.read_bytes())


def _stand_in_for_tensorrt(wheel: Path, libraries: Path) -> None:
    """ORT lists its kernels by making every provider of the wheel, so TensorRT's must load too."""
    provider = wheel / "onnxruntime" / "capi" / "libonnxruntime_providers_tensorrt.so"
    needed = re.findall(r"\[(libnv(?:infer|onnx).*)\]", subprocess.check_output(["readelf", "-d", provider], text=True))
    imported = subprocess.check_output(["nm", "--dynamic", "--undefined-only", provider], text=True)
    names = re.findall(r" U ((?:cu|create|getInfer|getNv|get\w*Plugin|init\w*Plugin)\w*)", imported)
    source = "".join(f"long {name}() {{ return 0; }}\n" for name in names)
    for library in needed:
        compiler = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", libraries / library]
        subprocess.run(compiler, input=source, text=True, check=True)
