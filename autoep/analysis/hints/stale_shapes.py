"""Whether the shapes that a file declares hold at every size of its dynamic axes."""

from autoep.facts.shapes import Shape
from autoep.graph.tracing.call import Dims
from autoep.graph.tracing.trace import Trace
from autoep.graph.types import Graph


def has_stale_shapes(graph: Graph, usual: Trace, larger: Trace) -> bool | None:
    """Whether an output or `value_info` fixes a size that follows the inputs'. ORT believes what is declared.

    The traces are of two calls that differ along every dynamic axis. Unknown if that difference is lost on the way.
    """
    for scope in graph.nested():
        for name, declared in scope.types.items():
            if _contradicts(declared.shape, usual.shape(name)) or _contradicts(declared.shape, larger.shape(name)):
                return True
    return False if all(usual.shape(name) != larger.shape(name) for name in graph.outputs) else None


def _contradicts(declared: Shape | None, traced: Dims | None) -> bool:
    if declared is None or traced is None or len(declared) != len(traced):
        return False
    return any(isinstance(axis, int) and axis != size for axis, size in zip(declared, traced, strict=True))
