"""Pools, their indices and their gradients."""

from __future__ import annotations

import numpy as np

from yobx.builder.dtypes import lowest
from yobx.builder.lowering import windows
from yobx.builder.lowering.patches import Patches
from yobx.builder.lowering.segments import reduce_segments
from yobx.builder.lowering.terms import Term, arange, call, maximum, product, where
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.ops.layouts import Layout
from yobx.tensorflow.registry import built_in


@built_in("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D")
def convert_pool(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    layout, (x, *settings) = Layout(op), (Term(g, name) for name in operands(sts, op))
    g.annotate(x.name, shape=[None] * layout.rank)
    sizes = settings[0].known if settings else op.get_attr("ksize")
    if op.type.startswith("Max") and sizes is not None and (width := int(sizes[layout.channels])) > 1:
        x = layout.to_last(x)  # TensorFlow pools over channels only with a stride of that width, and over them alone.
        return layout.from_last(x.reshape(*x.sizes[:-1], x.size(-1) / width, width).max(-1)).name
    window = layout.pool_window(settings)
    if any(setting.known is None for setting in settings) or x.dtype == np.int64:
        return layout.from_last(layout.patches(x.shape, window).of(layout.to_last(x), lowest(x.dtype)).max(-2)).name
    pool = windows.max_pool if op.type.startswith("Max") else windows.average_pool
    return layout.from_first(call(pool, x.move(layout.channels, 1), window)).name


def _largest(patches: Patches, x: Term, with_batch: bool = True) -> Term:
    """For each window and channel, the place of its first largest element in the flattened `x`."""
    values = patches.of(maximum(x.float64(), np.finfo(np.float64).min), -np.inf)
    places = patches.place_of(values.argmax(-2)) * x.size(-1) + arange(x.size(-1))
    return places + _image_starts(x) if with_batch else places


def _image_starts(x: Term) -> Term:
    return (arange(x.size(0)) * product(x.sizes[1:]))[(..., *[None] * (x.rank - 1))]


@formula("MaxPoolWithArgmax")
def convert_pool_with_indices(op: Op, x: Term) -> list[Term]:
    layout = Layout(op)
    patches, x = layout.patches(x.shape, layout.pool_window()), layout.to_last(x)
    return [x.flat().take(_largest(patches, x)), _largest(patches, x, op.get_attr("include_batch_in_index"))]


@formula("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad", "MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad")
def convert_max_pool_gradient(op: Op, x: Term, y: Term, dy: Term, *settings: Term) -> Term:
    layout = Layout(op)
    patches, x, dy = layout.patches(x.shape, layout.pool_window(settings)), layout.to_last(x), layout.to_last(dy)
    if "GradGrad" in op.type:
        return layout.from_last(dy.flat().take(_largest(patches, x)))
    return layout.from_last(reduce_segments(dy, _largest(patches, x), x.count).reshape(*x.sizes))


@formula("MaxPoolGradWithArgmax")
def convert_gradient_from_indices(op: Op, x: Term, dy: Term, places: Term) -> Term:
    places = places.int64() if attribute(op, "include_batch_in_index") else places.int64() + _image_starts(x)
    return reduce_segments(dy, places, x.count).reshape(*x.sizes)


@formula("AvgPoolGrad", "AvgPool3DGrad")
def convert_average_pool_gradient(op: Op, shape: Term, dy: Term) -> Term:
    layout = Layout(op)
    patches = layout.patches(shape, layout.pool_window())
    is_inside = patches.is_inside[..., None]
    shares = layout.to_last(dy)[..., None, :] / is_inside.cast(dy.dtype).sum(-2, keepdims=True)
    return layout.from_last(patches.spread(where(is_inside, shares, 0)))
