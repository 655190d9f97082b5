"""Pools, their indices and their gradients."""

from __future__ import annotations

import numpy as np

from yobx.builder.dtypes import lowest
from yobx.lowering import windows
from yobx.lowering.patches import Patches
from yobx.lowering.segments import reduce_segments
from yobx.lowering.terms import Term, arange, call, maximum, product, where
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.ops.layouts import DataFormat
from yobx.tensorflow.registry import built_in


@built_in("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D")
def convert_pool(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    layout = DataFormat(op)
    x, *settings = (Term(g, name) for name in operands(sts, op))
    g.annotate(x.name, shape=[None] * layout.rank)
    sizes = settings[0].known if settings else op.get_attr("ksize")
    if op.type.startswith("Max") and sizes is not None and (width := int(sizes[layout.channels])) > 1:
        # When TensorFlow pools over channels, the stride equals the width, and no other axis is pooled.
        x = layout.to_last(x)
        return layout.from_last(x.reshape(*x.sizes[:-1], x.size(-1) / width, width).max(-1)).name
    window = layout.pool_window(settings)
    if any(setting.known is None for setting in settings) or x.dtype == np.int64:
        return layout.from_last(layout.patches(x.shape, window).of(layout.to_last(x), lowest(x.dtype)).max(-2)).name
    pool = windows.max_pool if op.type.startswith("Max") else windows.average_pool
    return layout.from_first(call(pool, x.move(layout.channels, 1), window)).name


def _argmax_indices(patches: Patches, x: Term, with_batch: bool = True) -> Term:
    """Returns, for each window and channel, the index of its first largest element in the flattened `x`.

    Without `with_batch`, each index counts from the start of its own image.
    """
    values = patches.of(maximum(x.float64(), np.finfo(np.float64).min), -np.inf)
    indices = patches.place_of(values.argmax(-2)) * x.size(-1) + arange(x.size(-1))
    return indices + _image_starts(x) if with_batch else indices


def _image_starts(x: Term) -> Term:
    """Returns the index at which each image starts in the flattened `x`, shaped to broadcast with `x`."""
    starts = arange(x.size(0)) * product(x.sizes[1:])
    new_axes = [None] * (x.rank - 1)
    return starts[(..., *new_axes)]


@formula("MaxPoolWithArgmax")
def convert_pool_with_indices(op: Op, x: Term) -> list[Term]:
    layout = DataFormat(op)
    patches = layout.patches(x.shape, layout.pool_window())
    x = layout.to_last(x)
    values = x.flat().take(_argmax_indices(patches, x))
    return [values, _argmax_indices(patches, x, op.get_attr("include_batch_in_index"))]


@formula("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad", "MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad")
def convert_max_pool_gradient(op: Op, x: Term, y: Term, dy: Term, *settings: Term) -> Term:
    layout = DataFormat(op)
    patches = layout.patches(x.shape, layout.pool_window(settings))
    x, dy = layout.to_last(x), layout.to_last(dy)
    if "GradGrad" in op.type:
        return layout.from_last(dy.flat().take(_argmax_indices(patches, x)))
    return layout.from_last(reduce_segments(dy, _argmax_indices(patches, x), x.count).reshape(*x.sizes))


@formula("MaxPoolGradWithArgmax")
def convert_gradient_from_indices(op: Op, x: Term, dy: Term, indices: Term) -> Term:
    indices = indices.int64() if attribute(op, "include_batch_in_index") else indices.int64() + _image_starts(x)
    return reduce_segments(dy, indices, x.count).reshape(*x.sizes)


@formula("AvgPoolGrad", "AvgPool3DGrad")
def convert_average_pool_gradient(op: Op, shape: Term, dy: Term) -> Term:
    layout = DataFormat(op)
    patches = layout.patches(shape, layout.pool_window())
    is_inside = patches.is_inside[..., None]
    shares = layout.to_last(dy)[..., None, :] / is_inside.cast(dy.dtype).sum(-2, keepdims=True)
    return layout.from_last(patches.spread(where(is_inside, shares, 0)))
