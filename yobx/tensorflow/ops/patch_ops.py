"""Ops that extract patches, and morphological dilation."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from yobx.lowering.patches import Patches
from yobx.lowering.terms import Term, arange, where
from yobx.tensorflow.ops.common import Op, formula
from yobx.tensorflow.ops.layouts import DataFormat
from yobx.tensorflow.translation.bindings import numpy_dtype


@formula("ExtractImagePatches", "ExtractVolumePatches")
def convert_patches(op: Op, x: Term) -> Term:
    layout = DataFormat(op)
    values = layout.patches(x.shape, layout.pool_window()).of(x)
    return values.reshape(*values.sizes[:-2], values.size(-2) * values.size(-1))


def _patches_plus_filters(op: Op, x: Term, filters: Term) -> tuple[Patches, Term]:
    """Returns the patches, and each window's values with the filters added. Padding gets the dtype's lowest value."""
    layout, dtype = DataFormat(op), op.inputs[0].dtype
    patches = layout.patches(x.shape, layout.window(filters.sizes[:2]))
    limits_of = ml_dtypes.finfo if dtype.is_floating else np.iinfo
    lowest = x.dtype.type(limits_of(numpy_dtype(dtype)).min)
    values = patches.of(x) + filters.reshape(filters.size(0) * filters.size(1), filters.size(2))
    return patches, where(patches.is_inside[..., None] & (values > lowest), values, lowest)


@formula("Dilation2D")
def convert_dilation(op: Op, x: Term, filters: Term) -> Term:
    return _patches_plus_filters(op, x, filters)[1].max(3)


@formula("Dilation2DBackpropInput", "Dilation2DBackpropFilter")
def convert_dilation_gradient(op: Op, x: Term, filters: Term, dy: Term) -> Term:
    patches, values = _patches_plus_filters(op, x, filters)
    shares = where(values.argmax(3, keepdims=True).equals(arange(values.size(3))[:, None]), dy[..., None, :], 0)
    return patches.spread(shares) if op.type.endswith("Input") else shares.sum(0, 1, 2).reshape(*filters.sizes)
