"""Fake quantisation, and weights that are stored in 8 bits.

Fake quantisation becomes QuantizeLinear and DequantizeLinear where `lowering.quantization` can write those. The rest
follows TensorFlow step by step, since a different rounding moves a value by a whole level.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.lowering.quantization import Grid, Quantizer, fake_quantize, grid_of, nudged_range
from yobx.lowering.terms import Term, where
from yobx.tensorflow.analysis.nested_functions import before_identities
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, run_eagerly
from yobx.tensorflow.registry import Match, built_in, matcher

_FAKE_QUANT_OPS = ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")


def _range(op: Op, x: Term, limits: tuple[Term, ...]) -> tuple[Term, Term]:
    """Returns the range to quantise: the op's `limits` inputs if it has them, and else its attributes."""
    low, high = limits or (x.constant(op.get_attr(name)) for name in ("min", "max"))
    return low, high


def _levels(op: Op) -> tuple[int, int]:
    return int(op.get_attr("narrow_range")), 2 ** op.get_attr("num_bits") - 1


def _as_pair(
    op: Op, x: Term, settings: Sequence[Term], grid: Grid | None, rounding: Callable[[Term], Term]
) -> Term | None:
    """Writes the op as a pair on `grid`, if that gives its values. `settings` are its inputs after `x`."""
    values = [term.known for term in settings]
    if grid is None or op.inputs[0].dtype != tf.float32 or any(value is None for value in values):
        return None
    try:
        return fake_quantize(x, Quantizer(grid, lambda data: run_eagerly(op, [data, *values])[0], rounding))
    except tf.errors.InvalidArgumentError:  # The op may lie in a branch that is never taken.
        return None


@formula(*_FAKE_QUANT_OPS)
def convert_fake_quantization(op: Op, x: Term, *limits: Term) -> Term:
    low, high = _range(op, x, limits)
    nudged_low, nudged_high, step, inverse = nudged_range(low, high, *_levels(op))
    zero = (-nudged_low * inverse + 0.5).floor()

    def rounding(x: Term) -> Term:
        shifted = x.clip(nudged_low, nudged_high) - nudged_low
        # One of the three kernels divides. That changes the last bit, which decides a tie.
        in_steps = shifted / step if op.type == "FakeQuantWithMinMaxVars" else shifted * inverse
        return (in_steps - zero + 0.5).floor() * step

    first, last = _levels(op)
    is_void = low.equals(0) & high.equals(0)
    steps, zero_points = step, zero + first
    if x.known is not None:  # A channel of weights that has no range is all zeros, which any step gives.
        steps, zero_points = where(is_void, 1, steps), where(is_void, (first + last + 1) // 2, zero_points)
    pair = _as_pair(op, x, limits, grid_of(x, steps.known, zero_points.known, first, last, -1), rounding)
    return where(is_void, 0, rounding(x)) if pair is None else pair


@formula(*(f"{op_type}Gradient" for op_type in _FAKE_QUANT_OPS))
def convert_fake_quantization_gradient(op: Op, dy: Term, x: Term, *limits: Term) -> list[Term]:
    low, high = _range(op, x, limits)
    # For a range of zero width, the nudged limits are NaN, and so the whole gradient passes through.
    nudged_low, nudged_high, _, _ = nudged_range(low, high, *_levels(op))
    shares = [where(is_beyond, dy, 0) for is_beyond in (x < nudged_low, x > nudged_high)]
    totals = [share.reshape(x.count / low.count, low.shape).sum(0) for share in shares]
    return [where((x < nudged_low) | (x > nudged_high), 0, dy), *totals]


def _along_axis(limit: Term, x: Term, axis: int) -> Term:
    """Reshapes a limit to broadcast along one axis of `x`. Axis -1 means one limit for the whole tensor."""
    if axis == -1:
        return limit.reshape()
    trailing_ones = [1] * (x.rank - axis - 1)
    return limit.reshape(limit.count, *trailing_ones)


@formula("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def convert_quantize_and_back(op: Op, x: Term, low: Term, high: Term, bits: Term | None = None) -> Term:
    settings = [low, high] if bits is None else [low, high, bits]
    levels = x.constant(2) ** (x.constant(op.get_attr("num_bits")) if bits is None else bits.cast(x.dtype))
    first, last = levels * 0, levels - 1
    if op.get_attr("signed_input"):
        first, last = int(op.get_attr("narrow_range")) - levels / 2, levels / 2 - 1
    axis, is_given = op.get_attr("axis"), op.get_attr("range_given")
    if not is_given:
        rows = x.reshape(1, x.count) if axis == -1 else x.move(axis, 0)[..., None]
        low, high = rows.min(*range(1, rows.rank)), rows.max(*range(1, rows.rank))
    low, high = _along_axis(low, x, axis), _along_axis(high, x, axis)
    from_low, from_high = (where(q * y > 0, q / y, np.finfo(x.dtype).max) for q, y in ((first, low), (last, high)))
    is_low = from_low < from_high
    scale, step = where(is_low, from_low, from_high), where(is_low, low / first, high / last)

    def rounding(x: Term) -> Term:
        return ((x * scale + 0.5).floor() if attribute(op, "round_mode") == "HALF_UP" else (x * scale).round()) * step

    if not is_given:
        return rounding(x)
    pair = _as_pair(op, x, settings, grid_of(x, step.known, 0, first.known, last.known, axis), rounding)
    if pair is not None:
        return pair
    return rounding(x.clip(where(is_low, low, first * step), where(is_low, last * step, high)))


@built_in("Dequantize")
def convert_dequantize(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    raise ConversionError("only constant weights convert, and not quantised activations")


@matcher("Dequantize")
def match_quantized_weights(op: Op) -> Match | None:
    """Matches a constant. Where all its elements share one range, the file keeps the 8 bits, with a table of levels."""
    constant = before_identities(op.inputs[0])
    stored = tf.make_ndarray(constant.op.get_attr("value")) if constant.op.type == "Const" else None
    if stored is None:
        return None

    def convert(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
        limits = [g.get_constant(sts[limit.name]) for limit in op.inputs[1:]]
        if any(limit is None for limit in limits):
            raise ConversionError("its range must be constant")
        name = g.unique_name(constant.op.name)
        if stored.itemsize > 1 or op.get_attr("axis") != -1:
            return g.make_initializer(name, run_eagerly(op, [stored, *limits])[0])
        (levels,) = run_eagerly(op, [np.arange(256, dtype=np.uint8).view(stored.dtype), *limits])
        return g.op.Gather(g.constant(levels), g.op.Cast(g.make_initializer(name, stored.view(np.uint8)), to=np.int32))

    return Match([op], op.inputs[1:], convert)
