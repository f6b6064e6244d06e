"""Inputs that grow in one way each. A case is a function from a size to the action to time."""

import tempfile
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import autoep
from tests.support.rule_files import rule_file_text

Action = Callable[[], object]

_FEATURES = [1, 64, 56, 56]
_SCRATCH = tempfile.TemporaryDirectory()


def _tensor(name: str, shape: Sequence[int | str] | None = None, kind: int = TensorProto.FLOAT) -> Any:
    return helper.make_tensor_value_info(name, kind, shape)


def _names(stem: str, count: int) -> list[str]:
    return [f"{stem}{number}" for number in range(count)]


def _explained(
    nodes: Sequence[Any], inputs: Sequence[Any] = (), outputs: Sequence[str] = ("y",), **more: Any
) -> Action:
    """Explaining, for a Mac, an image model whose first layer gives `t`."""
    stem = helper.make_node("Conv", ["x", "w"], ["t"], strides=[4, 4])
    weights = {"w": np.zeros((64, 3, 4, 4), np.float32), "ballast": np.zeros((512, 1024), np.float32)}
    graph = helper.make_graph(
        [stem, *nodes],
        "graph",
        [_tensor("x", [1, 3, 224, 224]), *inputs],
        list(map(_tensor, outputs)),
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    data = helper.make_model(graph, opset_imports=opsets, functions=more.pop("functions", ())).SerializeToString()
    return lambda: autoep.select(data, host="apple-m2", **more).explain(verbose=True)


def _one_wide_node(op: str, kind: int = TensorProto.FLOAT, **attributes: Any) -> Callable[[int], Action]:
    def case(size: int) -> Action:
        names = _names("i", size)
        node = helper.make_node(op, ["t", *names], ["y"], **attributes)
        return _explained([node], [_tensor(name, _FEATURES, kind) for name in names])

    return case


def _inputs_and_outputs(size: int) -> Action:
    inputs, outputs = _names("i", size), _names("o", size)
    node = helper.make_node("Mine", ["t", *inputs], outputs, domain="local")
    return _explained([node], [_tensor(name, _FEATURES) for name in inputs], outputs)


def _joined_and_split(size: int) -> Action:
    inputs, outputs = _names("i", size), _names("o", size)
    nodes = [helper.make_node("Concat", inputs, ["all"], axis=1), helper.make_node("Split", ["all"], outputs, axis=1)]
    return _explained(nodes, [_tensor(name, _FEATURES) for name in inputs], ["t", *outputs])


def _inputs_that_share_an_axis(size: int) -> Action:
    names = _names("i", size)
    inputs = [_tensor(name, ["?", f"n{name}", 56, 56]) for name in names]
    shapes = dict.fromkeys(names, (1, 2, 56, 56))
    return _explained([helper.make_node("Concat", ["t", *names], ["y"], axis=1)], inputs, shapes=shapes)


def _readers_of_one_tensor(size: int) -> Action:
    names = _names("r", size)
    return _explained(
        [*(helper.make_node("Relu", ["t"], [name]) for name in names), helper.make_node("Sum", names, ["y"])]
    )


def _wide_loop(size: int) -> Action:
    before, after, inputs, outputs = (_names(stem, size) for stem in "abio")
    copies = [helper.make_node("Relu", [source], [result]) for source, result in zip(before, after, strict=True)]
    body = helper.make_graph(
        copies, "body", list(map(_tensor, ["n", "go", *before])), list(map(_tensor, ["go", *after]))
    )
    loop = helper.make_node("Loop", ["", "", *inputs], outputs, body=body)
    return _explained([loop], [_tensor(name, _FEATURES) for name in inputs], ["t", *outputs])


def _function(width: int, calls: int) -> Action:
    body = [helper.make_node("Relu", ["a"], ["m"]), helper.make_node("Sum", ["m"] * width, ["b"])]
    function = helper.make_function("local", "F", ["a"], ["b"], body, [helper.make_opsetid("", 17)])
    names = ["t", *_names("c", calls - 1), "y"]
    nodes = [helper.make_node("F", [source], [result], domain="local") for source, result in pairwise(names)]
    return _explained(nodes, functions=[function])


def _rules(table_for: Callable[[int], dict[str, Any]], **arguments: Any) -> Callable[[int], Action]:
    def case(size: int) -> Action:
        path = Path(_SCRATCH.name, f"{id(table_for)}-{size}.toml")
        path.write_text(rule_file_text({"id": f"r{number}", **table_for(number)} for number in range(size)), "utf-8")
        model = arguments.get("model", autoep.ModelHints())
        return lambda: autoep.select(**{"model": model, **arguments}, host="linux-tensorrt", rules=path).explain(
            verbose=True
        )

    return case


def _adjust(**more: Any) -> dict[str, Any]:
    return {"target": "cuda", "effect": "adjust", **more}


CASES: dict[str, Callable[[int], Action]] = {
    "rules that fire": _rules(lambda _: _adjust(score=1)),
    "rules that lower a score": _rules(lambda _: _adjust(score=-1)),
    "rules that exclude a group": _rules(lambda _: {"target": "every-gpu", "effect": "exclude"}),
    "offers that wait on a fact": _rules(
        lambda _: {"target": "tensorrt", "effect": "offer", "when": {"model.macs": 1}}
    ),
    "rules that are dropped": _rules(lambda number: _adjust(priority=number, options={"device_id": number + 1})),
    "rules with session entries": _rules(lambda number: _adjust(session={"config_entries": {f"key{number}": "1"}})),
    "rules for several models": _rules(lambda _: _adjust(score=1), model=[autoep.ModelHints()] * 2),
    "inputs of one Concat": _one_wide_node("Concat", axis=1),
    "integer inputs of one Concat": _one_wide_node("Concat", TensorProto.INT64, axis=1),
    "inputs of one Sum": _one_wide_node("Sum"),
    "inputs of one Einsum": _one_wide_node("Einsum", equation="...->..."),
    "inputs and outputs of one node": _inputs_and_outputs,
    "a wide Concat and Split": _joined_and_split,
    "inputs with dynamic axes and sizes": _inputs_that_share_an_axis,
    "readers of one tensor": _readers_of_one_tensor,
    "values that a Loop carries": _wide_loop,
    "inputs of a node in a function": lambda size: _function(size, calls=100),
    "calls of a function with a wide node": lambda size: _function(100, calls=size),
}
