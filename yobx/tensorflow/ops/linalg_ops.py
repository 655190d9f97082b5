"""Matrix products."""

from __future__ import annotations

import tensorflow as tf

from yobx.builder.axes import known_rank
from yobx.lowering.einsum import einsum
from yobx.lowering.terms import Term
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.bindings import numpy_dtype


@built_in("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def convert_matmul(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    factors = []
    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    for x, flag in zip(operands(sts, op), flags, strict=True):
        if op.get_attr(flag):
            rank = 2 if op.type == "MatMul" else known_rank(g, x)
            x = g.op.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])
        factors.append(g.op.Cast(x, to=numpy_dtype(op.outputs[0].dtype)))
    return g.op.MatMul(*factors)


@formula("Einsum")
def convert_einsum(op: Op, *inputs: Term) -> Term:
    return einsum(attribute(op, "equation"), *inputs)
