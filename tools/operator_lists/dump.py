"""Print what one ONNX Runtime wheel registers, as JSON. It runs in a child process that has that wheel on its path."""

import json
import sys
from collections.abc import Callable
from typing import Any

import onnx
import onnxruntime
from onnx import helper
from onnxruntime.capi import _pybind_state as state

_BEYOND_ANY_VERSION = 100


def describe_schema(schema: Any) -> dict[str, Any]:
    defaults = {}
    for name, attribute in schema.attributes.items():
        stored = onnx.AttributeProto.FromString(attribute._default_value)
        if stored.type in (stored.INT, stored.FLOAT, stored.STRING):
            value = helper.get_attribute_value(stored)
            defaults[name] = value.decode() if isinstance(value, bytes) else value
    return {
        "domain": schema.domain,
        "name": schema.name,
        "version": schema.since_version,
        "deprecated": schema.deprecated,
        "inputs": list(map(describe_parameter, schema.inputs)),
        "outputs": list(map(describe_parameter, schema.outputs)),
        "defaults": defaults,
    }


def describe_parameter(parameter: Any) -> dict[str, Any]:
    return {
        "name": parameter.name,
        "variable": parameter.typeStr,
        "types": sorted(parameter.types),
        "mixed": parameter.option.name == "Variadic" and not parameter.isHomogeneous,
    }


def describe_kernel(kernel: Any) -> dict[str, Any]:
    return {
        "provider": kernel.provider,
        "domain": kernel.domain,
        "name": kernel.op_name,
        "versions": kernel.version_range,
        "types": kernel.type_constraints,
    }


def opens(ir_version: int, opsets: dict[str, int]) -> bool:
    ends = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1])] for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "probe", *ends)
    imports = [helper.make_opsetid(domain, version) for domain, version in ({"": 13} | opsets).items()]
    model = helper.make_model(graph, ir_version=ir_version, opset_imports=imports)
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    except Exception:  # ORT's errors share no other base
        return False
    return True


def highest(is_accepted: Callable[[int], bool]) -> int | None:
    """The highest version that ORT accepts; None if it accepts any."""
    if is_accepted(_BEYOND_ANY_VERSION):
        return None
    return next(version for version in range(_BEYOND_ANY_VERSION, 0, -1) if is_accepted(version))


def main() -> None:
    onnxruntime.set_default_logger_severity(4)
    schemas = list(map(describe_schema, state.get_all_operator_schema()))
    domains = sorted({schema["domain"] for schema in schemas})
    found = {
        "ir_version": highest(lambda version: opens(version, {})),
        "opsets": {name: highest(lambda version, name=name: opens(7, {name: version})) for name in domains},
        "schemas": schemas,
        "kernels": list(map(describe_kernel, state.get_all_opkernel_def())),
    }
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main()
