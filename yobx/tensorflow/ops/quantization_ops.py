"""Fake quantisation, step by step as TensorFlow does it, since one rounding elsewhere moves a value a whole level."""

from __future__ import annotations

import numpy as np

from yobx.builder.lowering.arithmetic import round_half_away
from yobx.builder.lowering.terms import Term, call, where
from yobx.tensorflow.ops.common import Op, attribute, formula

_FORMS = ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")


def _range(op: Op, x: Term, given: tuple[Term, ...]) -> tuple[Term, Term]:
    low, high = given or (x.constant(op.get_attr(name)) for name in ("min", "max"))
    return low, high


def _nudged(op: Op, low: Term, high: Term) -> tuple[Term, Term, Term, Term]:
    """The range, moved so that zero is a level; the step between levels, and its inverse."""
    first, last = int(op.get_attr("narrow_range")), 2 ** op.get_attr("num_bits") - 1
    step = (high - low) / (last - first)
    zero = call(round_half_away, (first - low / step).clip(first, last))
    return (first - zero) * step, (last - zero) * step, step, (last - first) / (high - low)


@formula(*_FORMS)
def convert_fake_quantization(op: Op, x: Term, *given: Term) -> Term:
    low, high = _range(op, x, given)
    least, most, step, inverse = _nudged(op, low, high)
    zero = (-least * inverse + 0.5).floor()
    result = ((x.clip(least, most) - least) * inverse - zero + 0.5).floor() * step
    return where(low.equals(0) & high.equals(0), 0, result)


@formula(*(f"{form}Gradient" for form in _FORMS))
def convert_fake_quantization_gradient(op: Op, dy: Term, x: Term, *given: Term) -> list[Term]:
    low, high = _range(op, x, given)
    least, most, _, _ = _nudged(op, low, high)  # They are NaN for a range of nothing, which lets everything through.
    shares = [where(is_beyond, dy, 0) for is_beyond in (x < least, x > most)]
    totals = [share.reshape(x.count / low.count, low.shape).sum(0) for share in shares]
    return [where((x < least) | (x > most), 0, dy), *totals]


@formula("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def convert_quantize_and_back(op: Op, x: Term, low: Term, high: Term, bits: Term | None = None) -> Term:
    levels = x.constant(2) ** (x.constant(op.get_attr("num_bits")) if bits is None else bits.cast(x.dtype))
    first, last = levels * 0, levels - 1
    if op.get_attr("signed_input"):
        first, last = int(op.get_attr("narrow_range")) - levels / 2, levels / 2 - 1
    axis, is_given = op.get_attr("axis"), op.get_attr("range_given")
    if not is_given:
        rows = x.reshape(1, x.count) if axis == -1 else x.move(axis, 0)[..., None]
        low, high = rows.min(*range(1, rows.rank)), rows.max(*range(1, rows.rank))
    low, high = (y.reshape(*([] if axis == -1 else [y.count, *[1] * (x.rank - axis - 1)])) for y in (low, high))
    from_low, from_high = (where(q * y > 0, q / y, np.finfo(x.dtype).max) for q, y in ((first, low), (last, high)))
    is_low = from_low < from_high
    scale, step = where(is_low, from_low, from_high), where(is_low, low / first, high / last)
    if is_given:
        x = x.clip(where(is_low, low, first * step), where(is_low, last * step, high))
    return ((x * scale + 0.5).floor() if attribute(op, "round_mode") == "HALF_UP" else (x * scale).round()) * step
