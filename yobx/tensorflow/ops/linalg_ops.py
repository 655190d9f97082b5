"""Matrix products."""

from __future__ import annotations

import string

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.lowering.axes import known_rank, size_of, vector
from yobx.tensorflow.bindings import numpy_dtype
from yobx.tensorflow.ops.common import Builder, State, attribute, operands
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
    return einsum(g, attribute(op, "equation"), operands(sts, op))


def einsum(g: Builder, equation: str, inputs: list[str]) -> str:
    left, _, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(set(labels := result.replace("...", ""))) < len(labels):
        raise ConversionError("its result repeats a label, which ONNX's Einsum does not allow")
    # Spell each ellipsis out, since ONNX wants them all to have one rank.
    widths = [known_rank(g, x) - len(t) + 3 if "..." in t else 0 for x, t in zip(inputs, terms, strict=True)]
    batch = "".join(map(chr, range(256, 256 + max(widths))))
    if len(inputs) == 2:
        inputs = _broadcast_ellipses(g, inputs, terms, widths)
    terms = [term.replace("...", batch[len(batch) - width :]) for term, width in zip(terms, widths, strict=True)]
    used = dict.fromkeys("".join(terms))
    if len(used) > len(string.ascii_lowercase):
        raise ConversionError("it has more labels than ONNX's Einsum has letters")
    letters = str.maketrans(dict(zip(used, string.ascii_lowercase, strict=False)))
    return g.op.Einsum(*inputs, equation=f"{','.join(terms)}->{result.replace('...', batch)}".translate(letters))


def _broadcast_ellipses(g: Builder, inputs: list[str], terms: list[str], widths: list[int]) -> list[str]:
    """Expands the first operand where the second may be larger: ONNX infers a label's size from its first use."""
    (x, y), starts = inputs, [term.find("...") for term in terms]
    sizes: list[int | str] = [1] * known_rank(g, x)
    for back in range(1, min(widths) + 1):
        mine, theirs = (start + width - back for start, width in zip(starts, widths, strict=True))
        size, other = (g.get_shape(x) or ())[mine], (g.get_shape(y) or ())[theirs]
        if size is None or size != other:
            sizes[mine] = size_of(g, y, theirs)
    return [g.op.Expand(x, vector(g, sizes)) if any(isinstance(size, str) for size in sizes) else x, y]
