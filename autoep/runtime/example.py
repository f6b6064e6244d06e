"""A small image classifier with random weights, to try autoep on."""

from itertools import pairwise

from autoep._support.forking import no_fork

_CHANNELS = (3, 32, 64, 128, 256)
_CLASSES = 10


def example_model() -> bytes:
    with no_fork:  # both are slow to import
        import numpy as np
        from onnx import TensorProto, helper, numpy_helper

    random = np.random.default_rng(0)
    nodes, weights, current = [], [], "image"

    def weight(name: str, *shape: int) -> str:
        values = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    for index, (before, after) in enumerate(pairwise(_CHANNELS)):
        kernel = weight(f"kernel{index}", after, before, 3, 3)
        nodes.append(helper.make_node("Conv", [current, kernel], [f"conv{index}"], strides=[2, 2], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"conv{index}"], [current := f"relu{index}"]))
    nodes += [
        helper.make_node("GlobalAveragePool", [current], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", weight("dense", _CLASSES, _CHANNELS[-1])], ["logits"], transB=1),
    ]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, _CLASSES])
    graph = helper.make_graph(nodes, "example", [image], [logits], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)], producer_name="autoep")
    data: bytes = model.SerializeToString()
    return data
