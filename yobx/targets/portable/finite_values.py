"""Finds the values that hold neither NaN nor infinity, provided that the inputs do not and that nothing overflows."""

from __future__ import annotations

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import FLOAT16, is_float
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.schemas import REARRANGING
from yobx.targets.portable.selections import readers_of_selections

#: These operators give finite results for all finite operands of ordinary size.
_KEEP_FINITE = REARRANGING | frozenset(
    """Abs Add Atan AveragePool BatchNormalization Cast Ceil Clip Concat ConstantOfShape Conv ConvTranspose Cos CumSum
    DepthToSpace DFT Einsum Elu Erf Floor GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool GridSample
    GroupNormalization GRU HardSigmoid HardSwish Identity InstanceNormalization LayerNormalization LeakyRelu LogSoftmax
    LSTM MatMul Max MaxPool Mean Min Mish Mul Neg Pad PRelu Range ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin
    ReduceSum ReduceSumSquare Relu Resize ReverseSequence RNN Round ScatterElements ScatterND Selu Sigmoid Sign Sin
    Softmax Softplus Softsign SpaceToDepth Sub Sum Tanh TopK Trilu Where""".split()  # noqa: SIM905
)


class FiniteValues:
    """`name in FiniteValues(g)` is true only if that value is surely finite."""

    def __init__(self, g: GraphBuilder, in_int8: bool = False) -> None:
        """`in_int8` says that the convolutions are going to run on integers, and the rest in float32."""
        self._g = g
        self._finite = {"", *editor.inputs(g)}
        may_read_nothing = readers_of_selections(g)
        for part, node in editor.walk(g):
            if node in may_read_nothing and node.kind in ("ReduceMax", "ReduceMean", "ReduceMin"):
                continue
            if not in_int8 and editor.fact(part, node.results[0]).dtype == FLOAT16 and node.kind not in REARRANGING:
                continue  # It overflows on values of ordinary size.
            is_on_integers = in_int8 and node.kind == "Conv"
            if is_on_integers or (_keeps_finite(part, node) and all(name in self for name in node.operands)):
                self._finite.update(node.results)

    def __contains__(self, name: str) -> bool:
        if name in self._finite:
            return True
        fact = editor.fact(self._g, name)
        if fact.dtype is not None and not is_float(fact.dtype):
            return True
        return fact.is_constant and bool(np.isfinite(fact.reader()()).all())


def _keeps_finite(g: GraphBuilder, node: Node) -> bool:
    if node.kind == "DequantizeLinear":
        return True
    if node.kind == "Div":
        divisor = g.get_constant(node.operands[1])
        return divisor is not None and bool(divisor.all())
    if node.kind == "ConstantOfShape":
        return bool(np.isfinite(node.settings.get("value", 0)).all())
    return node.kind in _KEEP_FINITE
