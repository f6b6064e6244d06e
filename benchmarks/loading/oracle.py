"""Open each file that stdin names, and print ONNX Runtime's error, or nothing. Nothing here uses autoep."""

import json
import sys

import onnxruntime


def refusal(model: str | bytes) -> str:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ORT's errors share no other base
        return str(error) or type(error).__name__
    return ""


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    for path in sys.stdin.read().splitlines():
        print(json.dumps(refusal(path)), flush=True)
