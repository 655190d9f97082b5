"""Quantised ops whose kernels round on the way, or ignore the scales. These converters repeat them in int64."""

from __future__ import annotations

import math

from yobx.builder.dtypes import FLOAT64, INT64
from yobx.lowering import arithmetic
from yobx.lowering.iteration import loop
from yobx.lowering.terms import Term, call, maximum, product, where
from yobx.tflite.graph import Op, Tensor
from yobx.tflite.ops.common import activated, in_fixed_point
from yobx.tflite.ops.math_ops import COMPARISONS
from yobx.tflite.translation.fixed_point import divided, rescaled_wrapping
from yobx.tflite.translation.quantization import scale_of

_SIGNED_TYPES = ("INT8", "INT16")


@in_fixed_point(*COMPARISONS, types=("UINT8", *_SIGNED_TYPES))
def convert_comparison(op: Op, *operands: Term) -> Term:
    """The kernels round both numbers to multiples of 1 / 256. Those that order int16 compare the bare levels."""
    if op.inputs[0].type == "INT16" and op.type not in ("EQUAL", "NOT_EQUAL"):
        return COMPARISONS[op.type](*operands)
    return COMPARISONS[op.type](*map(_comparable, operands, op.inputs))


def _comparable(levels: Term, tensor: Tensor) -> Term:
    """Returns the levels in steps of 1 / 256, with the overflow that the kernels have for a scale above 1.

    They then shift right by a negative count, of which a CPU reads only the low bits.
    """
    x, scale = (levels.int64() - tensor.zero_point) * 256, scale_of(tensor)
    if scale <= 1:
        return rescaled_wrapping(x, scale)
    x.g.warn("LiteRT's comparisons overflow for a quantised operand with a scale above 1. The file does the same.")
    fraction, exponent = math.frexp(scale)
    x, bits = rescaled_wrapping(x, fraction), -exponent % 64
    if bits < 32:
        return divided(x, 2**bits)
    return call(arithmetic.floor_div, x, x.constant(2 ** (bits - 32))) + (x >= 0).int64()


@in_fixed_point("DIV", types=("UINT8", *_SIGNED_TYPES))
def convert_division(op: Op, *operands: Term) -> Term:
    """For a tiny quotient, the kernels shift right by 32 bits or more, which a CPU takes for 32 bits fewer."""
    x, y = (levels.float32() - tensor.zero_point for levels, tensor in zip(operands, op.inputs, strict=True))
    factor = scale_of(op.inputs[0]) / scale_of(op.inputs[1])
    _, exponent = math.frexp(factor / scale_of(op.outputs[0]))
    x.g.warn("LiteRT's quantised DIV saturates for some quotients below one step. The file does the same.")
    signed = x * y.sign()
    is_tiny = _leading_bit(abs(y)) - _leading_bit(maximum(signed, -1 - signed)) > exponent + 1
    return activated(op, x / y * where(is_tiny, x.constant(factor * 2**32), factor))


def _leading_bit(whole: Term) -> Term:
    """Returns the place of the highest bit of a whole float, and -1 for 0."""
    return ((whole + 0.75).log() / math.log(2)).floor()


@in_fixed_point("FLOOR_DIV", "FLOOR_MOD", "NEG", types=_SIGNED_TYPES)
def convert_on_bare_levels(op: Op, x: Term, y: Term | None = None) -> Term:
    return -x if y is None else call(arithmetic.floor_div if op.type == "FLOOR_DIV" else arithmetic.floor_mod, x, y)


@in_fixed_point("REDUCE_PROD", types=_SIGNED_TYPES)
def convert_product(op: Op, x: Term, axes: Term) -> Term:
    """The kernel multiplies one level at a time. It scales and rounds after each, so that nothing overflows."""
    source, result = op.inputs[0], op.outputs[0]
    reduced = sorted({axis % x.rank for axis in axes.known_ints("the axes")}) if x.rank else []
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    count = x.constant(1, INT64) * product([x.size(axis) for axis in reduced])
    rows = (x.float64() - source.zero_point).transpose(*reduced, *kept).reshape(count, *map(x.size, kept))

    factor = scale_of(source) / x.constant(scale_of(result), FLOAT64) ** (1 / maximum(count, 1).float64())
    last_bit = factor.constant(2) ** ((factor.log() / math.log(2)).floor() - 14)
    factor = (factor / last_bit + 0.5).floor() * last_bit  # The kernel keeps 15 bits of it.

    def step(index: Term, total: Term) -> list[Term]:
        return [(total * padded.take(index + 1) * factor + 0.5).floor()]

    padded = rows.pad(0, 0, 1, 1)  # The last step only scales.
    (total,) = loop(count, [padded.take(0)], step)
    levels = where(count.equals(0), round(1 / scale_of(result)), total) + result.zero_point
    sizes = [1 if axis in reduced else x.size(axis) for axis in (range(x.rank) if op.option("keepDims") else kept)]
    return levels.clip(*result.levels).cast(result.dtype).reshape(*sizes)
