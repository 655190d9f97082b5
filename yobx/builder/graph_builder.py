"""`GraphBuilder`, the interface through which converters and users build an ONNX graph.

The graph's data is in `graph_state`. `node_insertion` checks, infers and folds each node that is added.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from yobx._errors import UnknownDtype
from yobx.builder.dtypes import as_array, as_dtype
from yobx.builder.export import export
from yobx.builder.facts import PROBE
from yobx.builder.graph_state import GraphInput, GraphOwner, GraphState, ModelState
from yobx.builder.marks import Mark
from yobx.builder.node_insertion import add_identity, add_node
from yobx.builder.protocol import CONVERTER_OPSET, Dim, OpFactory, Shape
from yobx.builder.provenance import Origin, ProbePoint
from yobx.builder.symbols import Size, Sizes
from yobx.builder.value_table import Values


class GraphBuilder(GraphOwner):
    """Implements `GraphBuilderExtendedProtocol`, which documents the methods, and adds `opset` and `to_onnx`.

    `graph_state`, `originating_from`, `marking` and `probe` are for yobx's own use, and are not in the public API.
    """

    def __init__(self, opset: int = CONVERTER_OPSET) -> None:
        super().__init__(GraphState(ModelState({"": opset})))

    @property
    def op(self) -> OpFactory:
        return _OpFactory(self)

    @property
    def opset(self) -> int:
        return self.graph_state.model.opsets[""]

    def unique_name(self, prefix: str) -> str:
        return self._values.names.unique(prefix)

    def make_tensor_input(self, name: str, dtype: Any, shape: Sequence[Dim] | None) -> str:
        graph = self.graph_state
        fact = self._values.define(name, None if dtype is None else as_dtype(dtype), self._as_sizes(shape))
        graph.ir_graph.inputs.append(fact.value)
        graph.inputs.append(GraphInput(fact, fact.shape))
        graph.port_names.add(name)
        return name

    def make_tensor_output(self, value: str, *, name: str | None = None) -> str:
        graph = self.graph_state
        name = name or value
        output = add_identity(graph, self._values[value], name)
        if name in graph.port_names:
            name = output.name
        graph.ir_graph.outputs.append(output.value)
        graph.outputs[output] = name
        graph.port_names.add(name)
        return name

    def make_initializer(self, name: str, value: Any) -> str:
        return self._values.initializer(name, as_array(value)).name

    def constant(self, value: Any, dtype: Any = None) -> str:
        return self._values.constant(as_array(value, None if dtype is None else as_dtype(dtype))).name

    def make_node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        outputs: int | Sequence[str] | None = None,
        *,
        domain: str = "",
        name: str | None = None,
        **attributes: Any,
    ) -> Any:
        results = add_node(self.graph_state, op_type, inputs, outputs, domain, name, attributes)
        return results[0] if len(results) == 1 else tuple(results)

    def get_type(self, value: str) -> np.dtype[Any]:
        dtype = self._values[value].dtype
        if dtype is None:
            raise UnknownDtype(f"the dtype of {value!r} is unknown: state it with g.annotate(value, dtype=...)")
        return dtype

    def get_rank(self, value: str) -> int | None:
        shape = self._values[value].shape
        return None if shape is None else len(shape)

    def get_shape(self, value: str) -> Shape | None:
        return self._values[value].shape

    def get_constant(self, value: str) -> np.ndarray | None:
        fact = self._values[value]
        return fact.reader()() if fact.is_constant else None

    def annotate(self, value: str, *, dtype: Any = None, shape: Sequence[Dim] | None = None) -> None:
        fact = self._values[value]
        if fact.dtype is None and dtype is not None:
            fact.dtype = as_dtype(dtype)
        # A shape that a branch states for an outer value is true only when that branch is taken.
        if shape is None or not self.graph_state.defines(fact):
            return
        if fact.shape is None:
            fact.shape = self._as_sizes(shape)
        else:
            pairs = zip(fact.shape, shape, strict=True)
            fact.shape = tuple(new if isinstance(new, int) and isinstance(old, str) else old for old, new in pairs)

    def make_subgraph(self) -> GraphBuilder:
        body = GraphBuilder()
        body.graph_state = self.graph_state.new_subgraph()
        return body

    @contextmanager
    def originating_from(self, origin: Origin | None) -> Iterator[None]:
        """Attributes the nodes that are added inside the block to a source op."""
        model = self.graph_state.model
        outer, model.origin = model.origin, origin
        try:
            yield
        finally:
            model.origin = outer

    @contextmanager
    def marking(self, marks: Mark) -> Iterator[None]:
        """Gives these marks to the nodes that are added inside the block. Converters call `marks.marked`."""
        model = self.graph_state.model
        outer, model.marks = model.marks, marks
        try:
            yield
        finally:
            model.marks = outer

    def probe(self, value: str, point: ProbePoint) -> None:
        """Adds a Probe node that reads `value`, if `editor.start_probing` was called."""
        probes = self.graph_state.model.probes
        if probes is not None:
            domain, op_type = PROBE.split("::")
            self.make_node(op_type, [value], domain=domain, number=len(probes))
            probes.append(point)

    def warn(self, message: str) -> None:
        self.graph_state.model.warnings[message] = None

    def to_onnx(self) -> onnx.ModelProto:
        """Returns the model as built so far, without the nodes and initializers that no output needs."""
        return export(self, keeps_names=True).to_proto()

    @property
    def _values(self) -> Values:
        return self.graph_state.model.values

    def _as_sizes(self, shape: Sequence[Dim] | None) -> Sizes | None:
        """Returns the shape with a new symbol for each unknown size."""
        return None if shape is None else tuple(map(self._as_size, shape))

    def _as_size(self, dim: Dim) -> Size:
        if dim is None:
            return self._values.symbols.fresh()
        return dim if isinstance(dim, str) else operator.index(dim)


class _OpFactory:
    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return lambda *inputs, **options: self._builder.make_node(op_type, inputs, **options)
