"""This machine, described hosts and snapshots."""

import json
import os
import shutil
import subprocess
import sys

import onnxruntime
import pytest

import autoep
from autoep import Host, ModelHints
from autoep.host.lookup import described_names, find_host
from tests.graphs import cnn

# A stand-in for the driver and libraries proves the probe's logic and calling convention, not NVIDIA's behaviour.
NVML = """
#include <string.h>
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, void **handle) { *handle = (void *)(0x100000000L + i); return 0; }
int nvmlDeviceGetName(void *h, char *name, unsigned n) { strcpy(name, (long)h == 0x100000000L ? "A" : "B"); return 0; }
int nvmlDeviceGetMemoryInfo(void *h, unsigned long long *memory) { memory[0] = 24000000000ULL; return 0; }
int nvmlDeviceGetCudaComputeCapability(void *h, int *major, int *minor) { *major = 8; *minor = 9; return 0; }
"""
GPU_WHEEL = """
__version__ = "1.32.0"
def get_available_providers(): return ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
"""


def run_autoep(*arguments, before="", **environment):
    code = f"import sys; {before}\nfrom autoep.cli import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_the_probe_agrees_with_onnxruntime():
    host = find_host(None)
    assert (host.origin, host.ort_version) == ("probed", onnxruntime.__version__)
    assert [status.name for status in host.providers] == onnxruntime.get_available_providers()


@pytest.mark.parametrize("name", [None, *described_names()])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_snapshot_replays(name, encoding, save):
    host = find_host(name)
    assert find_host(save(json.dumps(host.to_dict()).encode(encoding), "host.json")) == host


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{", "not valid JSON"),
        ("[]", "expected a table"),
        ('{"format": 2}', "Upgrade autoep"),
        ('{"os": "linux", "arch": "arm64", "core": 2}', "Did you mean 'cores'"),
        ('{"os": "linux", "arch": "arm64", "cores": 0}', "cores: expected more than 0"),
        ('{"os": "linux", "arch": "arm64", "ort_version": "new"}', "ort_version: expected a version"),
    ],
)
def test_a_bad_snapshot_names_the_cause(save, text, said):
    with pytest.raises(autoep.AutoEPError, match=said):
        find_host(save(text, "host.json"))


def test_an_old_runtime_is_named():
    host = Host(os="linux", arch="arm64", ort_package="onnxruntime", ort_version="1.9.0")
    assert "Upgrade to 1.21" in autoep.select(ModelHints(), host=host).explain()


def test_without_onnxruntime_explain_works_and_says_what_to_install(save):
    done = run_autoep("explain", save(cnn()), before="sys.modules['onnxruntime'] = None")
    assert done.returncode == 0
    assert "pip install onnxruntime" in done.stdout


def test_a_broken_onnxruntime_is_a_fact_of_the_host(save, tmp_path):
    save("raise ImportError('DLL load failed')", "onnxruntime/__init__.py")
    host = Host.from_dict(json.loads(run_autoep("host", "--json", PYTHONPATH=str(tmp_path)).stdout))
    assert "DLL load failed" in host.ort_problem
    assert host.providers == ()


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="builds stand-in libraries with cc")
@pytest.mark.parametrize(
    ("visible", "devices", "problems"),
    [
        ("0,1", ["A", "B"], ["libnvinfer.so.10 does not load.", None]),
        ("1", ["B"], ["libnvinfer.so.10 does not load.", None]),
        ("", [], ["No NVIDIA GPU is visible."] * 2),
    ],
)
def test_nvidia_probe_against_stand_in_libraries(save, tmp_path, visible, devices, problems):
    save(GPU_WHEEL, "onnxruntime/__init__.py")
    save("package_name = 'onnxruntime-gpu'\ncuda_version = '13.0'\n", "onnxruntime/capi/build_and_package_info.py")
    save("not a library", "libnvinfer.so.10")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", save(NVML, "nvml.c")], check=True)
    for library in ("libcudart.so.13", "libcublas.so.13", "libcudnn.so.9"):
        shutil.copy(tmp_path / "libnvidia-ml.so.1", tmp_path / library)
    folder = str(tmp_path)
    done = run_autoep("host", "--json", PYTHONPATH=folder, LD_LIBRARY_PATH=folder, CUDA_VISIBLE_DEVICES=visible)
    host = Host.from_dict(json.loads(done.stdout))
    assert [(each.name, each.memory_gb, each.compute_capability) for each in host.devices] == [
        (name, 24, "8.9") for name in devices
    ]
    assert [status.problem for status in host.providers[:2]] == problems
