"""Open one session on a plugin provider, and print where ONNX Runtime put the nodes. Runs in the plugins' Python."""

import importlib
import json
import sys

import onnxruntime

PACKAGES = {"qnn": "onnxruntime_qnn", "webgpu": "onnxruntime_ep_webgpu"}
CPU = "CPUExecutionProvider"


def main(provider: str, model: str, pins: str) -> None:
    onnxruntime.set_default_logger_severity(4)
    plugin = importlib.import_module(PACKAGES[provider])
    onnxruntime.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    for axis, size in json.loads(pins).items():
        options.add_free_dimension_override_by_name(axis, size)
    settings = {"backend_path": plugin.get_qnn_htp_path(), "soc_model": "60"} if provider == "qnn" else {}
    options.add_provider_for_devices(devices[:1], settings)
    parts = onnxruntime.InferenceSession(model, options, enable_fallback=False).get_provider_graph_assignment_info()
    left = [(node.name, node.op_type) for part in parts if part.ep_name == CPU for node in part.get_nodes()]
    print(json.dumps({"left": left, "partitions": sum(part.ep_name != CPU for part in parts)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
