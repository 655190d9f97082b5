"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence

from yobx.lowering.indexed_slices import SliceLayout, gather_slices
from yobx.lowering.terms import Term, node
from yobx.stablehlo.graph import Op
from yobx.stablehlo.ops.common import built_in, on_each_part
from yobx.stablehlo.ops.slice_ops import block_of
from yobx.stablehlo.translation.scope import Scope
from yobx.stablehlo.translation.sizes import Size


def _layout(op: Op, *fields: str) -> SliceLayout:
    slice_axes, collapsed, indexed, *batching = (op.attributes[name] for name in fields)
    pairs = list(zip(*batching, strict=True))
    return SliceLayout(op.attributes["index_vector_dim"], slice_axes, collapsed, indexed, pairs)


@built_in("gather", "dynamic_gather")
def convert_gather(sts: Scope, op: Op) -> Term:
    x, indices = sts.term(op.inputs[0]), op.inputs[1]
    fields = "offset_dims", "collapsed_slice_dims", "start_index_map"
    layout = _layout(op, *fields, "operand_batching_dims", "start_indices_batching_dims")
    sizes: list[Size] = op.attributes["slice_sizes"] if op.type == "gather" else sts.sizes(op.inputs[2])
    if all(size == 1 for axis, size in enumerate(indices.shape) if axis != layout.coordinate_axis):
        return _one_slice(sts, op, layout, sizes)
    given = [
        size if isinstance(size, int) else None if sts.has_size(x, axis, size) else sts.scalar(size)
        for axis, size in enumerate(sizes)
    ]
    return gather_slices(x, sts.term(indices), layout, given)


def _one_slice(sts: Scope, op: Op, layout: SliceLayout, sizes: Sequence[Size]) -> Term:
    """JAX writes even `x[:, 1:]` as a gather, if a size is dynamic."""
    x, corner = sts.term(op.inputs[0]), dict(zip(layout.indexed_axes, sts.sizes(op.inputs[1]), strict=True))
    starts = [corner.get(axis, 0) for axis in range(x.rank)]
    y = block_of(sts, x, starts, sizes, [*layout.collapsed_axes, *layout.batching])
    added = [axis for axis in range(op.outputs[0].rank) if axis not in layout.slice_axes]
    return node("Unsqueeze", y, added) if added else y


on_each_part("gather", "dynamic_gather")
