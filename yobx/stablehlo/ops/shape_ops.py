"""Ops that move elements without looking at them: broadcasts, reshapes, transposes, concatenation and iota."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from yobx.lowering.terms import Term, arange, concat, node, product
from yobx.stablehlo.graph import Op
from yobx.stablehlo.ops.common import built_in, formula, on_each_part
from yobx.stablehlo.translation.scope import Broadcast, Entry, Scope, onnx_dtype
from yobx.stablehlo.translation.size_tables import always_equal
from yobx.stablehlo.translation.sizes import Size


def result_shape(sts: Scope, op: Op) -> list[Size]:
    """Returns the shape of the op's result. The dynamic form of an op has that shape as its last input."""
    static = op.outputs[0].shape
    given = sts.sizes(op.inputs[-1]) if None in static else static
    return [size if known is None else known for size, known in zip(given, static, strict=True)]  # type: ignore[misc]


def _placed(sts: Scope, x: Term, axes: Sequence[int | None], shape: Sequence[Size]) -> Entry:
    """Broadcasts `x` to `shape`, with each of its axes at the place in `axes`. An axis of size 1 may have None."""
    placed = {axis: to for axis, to in enumerate(axes) if to is not None}
    if x.known is not None:  # The passes expect a bias or a scale without leading axes of size 1.
        placed = {axis: to for axis, to in placed.items() if x.static_size(axis) != 1}
    if dropped := [axis for axis in range(x.rank) if axis not in placed]:
        x = node("Squeeze", x, dropped)
    targets = list(placed.values())
    if targets != sorted(targets):
        x = x.transpose(*np.argsort(targets).tolist())
    # Any other value keeps the leading axes of size 1, since the passes match its axes with those of the next op.
    first = min(targets, default=len(shape)) if x.known is not None or not targets else 0
    if added := [axis - first for axis in range(first, len(shape)) if axis not in targets]:
        x = node("Unsqueeze", x, added)
    return sts.broadcast(x, shape)


def _moved(sts: Scope, op: Op, axes: Sequence[int | None], shape: Sequence[Size]) -> Entry:
    """As `_placed`, for the op's first input, which may itself be a broadcast."""
    x = sts.unbroadcast(op.inputs[0])
    return _placed(sts, x, axes[len(axes) - x.rank :], shape)


@built_in("broadcast_in_dim", "dynamic_broadcast_in_dim")
def convert_broadcast(sts: Scope, op: Op) -> Entry:
    return _moved(sts, op, op.attributes["broadcast_dimensions"], result_shape(sts, op))


@built_in("reshape", "dynamic_reshape")
def convert_reshape(sts: Scope, op: Op) -> Entry | Term:
    (x, *_), (y,), shape = op.inputs, op.outputs, result_shape(sts, op)
    old, new = ([axis for axis, size in enumerate(tensor.shape) if size != 1] for tensor in (x, y))
    before = sts.shape(x)
    # With one dynamic size among otherwise equal ones, the number of elements shows that it is equal too.
    is_forced = [x.shape[axis] for axis in old] == [y.shape[axis] for axis in new] and x.shape.count(None) < 2
    if (is_forced and 0 not in x.shape) or [before[axis] for axis in old] == [shape[axis] for axis in new]:
        targets = dict(zip(old, new, strict=True))
        for axis, to in targets.items():
            shape[to] = before[axis]
        for axis in range(x.rank):  # An axis of size 1 stays if its place is free.
            following = targets.get(axis - 1, -2) + 1 if axis else 0
            if axis not in targets and 0 <= following < y.rank and following not in new:
                targets[axis] = following
        return _moved(sts, op, [targets.get(axis) for axis in range(x.rank)], shape)
    if (small := sts.unbroadcast(x)).rank == 0:
        return sts.broadcast(small, shape)
    return sts.with_shape(sts.term(x).reshape(*(_merged(sts, sts.term(x), size) for size in shape)), shape)


def _merged(sts: Scope, x: Term, size: Size) -> Term | int:
    """Reads a size from the axes of `x` whose product it is, if any. The builder then knows how they relate."""
    if isinstance(size, int):
        return size
    shape = sts.shape_of(x)
    for first, last in sorted(combinations(range(x.rank + 1), 2), key=lambda run: run[1] - run[0]):
        if always_equal(math.prod(shape[first:last]), size):
            return product([x.size(axis) for axis in range(first, last)])
    return sts.scalar(size)


@built_in("transpose")
def convert_transpose(sts: Scope, op: Op) -> Entry | Term:
    perm, entry = op.attributes["permutation"], sts.entry(op.inputs[0])
    if isinstance(entry, Broadcast):
        return _moved(sts, op, np.argsort(perm).tolist(), [entry.shape[axis] for axis in perm])
    return sts.term(op.inputs[0]).transpose(*perm)


@built_in("iota", "dynamic_iota")
def convert_iota(sts: Scope, op: Op) -> Entry:
    axis, shape = op.attributes["iota_dimension"], result_shape(sts, op)
    steps = sts.with_shape(arange(sts.scalar(shape[axis])), [shape[axis]])
    return _placed(sts, steps.cast(onnx_dtype(op.outputs[0])), [axis], shape)


@formula("concatenate")
def convert_concatenate(op: Op, *parts: Term) -> Term:
    return concat(parts, op.attributes["dimension"])


@built_in("reverse")
def convert_reverse(sts: Scope, op: Op) -> Term:
    x = sts.term(op.inputs[0])
    for axis in op.attributes["dimensions"]:
        x = sts.flipped(x, axis)
    return x


on_each_part("broadcast_in_dim", "dynamic_broadcast_in_dim", "reshape", "dynamic_reshape", "transpose")
on_each_part("concatenate", "reverse")
