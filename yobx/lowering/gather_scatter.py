"""Gathers and scatters that ONNX has no single operator for.

A "row" is a slice along the first axis, and `places` are indices along one axis.
"""

from __future__ import annotations

from functools import reduce

import numpy as np

from yobx.builder.axes import END, as_int64, known_rank, reshape, size_of, static_size_of, strides, vector
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


def gather_in_batches(g: Builder, x: str, indices: str, axis: int, batch_dims: int) -> str:
    """Gathers along `axis`. Each entry of the first `batch_dims` axes has its own int64 indices, as in `tf.gather`."""
    rank, index_rank = known_rank(g, x), known_rank(g, indices) - batch_dims
    batch = [size_of(g, x, a) for a in range(batch_dims)]
    between, after = range(batch_dims, axis), range(axis + 1, rank)
    # With the batch axes and `axis` merged into one, a plain Gather works once each entry's indices are offset.
    length = size_of(g, x, axis)
    count = reduce(g.op.Mul, batch)
    shape = vector(g, [g.op.Mul(count, length), *(size_of(g, x, a) for a in (*between, *after))])
    rows = reshape(g, g.op.Transpose(x, perm=[*range(batch_dims), axis, *between, *after]), shape)
    offsets = reshape(g, g.op.Mul(g.op.Range(0, count, 1), length), vector(g, [*batch, *[1] * index_rank]))
    result = g.op.Gather(rows, g.op.Add(indices, offsets))
    first, last = batch_dims + index_rank, axis + index_rank
    perm = [*range(batch_dims), *range(first, last), *range(batch_dims, first), *range(last, rank - 1 + index_rank)]
    return g.op.Transpose(result, perm=perm)


def gather_nd(g: Builder, x: str, indices: str) -> str:
    """Returns the slices of `x` that the last axis of `indices` points to."""
    rows, places, slice_shape = _as_rows(g, x, indices)
    found = g.op.Gather(rows, places)
    return found if slice_shape is None else reshape(g, found, vector(g, [g.op.Shape(places), slice_shape]))


def scatter_nd(g: Builder, x: str, indices: str, updates: str, reduction: str | None = None) -> str:
    """Returns `x` with some slices replaced by `updates`, or combined with them by `reduction`.

    The last axis of `indices` holds the coordinates of each slice.
    """
    rows, places, _ = _as_rows(g, x, indices)
    return reshape(g, scatter_rows(g, rows, places, updates, reduction), g.op.Shape(x))


def scatter_rows(
    g: Builder, x: str, places: str, updates: str, reduction: str | None = None, may_repeat: bool = True
) -> str:
    """Returns `x` with its rows at `places` replaced by `updates`, or combined with them by `reduction`.

    Without a reduction, the last update of a row wins. `may_repeat=False` promises that no index occurs twice.
    """
    rest = [size_of(g, x, axis) for axis in range(1, known_rank(g, x))]
    places = g.op.Reshape(as_int64(g, places), [-1])
    shape = vector(g, [g.op.Size(places), *rest])
    if g.get_rank(updates) is None:  # It may be a scalar, which stands for all updates.
        updates = g.op.Expand(g.op.Reshape(updates, [-1]), g.op.ReduceProd(shape))
    updates = g.op.Expand(updates, shape) if g.get_rank(updates) == 0 else reshape(g, updates, shape)
    if may_repeat and not reduction:
        places, updates = without_overwritten(g, x, places, updates, 0)
    places = g.op.Expand(g.op.Reshape(places, [-1, *[1] * len(rest)]), g.op.Shape(updates))
    return g.op.ScatterElements(x, places, g.op.Cast(updates, to=g.get_type(x)), reduction=reduction)


def without_overwritten(g: Builder, x: str, places: str, updates: str, axis: int) -> tuple[str, str]:
    """Returns the index vector `places` and its `updates` along `axis`, without those that are overwritten later.

    ONNX forbids duplicate indices in a scatter that has no reduction.
    """
    known = g.get_constant(places)
    never_repeats = known is not None and (known >= 0).all() and np.unique(known).size == known.size
    if never_repeats or static_size_of(g, places, 0) in (0, 1):
        return places, updates
    order = g.op.Range(0, g.op.Size(places), 1)
    blank = g.op.Expand(g.constant(0), vector(g, [size_of(g, x, axis)]))
    latest = g.op.ScatterElements(blank, places, order, reduction="max")
    kept = g.op.Squeeze(g.op.NonZero(g.op.Equal(g.op.Gather(latest, places), order)), [0])
    return g.op.Gather(places, kept), g.op.Gather(updates, kept, axis=axis)


def replace_elements(g: Builder, x: str, indices: str, updates: str, axis: int) -> str:
    """Works as ScatterElements without a reduction, but indices may repeat. The last update of an element wins."""
    if static_size_of(g, indices, axis) in (0, 1):
        return g.op.ScatterElements(x, indices, updates, axis=axis)
    # Number the old elements and then the updates. At each position, the highest number scattered there wins.
    count = g.op.Size(x)
    old = reshape(g, g.op.Range(0, count, 1), g.op.Shape(x))
    new = reshape(g, g.op.Range(count, g.op.Add(count, g.op.Size(updates)), 1), g.op.Shape(updates))
    pool = g.op.Concat(g.op.Reshape(x, [-1]), g.op.Reshape(updates, [-1]), axis=0)
    return g.op.Gather(pool, g.op.ScatterElements(old, indices, new, axis=axis, reduction="max"))


def replace_flat(g: Builder, x: str, places: str, values: str) -> str:
    """Returns `x` with `values` at the flat indices `places`, which must be distinct."""
    return reshape(g, scatter_rows(g, g.op.Reshape(x, [-1]), places, values, may_repeat=False), g.op.Shape(x))


def replace_block(g: Builder, x: str, block: str, corner: str) -> str:
    """Returns `x` with `block` written at `corner`, which is first clamped so that the whole block lies inside `x`."""
    corner = g.op.Max(g.op.Min(as_int64(g, corner), g.op.Sub(g.op.Shape(x), g.op.Shape(block))), 0)
    places = g.constant(0)
    for axis in range(known_rank(g, x)):
        along = g.op.Add(g.op.Range(0, size_of(g, block, axis), 1), g.op.Gather(corner, axis))
        places = g.op.Add(g.op.Unsqueeze(g.op.Mul(places, size_of(g, x, axis)), [-1]), along)
    return replace_flat(g, x, places, block)


def one_row_per_index(g: Builder, x: str, indices: str) -> str:
    """Returns `x` with the leading axes that it shares with `indices` merged into one."""
    rest = [size_of(g, x, axis) for axis in range(known_rank(g, indices), known_rank(g, x))]
    return reshape(g, x, vector(g, [g.op.Size(indices), *rest]))


def _as_rows(g: Builder, x: str, indices: str) -> tuple[str, str, str | None]:
    """Returns `x` with the axes that `indices` addresses merged into one, and the indices along that merged axis.

    If the rank of a slice is unknown, each slice is flattened, and the third result is its shape. Else that is None.
    """
    depth = static_size_of(g, indices, -1)
    if depth is None or g.get_rank(x) is None:
        split = vector(g, [size_of(g, indices, -1)])
        outer, inner = g.op.Slice(g.op.Shape(x), [0], split), g.op.Slice(g.op.Shape(x), split, [END])
        places = g.op.ReduceSum(g.op.Mul(as_int64(g, indices), strides(g, outer)), [-1], keepdims=0)
        return reshape(g, x, vector(g, [g.op.ReduceProd(outer), g.op.ReduceProd(inner)])), places, inner
    sizes = [size_of(g, x, axis) for axis in range(known_rank(g, x))]
    places = g.op.Expand(g.constant(0), g.op.Slice(g.op.Shape(indices), [0], [-1]))
    for axis in range(depth):
        coordinate = g.op.Gather(as_int64(g, indices), axis, axis=-1)
        places = g.op.Add(g.op.Mul(places, sizes[axis]), coordinate) if axis else coordinate
    return reshape(g, x, vector(g, [reduce(g.op.Mul, sizes[:depth], g.constant(1)), *sizes[depth:]])), places, None
