"""Open each file that stdin names on one provider, and print where ONNX Runtime put the nodes.

It runs in the Python that has the provider, and uses nothing of autoep.
"""

import importlib
import json
import sys
from typing import Any

import onnxruntime

PACKAGES = {"qnn": "onnxruntime_qnn", "webgpu": "onnxruntime_ep_webgpu"}
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def open_on_plugin(provider: str, model: str, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
    plugin = importlib.import_module(PACKAGES[provider])
    if not any(device.ep_name == plugin.get_ep_name() for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
    if not devices:
        sys.exit(f"The {provider} plugin finds no device.")
    settings = {"backend_path": plugin.get_qnn_htp_path(), "soc_model": "60"} if provider == "qnn" else {}
    options.add_provider_for_devices(devices[:1], settings)
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


def open_on_cuda(model: str, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
    session = onnxruntime.InferenceSession(model, options, providers=[CUDA], enable_fallback=False)
    if session.get_providers()[0] != CUDA:
        sys.exit("CUDA did not start. Are its libraries, or the stand-ins, on LD_LIBRARY_PATH?")
    return session


def assignment(provider: str, model: str, sizes: dict[str, int]) -> dict[str, Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    for axis, size in sizes.items():
        options.add_free_dimension_override_by_name(axis, size)
    try:
        session = open_on_cuda(model, options) if provider == "cuda" else open_on_plugin(provider, model, options)
    except Exception as error:  # ORT's errors share no other base
        return {"failed": "refused", "said": str(error)[-300:]}
    parts = session.get_provider_graph_assignment_info()
    left = [(node.name, node.op_type) for part in parts if part.ep_name == CPU for node in part.get_nodes()]
    return {"left": left, "partitions": sum(part.ep_name != CPU for part in parts)}


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    for path in sys.stdin.read().splitlines():
        answer = assignment(sys.argv[1], path, json.loads(sys.argv[2]))
        print(json.dumps({"version": onnxruntime.__version__, **answer}), flush=True)
