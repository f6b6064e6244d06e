"""Naming what a file is, once it has turned out not to be a model."""

import re

from autoep.graph.reading.limits import CutOff, OverLimit
from autoep.graph.reading.onnx_file import NotAModel

_AGAIN = "Download or export it again."
_EXPORT = "Export the model to ONNX first"

_SIGNATURES = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the model. Run `git lfs pull`, or download the file.",
    rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)": (
        "is a web page (HTML or XML), not a model. Download the raw file: on Hugging Face, /resolve/ and not /blob/."
    ),
    rb"(?s)PK\x03\x04.*data\.pkl": f"is a PyTorch checkpoint (a zip of pickles). {_EXPORT}, with torch.onnx.export.",
    rb"PK\x03\x04": "is a zip archive. Unpack it; if it is a PyTorch or Keras checkpoint, export that to ONNX.",
    rb"\x80[\x02-\x05]": f"is a Python pickle, such as a PyTorch or scikit-learn model. {_EXPORT}.",
    rb"\x1f\x8b": "is compressed with gzip. Unpack it first.",
    rb"BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "is a compressed archive. Unpack it first.",
    rb"(?s).{257}ustar": "is a tar archive. Unpack it first.",
    rb"GGUF": "is a GGUF file, for llama.cpp. Use an ONNX export of the model.",
    rb"(?s).{4}TFL3": f"is a TensorFlow Lite (TFLite) model. {_EXPORT}, with tf2onnx.",
    rb"(?s).{4}\0{4}\{\s*\"": f"is a safetensors file, which holds weights and no graph. {_EXPORT}, with Optimum.",
    rb"\x89HDF": f"is an HDF5 file, such as a Keras model. {_EXPORT}, with tf2onnx.",
    rb"\x93NUMPY": "is a NumPy array, not a model. Give the .onnx file.",
    rb"(\x08[\x80-\xff]*[\0-\x7f])+\x10[\x01-\x1a][\x22\x2a\x3a\x42\x4a]": (
        "is a single ONNX tensor, with no graph: test data, most likely. Give the .onnx file that goes with it."
    ),
    rb"(\xef\xbb\xbf)?\s*[{\[]\s*[\"{\[\]}]": "is JSON: a config or a server's error. Give the .onnx file.",
    rb"[\t\n\r -~]+\Z": "is a text file, not a model. Look inside: a failed download often leaves its error there.",
    rb"\0+\Z": f"starts with zeros only: it is incomplete or damaged. {_AGAIN}",
}


def diagnose(head: bytes, error: Exception) -> str:
    """What is wrong and what to do, as a sentence that lacks its subject. `head` is the start of the file."""
    if isinstance(error, OverLimit):
        return f"is refused: {error}. Simplify the graph, or describe the model with autoep.ModelHints."
    if not head:
        return f"is empty (0 bytes). {_AGAIN}"
    looks_like_ort = head[4:8] == b"ORTM"
    for signature, verdict in _SIGNATURES.items():
        if not looks_like_ort and re.match(signature, head):
            return verdict
    if not looks_like_ort and not re.match(rb"\x08[\x01-\x7f]([\x12\x1a\x22\x28\x32\x3a\x42]|\Z)|\x08\Z", head):
        return "is not an ONNX model. autoep reads .onnx and .ort files; external data and checkpoints are not models."
    if isinstance(error, CutOff):
        return f"is cut off: {error}. The download or copy is incomplete. {_AGAIN}"
    if isinstance(error, NotAModel):
        return f"has no {error}, which every ONNX model has: it is cut off, or of another format. {_AGAIN}"
    return f"is damaged or incomplete: {error}. {_AGAIN}"
