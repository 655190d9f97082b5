"""Slices as TensorFlow and TFLite describe them: by a corner and sizes, or by Python's subscripts in bit masks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from yobx._errors import ConversionError
from yobx.builder import axes
from yobx.builder.axes import BEFORE_START, END, as_int64, size_of, static_size_of, vector
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


def slice_by_sizes(g: Builder, x: str, begin: str, size: str) -> str:
    """Returns the block of `size` whose corner is `begin`. A size of -1 takes the rest of its axis."""
    if g.get_rank(x) == 0:
        return x
    begin, size = as_int64(g, begin), as_int64(g, size)
    return g.op.Slice(x, begin, g.op.Where(g.op.Less(size, 0), END, g.op.Add(begin, size)))


class Masks(NamedTuple):
    """The masks of a strided slice. Each has one bit for each subscript."""

    begin: int
    end: int
    ellipsis: int
    new_axis: int
    shrink_axis: int


def subscript_count(g: Builder, bounds: Sequence[str]) -> int:
    """Returns the length that the vectors begin, end and strides share."""
    count = next((n for n in (static_size_of(g, bound, 0) for bound in bounds) if n is not None), None)
    if count is None:
        raise ConversionError("the number of its subscripts must be known at conversion time")
    return count


def elements(g: Builder, bounds: str, count: int) -> list[Any]:
    """Returns the elements of begin, end or strides: a number for each constant, and else an int64 scalar."""
    if (known := g.get_constant(bounds)) is not None:
        return list(known.tolist())
    return [number_if_known(g, g.op.Gather(as_int64(g, bounds), index)) for index in range(count)]


def number_if_known(g: Builder, scalar: str) -> int | str:
    return scalar if (known := g.get_constant(scalar)) is None else int(known)


def strided_slice(
    g: Builder,
    x: str,
    begin: list[Any],
    end: list[Any],
    strides: list[Any],
    masks: Masks,
    ends_are_offsets: bool = False,
) -> str:
    """Returns the part of `x` that the subscripts select. Their bounds are given as `elements` returns them."""
    subscripts = list(_subscripts(masks, len(begin)))
    ranges = []
    for s in subscripts:
        if s.kind != "range":
            continue
        first = None if has_bit(masks.begin, s.position) else begin[s.position]
        last = None if has_bit(masks.end, s.position) else end[s.position]
        if ends_are_offsets and last is not None:
            last = _end_after(g, x, s.axis, first, last, strides[s.position])
        limits = _onnx_limits(g, x, s.axis, first, last, strides[s.position])
        if (*limits, strides[s.position]) != (0, END, 1):
            ranges.append((*limits, axes.positive_axis(g, x, s.axis), strides[s.position]))
    if ranges:
        x = g.op.Slice(x, *(vector(g, column) for column in zip(*ranges, strict=True)))
    # The axis farthest from its end of the shape goes first, so that dropping it does not renumber the others.
    for s in sorted((s for s in subscripts if s.kind == "index"), key=lambda s: -abs(s.axis)):
        x = g.op.Gather(x, begin[s.position], axis=axes.positive_axis(g, x, s.axis))
    new_axes = [s.axis for s in subscripts if s.kind == "new"]
    return g.op.Unsqueeze(x, new_axes) if new_axes else x


@dataclass(frozen=True)
class _Subscript:
    """One entry between the brackets of `x[...]`, other than the ellipsis."""

    #: Its index in begin, end and strides.
    position: int
    #: "range" for `a:b:c`, "index" for a single index, or "new" for `tf.newaxis`.
    kind: str
    #: The axis of the input, or of the result if the axis is new. After an ellipsis it counts from the end.
    axis: int


def has_bit(mask: int, position: int) -> bool:
    return bool(mask >> position & 1)


def _subscripts(masks: Masks, count: int) -> Iterator[_Subscript]:
    """Decodes the masks into subscripts."""
    ellipsis = next((i for i in range(count) if has_bit(masks.ellipsis, i)), count)
    before_ellipsis, after_ellipsis = range(ellipsis), range(count - 1, ellipsis, -1)
    for positions, first, step in ((before_ellipsis, 0, 1), (after_ellipsis, -1, -1)):
        input_axis = result_axis = first
        for i in positions:
            if has_bit(masks.new_axis, i):
                yield _Subscript(i, "new", result_axis)
                result_axis += step
            elif has_bit(masks.shrink_axis, i):
                yield _Subscript(i, "index", input_axis)
                input_axis += step
            else:
                yield _Subscript(i, "range", input_axis)
                input_axis += step
                result_axis += step


def _end_after(g: Builder, x: str, axis: int, first: Any, offset: Any, step: Any) -> int | str:
    """Returns the end of a range that stops `offset` indices after its start."""
    size = size_of(g, x, axis)
    is_backwards = as_int64(g, g.op.Less(step, g.constant(0)))
    if first is None:
        first = g.op.Neg(is_backwards)
    first = g.op.Add(first, g.op.Where(g.op.Less(first, g.constant(0)), size, 0))
    first = g.op.Max(g.op.Min(first, g.op.Sub(size, is_backwards)), g.op.Neg(is_backwards))
    return number_if_known(g, g.op.Add(first, offset))


def _onnx_limits(g: Builder, x: str, axis: int, first: Any, last: Any, step: Any) -> tuple[Any, Any]:
    """Returns the start and the end with which Slice computes Python's `first:last:step`."""
    if isinstance(step, int) and step > 0:
        return 0 if first is None else first, END if last is None else last
    size, backwards = size_of(g, x, axis), g.op.Less(step, 0)
    if last is None:
        last = g.op.Where(backwards, BEFORE_START, END)
    elif isinstance(last, str) or last >= 2**31 - 1:  # Backwards, onnxruntime reads the largest int as "no end".
        last = g.op.Min(last, size)
    if first is None:
        return g.op.Where(backwards, -1, 0), last
    if isinstance(first, str) or first < 0:
        # A backward slice that starts before the first element is empty in Python, but holds that element in ONNX.
        last = g.op.Where(g.op.And(backwards, g.op.Less(first, g.op.Neg(size))), 0, last)
    return first, last
