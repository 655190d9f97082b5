"""The builder: adds nodes to an onnx-ir graph, inferring and folding as it goes."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from yobx._errors import ArgumentError, UnknownDtype
from yobx.builder import folding
from yobx.builder.dtypes import INT64, as_array, as_dtype
from yobx.builder.export import export
from yobx.builder.facts import PROBE, Call, Fact, Node
from yobx.builder.inference import Type, infer
from yobx.builder.operands import fingerprint, ir_attribute, normalised_attributes, typed_operands
from yobx.builder.protocol import CONVERTER_OPSET, Dim, OpFactory, Shape
from yobx.builder.provenance import Mark, Origin
from yobx.builder.schemas import RANDOM, find_schema
from yobx.builder.symbols import Sizes
from yobx.builder.values import Names, Values

_ML_OPSET = 3


@dataclass
class Model:
    """What a graph shares with its subgraphs."""

    opsets: dict[str, int]
    values: Values = field(default_factory=Values)
    node_names: Names = field(default_factory=Names)
    warnings: dict[str, None] = field(default_factory=dict)
    origin: Origin | None = None
    #: Whether nothing has changed since the dead nodes were removed.
    is_pruned: bool = False
    #: What each Probe stands for, by its number. None unless the graph is built to be probed.
    marks: list[Mark] | None = None


class GraphBuilder:
    """Implements `GraphBuilderExtendedProtocol`, where its methods are described, and adds `to_onnx`.

    `originating_from` and `mark` serve yobx's own walks, and are not public.
    """

    def __init__(self, opset: int = CONVERTER_OPSET) -> None:
        self._model = Model({"": opset})
        self._graph = ir.Graph([], [], nodes=[])
        #: Each input with the shape that was declared for it, which `annotate` does not narrow.
        self._inputs: list[tuple[Fact, Sizes | None]] = []
        #: Each output, which is the result of an Identity node of its own, with the name that it gets in the file.
        self._outputs: dict[Fact, str] = {}
        self._border_names: set[str] = set()
        #: Results that a later node with the same operands, or the same sizes as its result, can reuse.
        self._computed: ChainMap[Hashable, list[Fact]] = ChainMap()
        #: Where a pass is at work, the node before which new ones go.
        self._anchor: Node | None = None

    @property
    def op(self) -> OpFactory:
        return _Ops(self)

    @property
    def opset(self) -> int:
        return self._model.opsets[""]

    def unique_name(self, prefix: str) -> str:
        return self._model.values.names.unique(prefix)

    def make_tensor_input(self, name: str, dtype: Any, shape: Sequence[Dim] | None) -> str:
        fact = self._model.values.define(name, None if dtype is None else as_dtype(dtype), self._sizes(shape))
        self._graph.inputs.append(fact.value)
        self._inputs.append((fact, fact.shape))
        self._border_names.add(name)
        return name

    def make_tensor_output(self, value: str, *, name: str | None = None) -> str:
        name = name or value
        source = self._model.values[value]
        call = self._call("Identity", "", [source], {}, 1)
        (output,) = self._add(call, [(source.dtype, source.shape)], [self.unique_name(name)], None)
        self._graph.outputs.append(output.value)
        self._outputs[output] = output.name if name in self._border_names else name
        self._border_names.add(self._outputs[output])
        return self._outputs[output]

    def make_initializer(self, name: str, value: Any) -> str:
        return self._model.values.initializer(name, as_array(value)).name

    def constant(self, value: Any, dtype: Any = None) -> str:
        return self._model.values.constant(as_array(value, None if dtype is None else as_dtype(dtype))).name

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
        return self._make_node(op_type, inputs, outputs, domain, name, attributes)

    def _make_node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        outputs: int | Sequence[str] | None,
        domain: str,
        name: str | None,
        attributes: dict[str, Any],
    ) -> Any:
        values = self._model.values
        names = [outputs] if isinstance(outputs, str) else list(outputs) if isinstance(outputs, Sequence) else []
        operands = [(values[x] if x else None) if isinstance(x, str) else x for x in inputs]
        count = outputs if isinstance(outputs, int) else len(names)
        call = self._call(op_type, "" if domain == "ai.onnx" else domain, operands, attributes, count)
        facts = self._place(call, names, name)
        for wanted, fact in zip(names, facts, strict=False):
            if wanted and wanted != fact.name:
                values.alias(wanted, fact)
        results = names or [fact.name for fact in facts]
        return results[0] if len(results) == 1 else tuple(results)

    def get_type(self, value: str) -> np.dtype[Any]:
        dtype = self._model.values[value].dtype
        if dtype is None:
            raise UnknownDtype(f"the dtype of {value!r} is unknown: state it with g.annotate(value, dtype=...)")
        return dtype

    def get_rank(self, value: str) -> int | None:
        shape = self._model.values[value].shape
        return None if shape is None else len(shape)

    def get_shape(self, value: str) -> Shape | None:
        return self._model.values[value].shape

    def get_constant(self, value: str) -> np.ndarray | None:
        fact = self._model.values[value]
        return fact.reader()() if fact.is_constant else None

    def annotate(self, value: str, *, dtype: Any = None, shape: Sequence[Dim] | None = None) -> None:
        fact = self._model.values[value]
        if fact.dtype is None and dtype is not None:
            fact.dtype = as_dtype(dtype)
        # What a branch knows about a value from outside holds only where the branch is taken.
        if shape is None or fact.value.graph is not self._graph:
            return
        if fact.shape is None:
            fact.shape = self._sizes(shape)
        else:
            pairs = zip(fact.shape, shape, strict=True)
            fact.shape = tuple(new if isinstance(new, int) and isinstance(old, str) else old for old, new in pairs)

    def make_subgraph(self) -> GraphBuilder:
        body = GraphBuilder()
        body._model = self._model
        body._computed = self._computed.new_child()
        return body

    @contextmanager
    def originating_from(self, origin: Origin | None) -> Iterator[None]:
        outer, self._model.origin = self._model.origin, origin
        try:
            yield
        finally:
            self._model.origin = outer

    def mark(self, value: str, mark: Mark) -> None:
        if (marks := self._model.marks) is not None:
            domain, op_type = PROBE.split("::")
            self.make_node(op_type, [value], domain=domain, number=len(marks))
            marks.append(mark)

    def warn(self, message: str) -> None:
        self._model.warnings[message] = None

    def to_onnx(self) -> onnx.ModelProto:
        """The model as built so far, without the nodes and initializers that no output needs."""
        return export(self).to_proto()

    def _sizes(self, shape: Sequence[Dim] | None) -> Sizes | None:
        if shape is None:
            return None
        fresh = self._model.values.symbols.fresh
        return tuple(fresh() if s is None else s if isinstance(s, str) else operator.index(s) for s in shape)

    def _call(self, op_type: str, domain: str, operands: list[Any], attributes: dict[str, Any], count: int) -> Call:
        values = self._model.values
        version = self._model.opsets.setdefault(domain, _ML_OPSET if domain == "ai.onnx.ml" else 1)
        schema = find_schema(op_type, domain, version)
        if schema is None and not domain:
            raise ArgumentError(f"ONNX has no operator {op_type!r} in opset {version}")
        while operands and operands[-1] is None:
            operands.pop()
        inputs = typed_operands(op_type, schema, operands, values.constant)
        settings = normalised_attributes(op_type, schema, attributes)
        call = Call(op_type, domain, inputs, settings, count, schema, values.symbols)
        call.count = count or _result_count(call)
        return call

    def _place(self, call: Call, names: list[str], node_name: str | None, node: Node | None = None) -> list[Fact]:
        """The call's results: known ones if possible, else those of `node`, else those of a new node."""
        key = _identity(call)
        if key in self._computed:
            return self._computed[key]
        values = self._model.values
        facts = [values[name] for name in node.results] if node is not None else []
        types = [(fact.dtype, fact.shape) for fact in facts] or infer(call)
        if node is None and (bounds := folding.pieces_of_sizes(call, types)):
            cuts = (self._call("Slice", "", [call.fact(0), [start], [end]], {}, 1) for start, end in bounds)
            return [self._place(cut, [], node_name)[0] for cut in cuts]
        known = self._fold(call, types[0]) if call.count == 1 and not call.domain else None
        if isinstance(known, Fact):
            return [known]
        sizes_key = (types[0], known) if isinstance(known, tuple) else None
        if sizes_key in self._computed:
            return self._computed[sizes_key]
        facts = facts or self._add(call, types, names, node_name)
        if isinstance(known, tuple):
            facts[0].symbolic = known
            self._computed[sizes_key] = facts
        elif known is not None:
            facts[0].recipe = known
        if key is not None:
            self._computed[key] = facts
        return facts

    def _fold(self, call: Call, result: Type) -> Fact | Sizes | Callable[[], np.ndarray] | None:
        """A value that equals the result, or else its elements as symbols, or else a recipe for it."""
        values = self._model.values
        if call.op_type == "Constant":
            return values.constant(as_array(next(iter(call.attributes.values()))))
        if (operand := folding.unchanged_operand(call, result)) is not None:
            return operand
        constant = folding.constant_result(call, result)
        if constant is not None:
            return values.constant(constant) if isinstance(constant, np.ndarray) else constant
        elements = folding.symbolic_result(call, result)
        if elements is None or any(isinstance(element, str) for element in elements):
            return elements
        return values.constant(np.array(elements, result[0] or INT64).reshape([*map(int, result[1] or ())]))

    def _add(self, call: Call, types: list[Type], names: list[str], given_name: str | None) -> list[Fact]:
        model, origin = self._model, self._model.origin
        node_name = model.node_names.unique(given_name or (origin.path if origin else call.op_type))
        names = [name or self.unique_name(node_name) for name in names or [""] * call.count]
        facts = [model.values.define(name, *type_) for name, type_ in zip(names, types, strict=True)]
        attributes = [
            ir.AttrGraph(key, value._graph)
            if isinstance(value, GraphBuilder)
            else ir_attribute(key, value, call.schema)
            for key, value in call.attributes.items()
        ]
        inputs = [fact.value if fact else None for fact in call.inputs]
        node = Node(call.domain, call.op_type, inputs, attributes, outputs=[f.value for f in facts], name=node_name)
        node.kind = f"{call.domain}::{call.op_type}" if call.domain else call.op_type
        node.bodies = [value for value in call.attributes.values() if isinstance(value, GraphBuilder)]
        node.origin, node.given_name, node.settings, model.is_pruned = origin, given_name, call.attributes, False
        if self._anchor is None:
            self._graph.append(node)
        else:
            self._graph.insert_before(self._anchor, node)
        return facts


class _Ops:
    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return lambda *inputs, **options: self._builder.make_node(op_type, inputs, **options)


def _result_count(call: Call) -> int:
    if call.domain or call.schema is None:
        return 1
    if call.op_type == "Split":
        return call.attributes.get("num_outputs") or (call.has(1) and call.fact(1).size) or 1
    for name, extra in (("then_branch", 0), ("body", call.op_type == "Loop")):
        if name in call.attributes:
            return len(call.attributes[name]._outputs) - extra
    return max(call.schema.definition.min_output, 1)


def _identity(call: Call) -> Hashable:
    """Equal for calls that give equal results; None for a call that must run even so."""
    if call.schema is None or call.op_type in RANDOM:
        return None
    settings = tuple((name, fingerprint(value)) for name, value in call.attributes.items())
    return call.op_type, call.count, tuple(call.inputs), settings
