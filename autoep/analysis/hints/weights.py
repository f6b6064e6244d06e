"""How many parameters a model has."""

from autoep.graph import operators as ops
from autoep.graph.flow import Flow
from autoep.graph.types import Graph, LongList, Node, Tensor, constant_of

_NOT_PARAMETERS = ("int64", "bool", "string")  # sizes, indices and masks


def weight_count(node: Node, flow: Flow) -> int:
    """The weights that one layer multiplies by."""
    if node.op in ops.PACKED_PRODUCTS:
        return _packed_count(node)
    if node.op in ops.PLAIN_LAYERS and (stored := flow.constants.get(node.input(1))):  # by far the commonest
        return stored.size
    weight, recurrence = flow.weight_of(node), flow.weight(node.input(2)) if node.op in ops.RECURRENCES else None
    return (weight.size if weight else 0) + (recurrence.size if recurrence else 0)


def _packed_count(node: Node) -> int:
    return max(node.integer("K", 0) * node.integer("N", 0), 0)


def count_parameters(graph: Graph) -> int:
    total = 0
    for scope in graph.nested():
        tensors = dict(scope.initializers)
        for node in scope.nodes:
            if node.op == "Constant" and node.outputs and (value := constant_of(node)):
                tensors[node.outputs[0]] = value
            elif node.op in ops.ESTIMATORS:
                total += sum(map(count_floats, node.attributes.values()))
        for node in scope.nodes:
            if node.op in ops.PACKED_PRODUCTS and node.input(1) in tensors:  # several weights share a byte
                total += _packed_count(node)
                for name in node.inputs[1:4]:  # the packed weights, their scales and their zero points
                    tensors.pop(name, None)
        total += sum(tensor.size for tensor in tensors.values() if tensor.type.name not in _NOT_PARAMETERS)
    return total


def count_floats(attribute: object) -> int:
    if isinstance(attribute, LongList):
        return attribute.floats
    if isinstance(attribute, Tensor):
        return attribute.size if "float" in attribute.type.name else 0
    return sum(isinstance(item, float) for item in attribute) if type(attribute) is tuple else 0
