"""Resizing."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from yobx.builder.lowering.axes import as_int64, size_of, vector
from yobx.tensorflow.ops.common import Builder, State, operands, to_channels_first, to_channels_last
from yobx.tensorflow.registry import built_in


@built_in("ResizeBilinear")
def convert_resize_bilinear(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, size = operands(sts, op)
    mode = "half_pixel" if op.get_attr("half_pixel_centers") else "asymmetric"
    mode = "align_corners" if op.get_attr("align_corners") else mode
    x = to_channels_first(g, g.op.Cast(x, to=np.float32), 4)
    sizes = vector(g, [size_of(g, x, 0), size_of(g, x, 1), g.op.Gather(size, 0), g.op.Gather(size, 1)])
    resized = g.op.Resize(x, None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
    return to_channels_last(g, resized, 4)


@built_in("ResizeNearestNeighbor")
def convert_resize_nearest(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    """Gathers by TensorFlow's own float32 arithmetic. Resize rounds in another order, and picks other pixels."""
    x, size = operands(sts, op)
    for axis in (1, 2):
        before, after = size_of(g, x, axis), g.op.Gather(as_int64(g, size), axis - 1)
        spans = [before, after]
        if op.get_attr("align_corners"):
            spans = [g.op.Sub(before, 1), g.op.Max(g.op.Sub(after, 1), 1)]
        scale = g.op.Div(*(g.op.Cast(span, to=np.float32) for span in spans))
        places = g.op.Cast(g.op.Range(0, after, 1), to=np.float32)
        places = g.op.Mul(g.op.Add(places, 0.5) if op.get_attr("half_pixel_centers") else places, scale)
        nearest = g.op.Floor(g.op.Add(places, 0.5) if op.get_attr("align_corners") else places)
        x = g.op.Gather(x, g.op.Min(as_int64(g, nearest), g.op.Sub(before, 1)), axis=axis)
    return x
