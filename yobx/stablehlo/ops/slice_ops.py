"""Slices, updates of slices, and padding."""

from __future__ import annotations

from collections.abc import Sequence

from yobx.lowering import stablehlo
from yobx.lowering.gather_scatter import replace_block
from yobx.lowering.terms import Term, call, concat, maximum, node
from yobx.stablehlo.graph import Op
from yobx.stablehlo.ops.common import built_in, on_each_part
from yobx.stablehlo.translation.geometry import Slide
from yobx.stablehlo.translation.scope import Scope
from yobx.stablehlo.translation.sizes import Formula, Size, is_natural, larger, smaller


def _sliced(sts: Scope, x: Term, starts: Sequence[Size], ends: Sequence[Size], steps: Sequence[Size]) -> Term:
    """Slices within bounds. A bound that counts from the end of its axis is written as a negative number."""
    before, after = sts.shape_of(x), []
    # Asked of a partly sliced tensor, this would give its new size a symbol in place of the formula.
    is_to_end = [sts.has_size(x, axis, end) for axis, end in enumerate(ends)]
    for axis, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        after.append(-((start - end) // step) if isinstance(step, int) else None)
        if end - start == 1 and (row := _current_row(sts, x, axis, start)) is not None:
            x = node("Unsqueeze", row, [axis])
            continue
        first = None if start == 0 else _bound(sts, start, before[axis])
        last = None if is_to_end[axis] else _bound(sts, end, before[axis])
        x = x.cut(axis, first, last, None if step == 1 else step if isinstance(step, int) else sts.scalar(step))
    return x if None in after else sts.with_shape(x, after)  # type: ignore[arg-type]


def _bound(sts: Scope, at: Size, size: Size) -> int | Term:
    """Returns a position for Slice or Gather. One at a fixed distance from the end becomes a negative number."""
    from_end = at - size
    if isinstance(at, Formula) and isinstance(from_end, int) and from_end < 0:
        return from_end
    return at if isinstance(at, int) else sts.scalar(at)


def _current_row(sts: Scope, x: Term, axis: int, index: Size) -> Term | None:
    """Returns the row that a scan reads in this step, in the form in which the `recurrent` pass finds it."""
    if index not in sts.indices or not sts.has_size(x, axis, sts.indices[index]):
        return None
    return x.take(sts.scalar(index), axis)


@built_in("slice")
def convert_slice(sts: Scope, op: Op) -> Term:
    bounds = (op.attributes[name] for name in ("start_indices", "limit_indices", "strides"))
    return _sliced(sts, sts.term(op.inputs[0]), *bounds)


@built_in("real_dynamic_slice")
def convert_real_dynamic_slice(sts: Scope, op: Op) -> Term:
    return _sliced(sts, sts.term(op.inputs[0]), *map(sts.sizes, op.inputs[1:]))


def block_of(sts: Scope, x: Term, starts: Sequence[Size], sizes: Sequence[Size], collapsed: Sequence[int] = ()) -> Term:
    """Returns the block of these `sizes`, moved so that it lies inside `x`, without its `collapsed` axes of size 1."""
    shape = sts.shape_of(x)
    corner = [_clamped(sts, x, axis, start, size) for axis, (start, size) in enumerate(zip(starts, sizes, strict=True))]
    for axis in sorted(collapsed, reverse=True):
        x = x.take(_bound(sts, corner[axis], shape[axis]), axis)
    kept = [axis for axis in range(len(shape)) if axis not in collapsed]
    return _sliced(sts, x, [corner[i] for i in kept], [corner[i] + sizes[i] for i in kept], [1] * len(kept))


def strided(sts: Scope, x: Term, axis: int, start: Size, step: int, count: Size) -> Term:
    """Returns `count` elements along one axis, which must all lie inside it."""
    shape = sts.shape_of(x)
    is_to_end = count == (shape[axis] - start + step - 1) // step
    end = None if is_to_end else _bound(sts, larger(start + step * count, 0), shape[axis])
    y = x.cut(axis, None if start == 0 else _bound(sts, start, shape[axis]), end, None if step == 1 else step)
    return sts.with_shape(y, [*shape[:axis], count, *shape[axis + 1 :]])


def _clamped(sts: Scope, x: Term, axis: int, start: Size, size: Size) -> Size:
    """Returns the start of a block of this size, moved so that the block lies inside the axis."""
    if sts.has_size(x, axis, size):
        return 0
    last = sts.shape_of(x)[axis] - size
    is_row = size == 1 and start in sts.indices and sts.has_size(x, axis, sts.indices[start])
    return start if is_row or start in (0, last) else larger(smaller(start, last), 0)


@built_in("dynamic_slice")
def convert_dynamic_slice(sts: Scope, op: Op) -> Term:
    starts = [start for tensor in op.inputs[1:] for start in sts.sizes(tensor)]
    return block_of(sts, sts.term(op.inputs[0]), starts, op.attributes["slice_sizes"])


@built_in("dynamic_update_slice")
def convert_dynamic_update_slice(sts: Scope, op: Op) -> Term:
    x, block = sts.terms(op.inputs[:2])
    return with_block(sts, x, block, [start for tensor in op.inputs[2:] for start in sts.sizes(tensor)])


def with_block(sts: Scope, x: Term, block: Term, starts: Sequence[Size]) -> Term:
    """Returns `x` with the block written into it, which is first moved so that it lies inside."""
    shape, sizes = sts.shape_of(x), sts.shape_of(block)
    partial = [axis for axis, size in enumerate(sizes) if not sts.has_size(x, axis, size)]
    if not partial:
        return block
    axis, start, size = partial[0], starts[partial[0]], sizes[partial[0]]
    if len(partial) > 1 or start in sts.indices or not fits(sts, x, axis, start, size):
        return sts.with_shape(call(replace_block, x, block, sts.vector(starts)), shape)
    before = [] if start == 0 else [x.cut(axis, None, _bound(sts, start, shape[axis]))]
    after = [] if start + size == shape[axis] else [x.cut(axis, _bound(sts, start + size, shape[axis]))]
    return sts.with_shape(concat([*before, block, *after], axis), shape)


def fits(sts: Scope, x: Term, axis: int, start: Size, size: Size) -> bool:
    """Whether a block of this size is sure to lie inside the axis."""
    return _clamped(sts, x, axis, start, size) == start


@built_in("pad", "dynamic_pad")
def convert_pad(sts: Scope, op: Op) -> Term:
    x, value = sts.terms(op.inputs[:2])
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    low, high, gaps = [op.attributes[name] for name in names] if op.type == "pad" else map(sts.sizes, op.inputs[2:])
    x = stablehlo.dilate(x, [gap + 1 if isinstance(gap, int) else sts.scalar(gap + 1) for gap in gaps], value)
    return padded(sts, x, low, high, value)


def padded(sts: Scope, x: Term, low: Sequence[Size], high: Sequence[Size], value: Term) -> Term:
    """Pads each axis by amounts that may be formulas. A negative amount crops."""
    shape = [size + before + after for size, before, after in zip(sts.shape_of(x), low, high, strict=True)]
    if all(isinstance(amount, int) for amount in (*low, *high)):
        return sts.with_shape(stablehlo.pad_or_crop(x, low, high, value), shape)  # type: ignore[arg-type]
    x = node("Pad", x, sts.vector([larger(amount, 0) for amount in (*low, *high)]), value)
    for axis, (before, after) in enumerate(zip(low, high, strict=True)):
        if not (is_natural(before) and is_natural(after)):
            start = maximum(sts.scalar(-before), 0)
            x = x.cut(axis, start, start + sts.scalar(shape[axis]))
    return sts.with_shape(x, shape)


def spread_and_padded(sts: Scope, x: Term, slides: Sequence[Slide], value: Term) -> Term:
    """Returns the tensor that a window slides over. The slides are those of its last axes."""
    slides = [*map(Slide, sts.shape_of(x)[: x.rank - len(slides)]), *slides]
    x = stablehlo.dilate(x, [slide.spacing for slide in slides], value)
    x = sts.with_shape(x, [slide.spread_size for slide in slides])
    return padded(sts, x, [slide.low for slide in slides], [slide.high for slide in slides], value)


on_each_part("slice", "real_dynamic_slice", "dynamic_slice", "dynamic_update_slice", "pad", "dynamic_pad")
