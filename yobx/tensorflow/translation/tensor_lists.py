"""Represents a TensorList as plain tensors. An ONNX sequence can neither hold unwritten elements nor replace one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.axes import END, as_int64, known_rank, reshape, size_of, static_size_of, vector, zeros
from yobx.builder.dtypes import DType
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.protocol import Shape
from yobx.lowering.control_flow import OuterSizes, same_sizes
from yobx.lowering.gather_scatter import one_row_per_index
from yobx.tensorflow.translation.bindings import Binding


@dataclass(frozen=True)
class Write:
    """A write of one or more elements to a list."""

    #: An int32 tensor of any shape, in the order of writing, where -1 writes nothing. None stands for 0, 1, 2, ...
    indices: str | None
    #: The elements. Their shape is that of `indices`, followed by that of one element.
    items: str

    def explicit_indices(self, g: Builder) -> str:
        return self.indices or g.op.Cast(g.op.Range(0, size_of(g, self.items, 0), 1), to=np.int32)

    def element_shape(self, g: Builder) -> Shape:
        shape = g.get_shape(self.items)
        if shape is None:
            raise ConversionError("the rank of a TensorArray's elements must be known at conversion time")
        return shape[1 if self.indices is None else known_rank(g, self.indices) :]


class Outside:
    """A placeholder for a list's contents, while a loop's body is converted on the assumption that it only writes."""

    was_read = False


@dataclass(frozen=True)
class TensorList(Binding):
    """An immutable list, held in several ONNX values. It is "settled" when it has no pending `writes`."""

    dtype: DType
    #: An int32 scalar.
    length: str
    #: The element shape that the list was created with, where -1 is an unknown size. It is the scalar -1 if the rank is
    #: unknown.
    declared: str
    #: The elements, stacked, with zeros for those never written. It is None until a write gives them a shape.
    rows: str | None = None
    #: A row with each element's sizes, or with -1 if the element was never written. It is None if all elements were
    #: written, with one shape.
    sizes: str | None = None
    #: Whether elements may differ in shape. Then `rows` is padded, and reads need `sizes`.
    is_ragged: bool = False
    #: The writes that are not yet in `rows`. They wait for a read, since each update copies `rows`.
    writes: tuple[Write, ...] = ()
    outside: Outside | None = None

    def check(self, g: Builder, tensor: tf.Tensor) -> None:
        if tensor.dtype != tf.variant:
            raise ConversionError(f"its converter gave a list where TensorFlow has {tensor.dtype.name}")

    def with_writes(self, *writes: Write) -> TensorList:
        return replace(self, writes=self.writes + writes)

    def with_writes_applied(self, g: Builder) -> TensorList:
        """Returns the list with its pending writes applied to `rows`."""
        if self.outside is not None:
            self.outside.was_read = True
        result = replace(self, writes=(), outside=None)

        def group_key(write: Write) -> Write | Shape:
            shape = write.element_shape(g)
            return write if None in shape else shape  # Two unknown sizes may differ, so such a write stays alone.

        for _, group in groupby(self.writes, group_key):
            result = result.after_writes(g, list(group))
        return result

    def with_sizes(self, g: Builder) -> TensorList:
        """Returns the list with an explicit `sizes`. The list must be settled, and have rows."""
        assert self.rows is not None
        return self if self.sizes is not None else replace(self, sizes=_sizes_of_rows(g, self.rows))

    def with_blank_rows(self, g: Builder, like: TensorList, outer: OuterSizes) -> TensorList:
        """Returns the list with rows that are all unwritten, and that have the rank and dtype of those of `like`.

        `like` is what a loop's body or a branch made of this list, and either of the two must be able to replace the
        other.
        """
        assert like.rows is not None
        known = [outer.size(g, size) for size in Write(None, like.rows).element_shape(g)]
        rows = zeros(g, vector(g, [self.length, *(1 if n is None else n for n in known)]), g.get_type(like.rows))
        if like.sizes is None and has_length_one(g, self):  # A write replaces the whole list.
            return replace(self, rows=rows)
        sizes = g.op.Expand(g.constant(-1), vector(g, [self.length, len(known)]))
        return replace(self, rows=rows, sizes=sizes, is_ragged=like.is_ragged or None in known)

    def resized(self, g: Builder, length: str) -> TensorList:
        """Returns the list, truncated or extended with unwritten elements. The list must be settled."""
        if self.rows is None:
            return replace(self, length=length)
        size = as_int64(g, length)
        rows = _grown(g, g.op.Slice(self.rows, [0], vector(g, [size])), 0, size)
        sizes = g.op.Slice(self.with_sizes(g).sizes, [0], vector(g, [size]))
        sizes = g.op.Pad(sizes, vector(g, [0, 0, g.op.Sub(size, size_of(g, sizes, 0)), 0]), -1)
        return replace(self, length=length, rows=rows, sizes=sizes)

    def element_sizes(self, g: Builder) -> str:
        """Returns `sizes`, with the largest written sizes in place of those of each unwritten element."""
        assert self.sizes is not None
        return g.op.Where(g.op.Less(self.sizes, 0), g.op.Max(g.op.ReduceMax(self.sizes, [0]), 0), self.sizes)

    def picked(self, g: Builder, indices: str | None) -> str:
        """Returns the element at a scalar index, the elements at a vector of indices, or all elements for None.

        The list must be settled, and have rows.
        """
        assert self.rows is not None
        rows = self.rows if indices is None else g.op.Gather(self.rows, indices)
        if not self.is_ragged:
            return rows
        sizes = self.element_sizes(g) if indices is None else g.op.Gather(self.element_sizes(g), indices)
        if known_rank(g, sizes) == 2:
            sizes = g.op.ReduceMax(sizes, [0], keepdims=0)
            sizes = g.op.Where(g.op.Less(sizes, 0), END, sizes)
        axes = list(range(1 - known_rank(g, self.rows), 0))
        return g.op.Slice(rows, [0] * len(axes), sizes, axes)

    def after_writes(self, g: Builder, writes: Sequence[Write]) -> TensorList:
        """Returns the list with `writes` applied to its rows. Their elements must all have one shape."""
        length, write = as_int64(g, self.length), joined(g, writes)
        if self.rows is None and write.indices is None:
            rows = _grown(g, write.items, 0, length)
            sizes = None if rows == write.items else replace(self, rows=write.items).resized(g, self.length).sizes
            return replace(self, rows=rows, sizes=sizes)
        indices, items = g.op.Reshape(write.explicit_indices(g), [-1]), _flat_items(g, write)
        rows = self.rows or g.op.Slice(items, [0], [0])
        shapes = [Write(None, x).element_shape(g) for x in (rows, items)]
        if len(shapes[0]) != len(shapes[1]):
            raise ConversionError("the elements of a TensorArray must all have the same rank")
        # Each position gathers its row from the old rows, the new rows, or a blank row that follows them.
        # A write to index -1 goes to a spare last position, which is then cut off.
        old, places = size_of(g, rows, 0), g.op.Range(0, g.op.Add(length, 1), 1)
        new = g.op.Add(g.op.Range(0, g.op.Size(indices), 1), old)
        sources = g.op.Where(g.op.Less(places, old), places, -1)
        # Later writes have higher numbers, and a scatter without a reduction may not repeat an index.
        reduction = None if static_size_of(g, indices, 0) == 1 else "max"
        sources = g.op.ScatterElements(sources, indices, new, reduction=reduction)
        sources = reshape(g, g.op.Slice(sources, [0], [-1]), vector(g, [length]))
        pool = [self.sizes or _sizes_of_rows(g, rows), _sizes_of_rows(g, items), np.full((1, len(shapes[0])), -1)]
        sizes = g.op.Gather(g.op.Concat(*pool, axis=0), sources) if shapes[0] else None
        is_ragged = self.is_ragged or (self.rows is not None and not same_sizes(*shapes))
        for axis in range(1, 1 + len(shapes[0])) if is_ragged else ():
            size = g.op.Max(size_of(g, rows, axis), size_of(g, items, axis))
            rows, items = _grown(g, rows, axis, size), _grown(g, items, axis, size)
        blank = zeros(g, vector(g, [1, g.op.Slice(g.op.Shape(items), [1], [END])]), g.get_type(items))
        rows = g.op.Gather(g.op.Concat(rows, items, blank, axis=0), sources)
        return replace(self, rows=rows, sizes=sizes, is_ragged=is_ragged)


def joined(g: Builder, writes: Sequence[Write]) -> Write:
    """Concatenates writes whose elements all have one shape into a single write."""
    if len(writes) == 1:
        return writes[0]
    indices = g.op.Concat(*(g.op.Reshape(write.explicit_indices(g), [-1]) for write in writes), axis=0)
    return Write(indices, g.op.Concat(*(_flat_items(g, write) for write in writes), axis=0))


def has_length_one(g: Builder, items: TensorList) -> bool:
    """Whether the list's length is known to be 1."""
    return bool(g.get_constant(items.length) == 1)


def _flat_items(g: Builder, write: Write) -> str:
    """Returns a write's elements with exactly one leading axis."""
    if write.indices is None or g.get_rank(write.indices) == 1:
        return write.items
    if g.get_rank(write.indices) == 0:
        return g.op.Unsqueeze(write.items, [0])
    return one_row_per_index(g, write.items, write.indices)


def _sizes_of_rows(g: Builder, rows: str) -> str:
    shape = g.op.Shape(rows)
    return g.op.Expand(g.op.Slice(shape, [1], [END]), vector(g, [size_of(g, rows, 0), known_rank(g, rows) - 1]))


def _grown(g: Builder, x: str, axis: int, size: str) -> str:
    """Pads `x` with zeros along one axis, up to `size`. It uses Concat, since Pad takes no strings."""
    missing = g.op.Sub(size, size_of(g, x, axis))
    if g.get_constant(missing) == 0:
        return x
    shape = [missing if other == axis else size_of(g, x, other) for other in range(known_rank(g, x))]
    return g.op.Concat(x, zeros(g, vector(g, shape), g.get_type(x)), axis=axis)


def values_in(bindings: Sequence[object]) -> list[str]:
    """Returns the ONNX values among these entries of `sts`, and the values that hold the elements of their lists."""
    found = []
    for entry in bindings:
        if isinstance(entry, TensorList):
            found += [*filter(None, [entry.rows]), *(write.items for write in entry.writes)]
        elif isinstance(entry, str):
            found.append(entry)
    return found
