"""StableHLO's pad and reduce_window."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from yobx.builder.dtypes import BFLOAT16, BOOL, FLOAT16
from yobx.lowering import reductions
from yobx.lowering.terms import Term, call, maximum, node


def dilate(x: Term, factors: Sequence[Term | int], value: Term) -> Term:
    """Puts `factor - 1` copies of `value` between neighbours along each axis."""
    for axis, factor in enumerate(factors):
        if (factor.known if isinstance(factor, Term) else factor) != 1:
            sizes = x.sizes
            spread = node("Unsqueeze", x, [axis + 1]).pad(axis + 1, 0, factor - 1, value)
            x = spread.reshape(*sizes[:axis], sizes[axis] * factor, *sizes[axis + 1 :])
            x = x.cut(axis, 0, maximum((sizes[axis] - 1) * factor + 1, 0))
    return x


def pad_or_crop(x: Term, before: Sequence[int], after: Sequence[int], value: Term) -> Term:
    """Pads each axis with `value`. A negative amount crops, even into the padding of the other end."""
    if any(pads := [max(amount, 0) for amount in (*before, *after)]):
        x = node("Pad", x, pads, value)
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        x = x.cut(axis, -first if first < 0 else None, last if last < 0 else None)
    return x


def reduce_windows(
    x: Term, start: Term, reduction: str, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Term:
    """Reduces each window, and `start` with it, by "add", "mul", "max", "min", "all" or "any".

    It reduces one axis at a time, so the cost grows with the sum of the window's sizes and not with their product.
    """
    dtype = x.dtype
    if reduction in ("all", "any") or dtype == BOOL:
        x, start = x.cast(BOOL).cast(np.int32), start.cast(BOOL).cast(np.int32)
        reduction = "min" if reduction in ("all", "min", "mul") else "max"
    elif dtype in (FLOAT16, BFLOAT16):
        x, start = x.float32(), start.float32()
    for axis, (size, stride, dilation) in enumerate(zip(sizes, strides, dilations, strict=True)):
        if size == 1:
            x = x.cut(axis, step=stride if stride > 1 else None)
        else:
            firsts = node("Range", 0, maximum(x.size(axis) - (size - 1) * dilation, 0), stride)
            x = _reduce(x.take(firsts[:, None] + np.arange(size) * dilation, axis), reduction, axis + 1)
    return node(reduction.capitalize(), x, start).cast(dtype)


def _reduce(x: Term, reduction: str, axis: int) -> Term:
    axes = x.constant([axis], np.int64)
    if reduction in ("max", "min"):
        return call(reductions.reduce_extreme, f"Reduce{reduction.capitalize()}", x, axes, False)
    return call(reductions.reduce_sum if reduction == "add" else reductions.reduce_prod, x, axes, False)
