"""The operators that ORT expands where it has no kernel. Its wheels do not list them, so they come from `onnx`."""

from collections.abc import Iterable
from typing import Any

import onnx
from onnx import defs, helper

from tools.operator_lists.cells import Cells

_OWN_TYPE = onnx.TensorProto.BFLOAT16  # no body casts to it of its own accord
# Functions that onnx cannot tell of. Each was seen to open in float64, for which it has no kernel.
_ORTS_OWN = {("com.microsoft:FastGelu", 1): "Add Mul Tanh", ("com.microsoft:QuickGelu", 1): "Mul Sigmoid"}


def function_cells(schemas: Iterable[tuple[str, dict[str, Any]]]) -> Cells:
    cells = dict(_ORTS_OWN)
    for op, described in schemas:
        if not described["domain"] and not described["deprecated"] and defs.has(op, described["version"], ""):
            schema = defs.get_schema(op, described["version"], "")
            bodies = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
            if schema.since_version in bodies:  # ORT asks for the body of that opset
                cells[op, described["version"]] = " ".join(sorted(_parts(schema)))
    return cells


def _parts(schema: defs.OpSchema) -> set[str]:
    """The operators of the body whose first input has the type of the function's own first input."""
    variable = schema.inputs[0].type_str
    body = _body(schema)
    own = {name for name, formal in zip(body.input, schema.inputs, strict=False) if formal.type_str == variable}
    parts = set()
    for node in body.node:
        if node.input and node.input[0] in own and node.op_type not in ("CastLike", "Identity", "Shape", "Size"):
            parts.add(node.op_type)
        if _keeps_own_type(node, own):
            own.add(node.output[0])
    return parts


def _body(schema: defs.OpSchema) -> onnx.FunctionProto:
    """The body for a node with no optional input or attribute. It is empty if such a node has none."""
    if schema.since_version in schema.function_opset_versions:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(schema.since_version))
    required = [formal for formal in schema.inputs if formal.option != formal.option.Optional]
    attributes = {name: 1 for name, attribute in schema.attributes.items() if attribute.required}
    node = helper.make_node(schema.name, [formal.name for formal in required], [schema.outputs[0].name], **attributes)
    types = [helper.make_tensor_type_proto(_OWN_TYPE, [2] * 4).SerializeToString() for _ in required]
    opset = schema.since_version
    try:
        encoded = schema.get_context_dependent_function_with_opset_version(opset, node.SerializeToString(), types)
    except (RuntimeError, ValueError, defs.SchemaError):
        encoded = b""
    return onnx.FunctionProto.FromString(encoded)


def _keeps_own_type(node: onnx.NodeProto, own: set[str]) -> bool:
    if node.op_type == "Cast":
        return node.attribute[0].i == _OWN_TYPE
    schema = defs.get_schema(node.op_type)
    inputs = zip(node.input, schema.inputs, strict=False)
    return any(name in own and formal.type_str == schema.outputs[0].type_str for name, formal in inputs)
