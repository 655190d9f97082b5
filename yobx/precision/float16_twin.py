"""Makes onnxruntime's CPU provider compute as a float16 device does.

    Mul(a, b) on float16    becomes   float16(Mul(float32(a), float32(b)))

The provider lacks most float16 kernels, and runs whole chains of such nodes in float32. That hides overflow and
rounding. It leaves a model's own Casts in place, so in this twin each result is rounded.
"""

from __future__ import annotations

from onnx import NodeProto

from yobx.builder.dtypes import FLOAT16, FLOAT32
from yobx.builder.export import ExportedModel
from yobx.builder.onnx_io.importer import bodies_of
from yobx.builder.schemas import REARRANGING
from yobx.precision.graph_index import GraphIndex
from yobx.precision.rewriter import Rewriter

_EXACT = REARRANGING | {"Cast", "CastLike", "Concat", "Identity", "DequantizeLinear", "QuantizeLinear"}


def float16_twin(model: ExportedModel) -> ExportedModel | None:
    """Returns the model with each float16 result rounded, or None if it has no float16 arithmetic."""
    writer = _TwinWriter(GraphIndex(model))
    return writer.run() if any(map(writer.rounds, writer.index.nodes)) else None


class _TwinWriter(Rewriter):
    def rounds(self, node: NodeProto) -> bool:
        if node.op_type in _EXACT or bodies_of(node):
            return False
        # Sequences, and the results of unknown operators, have no dtype.
        operands, results = ([self.index.dtypes[x] for x in names if x] for names in (node.input, node.output))
        return all(dtype is not None for dtype in (*operands, *results)) and FLOAT16 in operands and FLOAT16 in results

    def rewrite(self, node: NodeProto) -> None:
        if not self.rounds(node):
            return self.keep(node)
        node.input[:] = [self.cast(x, FLOAT32) if self.index.dtypes[x] == FLOAT16 else x for x in node.input]
        unrounded = {y: self.new_name(f"{y}_float32") for y in node.output if self.index.dtypes[y] == FLOAT16}
        node.output[:] = [unrounded.get(y, y) for y in node.output]
        self.keep(node)
        for y, name in unrounded.items():
            self.cast(name, FLOAT16, result=y)
        return None
