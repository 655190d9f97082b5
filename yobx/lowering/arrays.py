"""The array ops that TensorFlow and TFLite share. An axis or a size that is a value may be known only at run time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from yobx.builder import axes
from yobx.builder.axes import BEFORE_START, as_int64, known_rank, size_of
from yobx.builder.dtypes import STRING
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering.gather_scatter import gather_in_batches
from yobx.lowering.terms import Term, arange, call, maximum, minimum, node, where


def squeeze(g: Builder, x: str, dropped: Sequence[int]) -> str:
    """Drops the given axes. If none are given, it drops each axis whose size is 1 at run time."""
    return g.op.Squeeze(x, sorted({axes.positive_axis(g, x, axis) for axis in dropped}) or None)


def expand_dims(g: Builder, x: str, axis: str) -> str:
    result = g.op.Unsqueeze(x, g.op.Reshape(as_int64(g, axis), [1]))
    rank = g.get_rank(x)
    if rank is not None:  # The rank is known even where the axis is not.
        g.annotate(result, shape=[None] * (rank + 1))
    return result


def transpose(g: Builder, x: str, perm: str) -> str:
    known, rank = g.get_constant(perm), g.get_rank(x)
    if known is not None:
        return g.op.Transpose(x, perm=known % known.size) if known.size > 1 else x
    if rank is not None and rank < 2:
        return x
    return axes.transpose_at_run_time(g, x, as_int64(g, perm))


def split_by_sizes(g: Builder, x: str, sizes: str, count: int, axis: int) -> Sequence[str]:
    """Splits `x` into `count` parts. A size of -1 takes what the other parts leave."""
    sizes = as_int64(g, sizes)
    known = g.get_constant(sizes)
    if known is None or -1 in known:
        rest = g.op.Sub(size_of(g, x, axis), g.op.ReduceSum(g.op.Max(sizes, 0), keepdims=0))
        sizes = g.op.Where(g.op.Less(sizes, 0), rest, sizes)
    return g.op.Split(x, sizes, axis=axis, outputs=count) if count > 1 else [x]


def gather(g: Builder, x: str, indices: str, axis: int, batch_dims: int) -> str:
    """Works as `tf.gather` does."""
    if batch_dims < 0:
        batch_dims += known_rank(g, indices)
    if batch_dims:
        return gather_in_batches(g, x, as_int64(g, indices), max(axis % known_rank(g, x), batch_dims), batch_dims)
    indices = indices if g.get_type(indices) == np.int32 else as_int64(g, indices)
    return g.op.Gather(x, indices, axis=axes.positive_axis(g, x, axis))


def pad(g: Builder, x: str, paddings: str, value: str | None = None) -> str:
    """Pads with a constant. `paddings` has a (before, after) row for each axis."""
    return x if g.get_rank(x) == 0 else g.op.Pad(x, _onnx_pads(g, paddings), value)


def _onnx_pads(g: Builder, pairs: str) -> str:
    """Reorders (before, after) rows into ONNX's `pads`: every `before`, and then every `after`."""
    return g.op.Reshape(g.op.Transpose(as_int64(g, pairs), perm=[1, 0]), [-1])


def mirror_pad(x: Term, paddings: Term, repeats_edge: bool) -> Term:
    """Pads as `np.pad` does in the mode "symmetric" if `repeats_edge`, and else in the mode "reflect"."""
    if not repeats_edge and x.dtype != STRING:
        return node("Pad", x, call(_onnx_pads, paddings), mode="reflect")
    for axis in range(x.rank):
        before, after = paddings.int64()[axis, 0], paddings.int64()[axis, 1]
        if (before + after).known != 0:
            x = x.take(mirrored_indices(x.size(axis), before, after, repeats_edge), axis)
    return x


def mirrored_indices(size: Term, before: Term, after: Term, repeats_edge: bool) -> Term:
    """Returns, for each position on a mirror-padded axis, the index of the input element that goes there."""
    indices = arange(before + size + after) - before
    edge = int(repeats_edge)
    indices = maximum(indices, -edge - indices)
    return minimum(indices, 2 * size - 2 + edge - indices)


def reverse(x: Term, listed: Term) -> Term:
    """Reverses the axes that a vector lists."""
    count = listed.static_size(0)
    if count is None:
        return reverse_where(x, [(listed % x.rank).equals(axis).any() for axis in range(x.rank)])
    return node("Slice", x, [-1] * count, [BEFORE_START] * count, listed.int64(), [-1] * count) if count else x


def reverse_where(x: Term, flags: Sequence[Term]) -> Term:
    """Reverses each axis whose flag is true."""
    for axis, is_reversed in enumerate(flags):
        x = x.take(where(is_reversed, arange(x.size(axis))[::-1], arange(x.size(axis))), axis)
    return x


def reverse_sequence(g: Builder, x: str, lengths: str, batch_axis: int, time_axis: int) -> str:
    rank = known_rank(g, x)
    leading = [batch_axis % rank, time_axis % rank]
    perm = [*leading, *(axis for axis in range(rank) if axis not in leading)]
    flipped = g.op.ReverseSequence(g.op.Transpose(x, perm=perm), as_int64(g, lengths), batch_axis=0, time_axis=1)
    return g.op.Transpose(flipped, perm=np.argsort(perm))


def one_hot(g: Builder, indices: str, depth: str, on: str, off: str, axis: int) -> str:
    classes = g.op.Range(0, as_int64(g, depth), 1)
    trailing_axes = 0 if axis == -1 else known_rank(g, indices) - axis
    if trailing_axes:
        classes = g.op.Unsqueeze(classes, list(range(1, 1 + trailing_axes)))
    # ONNX's OneHot would count a negative index from the end, where TensorFlow gives a row of `off`.
    return g.op.Where(g.op.Equal(g.op.Unsqueeze(as_int64(g, indices), [axis]), classes), on, off)


def select(g: Builder, condition: str, x: str, y: str) -> str:
    if known_rank(g, condition) == 1 and known_rank(g, x) > 1:  # A vector selects along the first axis, not the last.
        condition = g.op.Unsqueeze(condition, list(range(1, known_rank(g, x))))
    return g.op.Where(condition, x, y)


def true_coordinates(g: Builder, x: str) -> str:
    """Returns a row of coordinates for each element that is not zero."""
    return g.op.Transpose(g.op.NonZero(g.op.Cast(x, to=np.bool_)), perm=[1, 0])


def padded_to_same_rank(one: Term, other: Term) -> list[Term]:
    """Prepends ones to the shorter of two shapes, as broadcasting does."""
    rank = maximum(one.size(0), other.size(0))
    return [shape.pad(0, rank - shape.size(0), 0, 1) for shape in (one, other)]


def broadcast_shape(one: Term, other: Term) -> Term:
    one, other = padded_to_same_rank(one, other)
    return where(one.equals(1), other, one)
