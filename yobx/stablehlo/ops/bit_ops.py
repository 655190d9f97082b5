"""Shifts, counts of bits, bitcasts, and XLA's own generator of random bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL, is_float
from yobx.lowering import bits
from yobx.lowering.philox import Philox, from_words, to_words
from yobx.lowering.terms import Term, arange, concat, minimum, product
from yobx.lowering.threefry import threefry
from yobx.stablehlo.graph import Op, Tensor
from yobx.stablehlo.ops.common import built_in, elementwise, on_complex, register_elementwise
from yobx.stablehlo.ops.shape_ops import result_shape
from yobx.stablehlo.translation.scope import Entry, Scope, onnx_dtype
from yobx.stablehlo.translation.sizes import Size

#: The ends of the paths of JAX's own bitcasts, which read at most the sign of a NaN.
_IGNORE_PAYLOADS = ("/nextafter", "/signbit/bitcast_convert_type", "/frexp/bitcast_convert_type")


def _logical_shift(shift: Callable[[Term, Term], Term], x: Term, amount: Term) -> Term:
    """Shifts the bits as unsigned ones. An amount that is negative, or not below the width, gives 0."""
    width, amount = 8 * x.dtype.itemsize, bits.unsigned(amount)
    if amount.known is not None and (amount.known < width).all():
        return shift(bits.unsigned(x), amount).cast(x.dtype)
    return (shift(bits.unsigned(x), amount % width) * (amount < width).cast(amount.dtype)).cast(x.dtype)


def _arithmetic_shift(x: Term, amount: Term) -> Term:
    """Shifts right, and repeats the highest bit even in an unsigned dtype. An amount out of range leaves only that."""
    amount = minimum(bits.unsigned(amount), 8 * x.dtype.itemsize - 1)
    return bits.shift_right(x.cast(f"i{x.dtype.itemsize}"), amount).cast(x.dtype)


register_elementwise(
    {
        "shift_left": partial(_logical_shift, bits.shift_left),
        "shift_right_logical": partial(_logical_shift, bits.shift_right),
        "shift_right_arithmetic": _arithmetic_shift,
        "popcnt": lambda x: bits.count_ones(x).cast(x.dtype),
        "count_leading_zeros": lambda x: bits.count_leading_zeros(x).cast(x.dtype),
    }
)


@elementwise("reduce_precision")
def convert_reduce_precision(op: Op, x: Term) -> Term:
    return bits.reduce_precision(x, op.attributes["exponent_bits"], op.attributes["mantissa_bits"])


@built_in("bitcast_convert")
def convert_bitcast(sts: Scope, op: Op) -> Term:
    x, dtype = sts.term(op.inputs[0]), onnx_dtype(op.outputs[0])
    if BOOL in (x.dtype, dtype) and x.dtype != dtype:
        raise ConversionError("it reads or writes the bits of booleans")
    if is_float(dtype) and x.dtype.itemsize == dtype.itemsize and _is_mantissa(sts, op.inputs[0], dtype):
        unit = 2 ** int(ml_dtypes.finfo(dtype).nmant)
        return (x & (unit - 1)).cast(dtype) * (1 / unit) + 1
    if f"/{op.path}".endswith(_IGNORE_PAYLOADS) and x.dtype.itemsize == dtype.itemsize:
        return bits.from_bits(bits.to_bits(x, x.dtype), dtype)
    return bits.reinterpret(x, x.dtype, dtype)


def _is_mantissa(sts: Scope, x: Tensor, dtype: np.dtype[Any]) -> bool:
    """Whether `x` is the bits of 1.0 with any mantissa, which is how JAX makes a uniform float."""
    joined = x.produced_by("or")
    shift = joined and joined.inputs[0].produced_by("shift_right_logical")
    if joined is None or shift is None:
        return False
    one, amount = (sts.unbroadcast(op.inputs[1]).known for op in (joined, shift))
    layout = ml_dtypes.finfo(dtype)
    if one is None or amount is None:
        return False
    return bool((one.view(dtype) == 1).all() and (amount >= layout.bits - layout.nmant).all())


@built_in("AllocateBuffer")
@on_complex("AllocateBuffer")
def convert_empty(sts: Scope, op: Op) -> Entry | Term:
    (y,), shape = op.outputs, result_shape(sts, op)
    zero = Term(sts.g, sts.g.constant(np.zeros((), onnx_dtype(y))))
    return zero.expand(sts.vector([*shape, 2])) if y.is_complex else sts.broadcast(zero, shape)


@built_in("rng_bit_generator", "dynamic_rng_bit_generator")
def convert_random_bits(sts: Scope, op: Op) -> list[Term]:
    """The state holds a key and a counter. The default algorithm is Philox, as it is on XLA's CPU."""
    state, dtype = sts.term(op.inputs[0]), onnx_dtype(op.outputs[1])
    shape: Sequence[Any] = sts.sizes(op.inputs[1]) if len(op.inputs) > 1 else op.outputs[1].shape
    if state.dtype != np.uint64 or op.inputs[0].shape not in ((2,), (3,)) or dtype.kind not in "iu":
        raise ConversionError("it converts only for integers, from a state of two or three uint64")
    is_wide = dtype.itemsize == 8
    words, count = to_words(state), product(shape) * (2 if is_wide else 1)
    if op.attributes["rng_algorithm"] != "THREE_FRY":
        stream = Philox.from_xla_state(words)
        counter = from_words(stream.skipped(sts.scalar((count + 3) // 4)).counter)[: state.size(0) - 1]
        drawn = stream.words(sts.scalar(count))
    else:
        halves = [count // 2] if is_wide else _halves(shape)
        blocks = sts.scalar(product(halves))
        counter = concat([state[1:2] + blocks.cast(np.uint64), state[2:]])
        drawn = threefry(words[:2], state[1] + arange(blocks).cast(np.uint64))
        drawn = drawn if is_wide else _interleaved(drawn, shape, halves)
    y = (from_words(drawn) if is_wide else drawn).cast(dtype).reshape(sts.vector(shape))
    return [concat([state[:1], counter]), sts.with_shape(y, shape)]


def _halves(shape: Sequence[Size]) -> list[int]:
    """Returns the layout of Threefry's pairs of words: the elements before an axis, the pairs along it, and the rest.

    That axis is the first of even size, or else the longest.
    """
    sizes = [size for size in shape if isinstance(size, int)]
    if len(sizes) < len(shape):
        raise ConversionError("with Threefry its layout depends on which sizes are even, so they must be static")
    sizes = sizes or [1]
    axis = next((axis for axis, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    return [math.prod(sizes[:axis]), (sizes[axis] + 1) // 2, math.prod(sizes[axis + 1 :])]


def _interleaved(words: Term, shape: Sequence[int], halves: Sequence[int]) -> Term:
    before, pairs, after = halves
    rows = words.reshape(before, pairs, after, 2).T.reshape(before, 2 * pairs, after)
    return rows[:, : math.prod(shape) // max(before * after, 1)]
