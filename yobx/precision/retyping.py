"""Runs nodes in another float dtype, with a Cast wherever a value passes between the two.

The borders of the model, and of its loops and branches, keep their dtypes.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from functools import cache

from onnx import NodeProto

from yobx.builder.dtypes import FLOAT16, FLOAT32, DType
from yobx.builder.export import ExportedModel, Weight
from yobx.builder.onnx_io.importer import bodies_of
from yobx.builder.protocol import SMALL_CONSTANT_SIZE
from yobx.builder.schemas import find_schema
from yobx.precision.graph_index import GraphIndex, kind_of
from yobx.precision.rewriter import Rewriter

#: These operators take either dtype, and give the same.
_INDIFFERENT = frozenset({"Cast", "Shape", "Size"})


def retypable(index: GraphIndex, node: NodeProto, old: DType, new: DType) -> tuple[list[str], list[str]]:
    """Returns the node's operands and results of the `old` dtype that follow its operands into the `new` one."""
    schema = find_schema(node.op_type, node.domain, index.opset)
    if schema is None or any(index.dtypes[name] is None for name in (*node.input, *node.output) if name):
        return [], []

    def among(names: Collection[str], variables: Iterator[str]) -> list[str]:
        pairs = zip(names, variables, strict=True)
        return [
            x for x, kind in pairs if index.dtypes[x] == old and new in schema.allowed[kind] and kind in schema.inputs
        ]

    return (
        among(node.input, map(schema.input_variable, range(len(node.input)))),
        among(node.output, map(schema.output_variable, range(len(node.output)))),
    )


def in_dtype(weight: Weight, dtype: DType) -> Weight:
    return Weight(f"{weight.name}_{dtype}", dtype, weight.shape, lambda: weight.read().astype(dtype))


class Retyper(Rewriter):
    """Moves nodes from the `old` dtype to the `new` one: all that it can, unless a subclass overrides `moves`."""

    def __init__(self, index: GraphIndex, old: DType, new: DType, stored_anew: Collection[str] = ()) -> None:
        """The constants in `stored_anew` are stored in the new dtype even for the nodes that stay."""
        super().__init__(index)
        self._old, self._new = old, new
        self._new_constant = cache(self._store_anew)
        #: For each value that is computed or stored in the new dtype, its name in that dtype.
        self.moved = {name: self._new_constant(name) for name in stored_anew}

    def moves(self, node: NodeProto) -> bool:
        return not bodies_of(node) and node.op_type not in ("DequantizeLinear", "QuantizeLinear")

    def rewrite(self, node: NodeProto) -> None:
        if kind_of(node) in _INDIFFERENT:
            operands, results = [name for name in node.input if name in self.moved], list[str]()
        else:
            operands, results = retypable(self.index, node, self._old, self._new) if self.moves(node) else ([], [])
        node.input[:] = [self._in_new_dtype(x) if x in operands else self._in_own_dtype(x) for x in node.input]
        returned = self.index.returned
        self.moved |= {y: self.new_name(f"{y}_{self._new}") if y in returned else y for y in results}
        node.output[:] = [self.moved.get(y, y) for y in node.output]
        self.keep(node)
        for y in results:
            if y in returned:
                self.cast(self.moved[y], self._old, result=y)
            else:
                self.retype(y, self._new)

    def _in_new_dtype(self, name: str) -> str:
        if name in self.moved:
            return self.moved[name]
        return self._new_constant(name) if name in self.index.constants else self.cast(name, self._new)

    def _in_own_dtype(self, name: str) -> str:
        dtype = self.index.dtypes[name]
        if name not in self.moved or dtype is None or (name in self.index.returned and name in self.index.producers):
            return name
        return self.cast(self.moved[name], dtype)

    def _store_anew(self, name: str) -> str:
        weight = in_dtype(self.index.constants[name], self._new)
        is_large = math.prod(weight.shape) > SMALL_CONSTANT_SIZE
        return self.store_weight(weight) if is_large else self.store(weight.name, weight.read())


def widened(model: ExportedModel) -> ExportedModel:
    """Returns the model with its float16 nodes in float32, which is what integer kernels stand in for."""
    return Retyper(GraphIndex(model), FLOAT16, FLOAT32).run()
