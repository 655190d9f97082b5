"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL
from yobx.builder.marks import Mark, marked
from yobx.lowering.indexed_slices import Scattering, SliceLayout, gather_slices
from yobx.lowering.terms import Term, node, where
from yobx.stablehlo.graph import Block, Op, Tensor
from yobx.stablehlo.ops.bodies import expression_of, on_tensors, reduction_of
from yobx.stablehlo.ops.common import built_in, on_complex, on_each_part
from yobx.stablehlo.ops.slice_ops import block_of, fits, strided, with_block
from yobx.stablehlo.translation.progressions import Progression, progression_of
from yobx.stablehlo.translation.scope import Scope
from yobx.stablehlo.translation.sizes import Size


def _layout(op: Op, *fields: str) -> SliceLayout:
    slice_axes, collapsed, indexed, *batching = (op.attributes[name] for name in fields)
    pairs = list(zip(*batching, strict=True))
    return SliceLayout(op.attributes["index_vector_dim"], slice_axes, collapsed, indexed, pairs)


def _is_one_corner(indices: Tensor, layout: SliceLayout) -> bool:
    """Whether the indices select a single slice."""
    return all(size == 1 for axis, size in enumerate(indices.shape) if axis != layout.coordinate_axis)


@built_in("gather", "dynamic_gather")
def convert_gather(sts: Scope, op: Op) -> Term:
    x, indices = sts.term(op.inputs[0]), op.inputs[1]
    fields = "offset_dims", "collapsed_slice_dims", "start_index_map"
    layout = _layout(op, *fields, "operand_batching_dims", "start_indices_batching_dims")
    sizes: list[Size] = op.attributes["slice_sizes"] if op.type == "gather" else sts.sizes(op.inputs[2])
    if (y := _as_slice(sts, op, layout, sizes)) is not None:
        return y
    given = [
        size if isinstance(size, int) else None if sts.has_size(x, axis, size) else sts.scalar(size)
        for axis, size in enumerate(sizes)
    ]
    return gather_slices(x, sts.term(indices), layout, given)


def _as_slice(sts: Scope, op: Op, layout: SliceLayout, sizes: Sequence[Size]) -> Term | None:
    """Returns the gather as a slice, or None. JAX writes even `x[:, 1:]` as a gather if a size is dynamic."""
    x, (y,), corners = sts.term(op.inputs[0]), op.outputs, _corners(sts, op.inputs[1], layout)
    if corners is None:
        return None
    counts, sizes = sts.shape(op.inputs[1]), list(sizes)
    starts = [corners[axis].start if axis in corners else 0 for axis in range(x.rank)]
    batch_axes = [axis for axis in range(len(counts)) if axis != layout.coordinate_axis]
    free = dict(zip(batch_axes, (axis for axis in range(y.rank) if axis not in layout.slice_axes), strict=True))
    targets = dict(zip(layout.kept_axes(x.rank), layout.slice_axes, strict=True))
    for axis, (start, step, along) in corners.items():
        if along is None:
            continue
        if axis in targets or along not in free or not corners[axis].stays_below(sts.shape_of(x)[axis], counts[along]):
            return None
        targets[axis], starts[axis], sizes[axis] = free.pop(along), 0, counts[along]
        x = strided(sts, x, axis, start, step, counts[along])
    if any(counts[along] != 1 for along in free):
        return None
    x = block_of(sts, x, starts, sizes, [axis for axis in range(x.rank) if axis not in targets])
    x = x.transpose(*np.argsort([targets[axis] for axis in sorted(targets)]).tolist())
    return node("Unsqueeze", x, [*free.values()]) if free else x


def _corners(sts: Scope, indices: Tensor, layout: SliceLayout) -> dict[int, Progression] | None:
    """Returns the coordinates along each indexed axis, if each is a progression."""
    along = layout.coordinate_axis
    if _is_one_corner(indices, layout):
        return dict(zip(layout.indexed_axes, map(Progression, sts.sizes(indices)), strict=True))
    joined = indices.produced_by("concatenate")
    parts = joined.inputs if joined is not None and joined.attributes["dimension"] == along else [indices]
    if len(parts) != len(layout.indexed_axes) or any(part.shape[along : along + 1] not in ((), (1,)) for part in parts):
        return None
    found = [progression for part in parts if (progression := progression_of(sts, part)) is not None]
    return dict(zip(layout.indexed_axes, found, strict=True)) if len(found) == len(parts) else None


on_each_part("gather", "dynamic_gather")


@built_in("scatter")
@on_complex("scatter")
def convert_scatter(sts: Scope, op: Op) -> list[Term]:
    (body,), count = op.bodies, len(op.outputs)
    operands, indices, updates = sts.terms(op.inputs[:count]), op.inputs[count], sts.terms(op.inputs[count + 1 :])
    fields = "update_window_dims", "inserted_window_dims", "scattered_dims_to_operand_dims"
    layout = _layout(op, *fields, "input_batching_dims", "scatter_indices_batching_dims")
    if _is_one_corner(indices, layout) and count == 1 and not op.inputs[0].is_complex:
        return [_with_one_slice(sts, op, layout)]
    x, new = (term[..., 0] if op.inputs[0].is_complex else term for term in (operands[0], updates[0]))
    pairs = zip(layout.kept_axes(x.rank), layout.slice_axes, strict=True)
    whole = [axis for axis, along in pairs if sts.has_size(x, axis, sts.shape(op.inputs[-1])[along])]
    scattering = Scattering(x, sts.term(indices), new, layout, whole)
    others = layout.coordinate_axis, *(axis for _, axis in layout.batching_axes)
    has_many = any(size != 1 for axis, size in enumerate(indices.shape) if axis not in others)
    if has_many and not layout.indexed_axes:
        raise ConversionError("it has several indices without coordinates, for which XLA strays from the specification")
    may_repeat = has_many and not op.attributes.get("unique_indices", False)
    kinds = [kind for position in range(count) if (kind := _update_kind(body, position))]
    if len(kinds) < count:
        return scattering.by_function(operands, updates, lambda terms: on_tensors(sts, body, terms), may_repeat)
    return [
        _by_kind(scattering, x, new, kind, may_repeat) for x, new, kind in zip(operands, updates, kinds, strict=True)
    ]


def _by_kind(scattering: Scattering, x: Term, new: Term, kind: str, may_repeat: bool) -> Term:
    if x.dtype == BOOL:
        numbers = x.cast(np.int32), new.cast(np.int32)
        return _by_kind(scattering, *numbers, {"any": "max", "all": "min"}.get(kind, kind), may_repeat).cast(BOOL)
    if kind == "subtract":
        new, kind = 0 - new, "add"
    with marked(x.g, Mark.PROPAGATES_NAN):
        return scattering.by_reduction(x, new, None if kind == "replace" else kind, may_repeat)


def _with_one_slice(sts: Scope, op: Op, layout: SliceLayout) -> Term:
    """Converts a scatter of a single slice, such as `x.at[:, i].set(y)`, without touching the other elements."""
    x, new = sts.terms(op.inputs[::2])
    corner = dict(zip(layout.indexed_axes, sts.sizes(op.inputs[1]), strict=True))
    if batch_axes := [axis for axis in range(new.rank) if axis not in layout.slice_axes]:
        new = node("Squeeze", new, batch_axes)
    if collapsed := [*layout.collapsed_axes, *layout.batching]:
        new = node("Unsqueeze", new, sorted(collapsed))
    given = iter(sts.shape(op.inputs[2])[axis] for axis in layout.slice_axes)
    sizes = [1 if axis in collapsed else next(given) for axis in range(x.rank)]
    starts = [corner.get(axis, 0) for axis in range(x.rank)]
    old = sts.with_shape(block_of(sts, x, starts, sizes), sizes)
    (new,) = on_tensors(sts, op.bodies[0], [old, sts.with_shape(new, sizes)])
    for axis, start in corner.items():
        if not fits(sts, x, axis, start, sizes[axis]):
            is_inside = (sts.scalar(start) >= 0) & (sts.scalar(start + sizes[axis]) <= x.size(axis))
            new = where(is_inside, new, old)
    return with_block(sts, x, sts.with_shape(new, sizes), starts)


def _update_kind(body: Block, position: int) -> str | None:
    """Returns a reduction, "replace", "subtract", or None for any other body."""
    variables = dict(zip(body.inputs[position :: len(body.outputs)], ("old", "new"), strict=True))
    found = expression_of(body, body.outputs[position], variables)
    if found == ("subtract", "old", "new"):
        return "subtract"
    return "replace" if found == "new" else reduction_of(body, position)
