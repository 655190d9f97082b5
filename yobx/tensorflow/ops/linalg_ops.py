"""Matrix products."""

from __future__ import annotations

import string

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.lowering.axes import known_rank
from yobx.tensorflow.bindings import numpy_dtype
from yobx.tensorflow.ops.common import Builder, State, operands
from yobx.tensorflow.registry import built_in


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


@built_in("Einsum")
def convert_einsum(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    inputs = operands(sts, op)
    left, _, result = op.get_attr("equation").decode().replace(" ", "").partition("->")
    terms = left.split(",")
    if len(set(labels := result.replace("...", ""))) < len(labels):
        raise ConversionError("its result repeats a label, which ONNX's Einsum does not allow")
    # Spell each ellipsis out, since ONNX wants them all to have one rank.
    widths = [known_rank(g, x) - len(t) + 3 if "..." in t else 0 for x, t in zip(inputs, terms, strict=True)]
    batch = "".join(map(chr, range(256, 256 + max(widths))))
    terms = [term.replace("...", batch[len(batch) - width :]) for term, width in zip(terms, widths, strict=True)]
    used = dict.fromkeys("".join(terms))
    if len(used) > len(string.ascii_lowercase):
        raise ConversionError("it has more labels than ONNX's Einsum has letters")
    letters = str.maketrans(dict(zip(used, string.ascii_lowercase, strict=False)))
    return g.op.Einsum(*inputs, equation=f"{','.join(terms)}->{result.replace('...', batch)}".translate(letters))
