"""Infers the shapes that the file states for its inner values, in `value_info`.

Runtimes rely on a stated shape: onnxruntime folds Shape nodes by it, and plans its buffers. The builder's own shapes
are not safe to state. Some are the framework's claims, and some were taken over from a replaced node. So the shapes are
inferred again, from nothing but what the file holds.

A dynamic size gets no name, even where it is surely an input's axis. tract would take the name for a symbol, and then
refuse to fix the input's size with `set_input_fact`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from yobx._errors import ArgumentError
from yobx.builder.constant_folds import symbolic_result
from yobx.builder.facts import Call, Fact, Node
from yobx.builder.graph_state import GraphState, subgraphs
from yobx.builder.protocol import Dim, Shape
from yobx.builder.schemas import find_schema
from yobx.builder.shape_inference import common_shape, infer
from yobx.builder.symbols import Symbols


def certain_shapes(main: GraphState, nodes: Collection[Node]) -> dict[str, Shape | None]:
    """Returns the shape of each result of `nodes`, with None for each size that is not the same in every run."""
    inference = _Inference(main, nodes)
    inference.visit(main)
    return {name: without_symbols(fact.shape) for name, fact in inference.facts.items()}


def without_symbols(shape: Shape | None) -> Shape | None:
    return None if shape is None else tuple(size if isinstance(size, int) else None for size in shape)


class _Inference:
    def __init__(self, main: GraphState, nodes: Collection[Node]) -> None:
        self._model, self._nodes = main.model, nodes
        self._symbols = Symbols()
        #: A fact of its own for each input and each result. A stored constant needs none.
        self.facts: dict[str, Fact] = {}

    def visit(self, graph: GraphState) -> None:
        for fact, declared_shape in graph.inputs:
            self._define(fact.name, without_symbols(declared_shape))
        for node in graph.nodes():
            if node not in self._nodes:
                continue
            for body in subgraphs(node):
                self.visit(body)
            if node.bodies:
                for name, shape in zip(node.results, self._control_flow_shapes(node), strict=False):
                    self._define(name, shape)
            else:
                self._infer(node)

    def _fact(self, name: str) -> Fact:
        return self.facts.get(name) or self._model.values[name]

    def _define(self, name: str, shape: Sequence[Dim] | None) -> Fact:
        """A size of 0 counts as unknown, since kernels and ONNX's inference disagree on when a result is empty."""
        sizes = None if shape is None else tuple(size or self._symbols.fresh() for size in shape)
        original = self._model.values[name]
        self.facts[name] = Fact(name, original.value, original.dtype, sizes)
        return self.facts[name]

    def _infer(self, node: Node) -> None:
        schema = find_schema(node.op_type, node.domain, self._model.opsets[node.domain])
        operands = [self._fact(name) if name else None for name in node.operands]
        call = Call(node.op_type, node.domain, operands, node.settings, len(node.outputs), schema, self._symbols)
        try:
            types = infer(call)
            elements = symbolic_result(call, types[0]) if call.count == 1 and not call.domain else None
        except ArgumentError:  # The node must fail if it runs, but it may be in a branch that is never taken.
            types, elements = [(None, None)] * call.count, None
        for name, (_, shape) in zip(node.results, types, strict=True):
            self._define(name, shape).symbolic = elements

    def _control_flow_shapes(self, node: Node) -> list[Sequence[Dim] | None]:
        returned = [[self._fact(name).shape for name in body.returned_values()] for body in subgraphs(node)]
        if node.kind == "If":
            return [common_shape(*pair) for pair in zip(*returned, strict=True)]
        if node.kind != "Loop":
            return [None] * len(node.outputs)
        initial = [self._fact(name).shape for name in node.operands[2:]]
        updated, rows = returned[0][1 : 1 + len(initial)], returned[0][1 + len(initial) :]
        # After no iteration, a scan output has 0 for each size that is not static.
        stacked = [None if row is None else [None, *(without_symbols(row) or ())] for row in rows]
        return [*map(common_shape, initial, updated), *stacked]
