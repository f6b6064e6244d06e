"""The hints that take a pass over the graph, and the intermediate results that they share."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from autoep.facts.fit import Fit, FitQuery, Placed
from autoep.facts.model import FreeAxis, Quantization, TensorInfo, Work
from autoep.facts.shapes import InputShapes, ShapesArgument, pinnable_names, resolve_sizes
from autoep.facts.tasks import Modality
from autoep.facts.traits import Architecture, Precision
from autoep.frozen import FrozenDict
from autoep.graph import operators as ops
from autoep.graph.flow import Flow
from autoep.graph.tracing.call import Dims
from autoep.graph.tracing.trace import Trace
from autoep.graph.types import Model
from autoep.model.hints.architecture import count_attention, find_architecture
from autoep.model.hints.axes import find_free_axes, typical_shapes
from autoep.model.hints.decoding import find_autoregression
from autoep.model.hints.fingerprint import fingerprint
from autoep.model.hints.inputs import Input, classify_inputs
from autoep.model.hints.outputs import Output, describe_outputs
from autoep.model.hints.precision import find_precision
from autoep.model.hints.task.clues import Clues, Verdict
from autoep.model.hints.task.judge import find_task
from autoep.model.hints.weights import count_parameters
from autoep.model.hints.work import count_macs, divide_work, trace_call, work_evidence
from autoep.text import listing

if TYPE_CHECKING:
    from autoep.placement.predictor import Predictor

_EP_CONTEXT = ops.MS + "EPContext"
_ORT_DOMAINS = ("com.microsoft", "com.ms.")
_STANDARD_DOMAINS = (ops.ML, "ai.onnx.training:", "ai.onnx.preview")


class Derived:
    def __init__(
        self, model: Model, input_shapes: InputShapes, shapes: ShapesArgument, operators: Mapping[str, int]
    ) -> None:
        self._model, self._graph, self.operators = model, model.graph, operators
        self._input_shapes, self._given = input_shapes, shapes

    @cached_property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(TensorInfo(name, *self._graph.type_of(name)) for name in self._graph.inputs)

    @cached_property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(TensorInfo(name, *self._graph.type_of(name)) for name in self._graph.outputs)

    @property
    def fused_operators(self) -> tuple[str, ...]:
        own = (op for op in self.operators if op.startswith(_ORT_DOMAINS) or op == "SimplifiedLayerNormalization")
        return tuple(sorted(op for op in own if op != _EP_CONTEXT))

    @property
    def custom_operators(self) -> tuple[str, ...]:
        return tuple(
            sorted(op for op in self.operators if ":" in op and not op.startswith(_ORT_DOMAINS + _STANDARD_DOMAINS))
        )

    @property
    def control_flow(self) -> tuple[str, ...]:
        return tuple(op for op in ("If", "Loop", "Scan", "SequenceMap") if op in self.operators)

    @property
    def precompiled_for(self) -> tuple[str, ...]:
        contexts = (
            [node for node in self._flow.nodes if node.op == _EP_CONTEXT] if _EP_CONTEXT in self.operators else []
        )
        sources = (node.attributes.get("source") for node in contexts)
        return tuple(sorted({source if isinstance(source, str) and source else "unknown" for source in sources}))

    @cached_property
    def parameters(self) -> int:
        return count_parameters(self._graph)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self._graph)

    @cached_property
    def free_axes(self) -> tuple[FreeAxis, ...]:
        return find_free_axes(self._inputs, pinnable_names(self._input_shapes, self._model.file_format))

    @property
    def precision(self) -> Precision | None:
        return self._precision[0]

    @property
    def quantization(self) -> Quantization | None:
        return self._precision[1]

    @property
    def architecture(self) -> Architecture | None:
        return self._architecture[0]

    @property
    def autoregressive(self) -> bool | None:
        return self._autoregression[0]

    @property
    def task(self) -> str | None:
        return self._verdict.task

    @property
    def modality(self) -> Modality | None:
        return self._verdict.modality

    @property
    def macs(self) -> int | None:
        return count_macs(self._call[1])

    @property
    def work(self) -> Work:
        return divide_work(self._call[1], self._call[0])

    @property
    def evidence(self) -> FrozenDict[str, str]:
        open_inputs = [name for name, shape in self._input_shapes.items() if shape is None]
        free = dict.fromkeys(axis.name or f"axis {axis.index} of {axis.input}" for axis in self.free_axes)
        loose = [*free, *(f"the whole shape of {name}" for name in open_inputs)]
        carried = [f"{each.name} ({each.kind})" for each in self._inputs if each.kind != "other"]
        return FrozenDict(
            task=self._verdict.evidence,
            modality=f"from the task and the inputs: {listing(carried, 3)}" if carried else self._verdict.evidence,
            architecture=self._architecture[1],
            static_shapes=f"free: {listing(loose, 6)}" if loose else "every axis of every input has a size",
            autoregressive=self._autoregression[1],
            precision=self._precision[2],
            macs=work_evidence(self._call[1], self._call[0]),
        )

    def fit(self, query: FitQuery) -> Fit | None:
        """How much of the graph a provider would take. None when that cannot be told."""
        return self._predictor.fit(query)

    def placed(self, query: FitQuery) -> tuple[Placed, ...] | None:
        """Where each node would run, in execution order."""
        return self._predictor.placed(query)

    @cached_property
    def _predictor(self) -> "Predictor":
        from autoep.placement.predictor import Predictor

        return Predictor(self._model, self._call[0], self._trace_at)

    def _trace_at(self, shapes: Mapping[str, Dims]) -> Trace:
        if shapes == self._call[0] and "If" not in self.operators:
            return self._call[1]
        return trace_call(self._graph, self._inputs, shapes, every_branch=True)

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self._graph)

    @cached_property
    def _inputs(self) -> list[Input]:
        return classify_inputs(self._graph, self._flow)

    @cached_property
    def _typical_call(self) -> tuple[dict[str, Dims], Trace]:
        """The task is judged at typical sizes, so that the caller's shapes cannot change it."""
        return self._traced({})

    @cached_property
    def _call(self) -> tuple[dict[str, Dims], Trace]:
        return self._traced(self._given) if self._given else self._typical_call

    def _traced(self, given: ShapesArgument) -> tuple[dict[str, Dims], Trace]:
        sizes = resolve_sizes(given, self._input_shapes, None, self._model.file_format)
        shapes = typical_shapes(self._inputs, self.free_axes, sizes)
        return shapes, trace_call(self._graph, self._inputs, shapes)

    @cached_property
    def _outputs(self) -> list[Output]:
        return describe_outputs(self._graph, self._flow, self._typical_call[1])

    @cached_property
    def _attention(self) -> int:
        return count_attention(self._flow)

    @cached_property
    def _architecture(self) -> tuple[Architecture | None, str]:
        return find_architecture(self._flow, self._attention)

    @cached_property
    def _precision(self) -> tuple[Precision | None, Quantization | None, str]:
        return find_precision(self._graph, self._flow)

    @cached_property
    def _autoregression(self) -> tuple[bool | None, str]:
        return find_autoregression(self._flow, self._inputs, lambda: self._outputs)

    @cached_property
    def _verdict(self) -> Verdict:
        shapes = self._typical_call[0]
        clues = Clues(
            self._inputs,
            shapes,
            self._outputs,
            self.operators.keys(),
            self._attention,
            self.architecture,
            self.autoregressive,
        )
        return find_task(clues, self._model.metadata, self._model.producer)
