"""Convolutions and pools. Each wraps a channels-first operator in Transposes, which the layout pass removes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.lowering import windows
from yobx.builder.lowering.axes import as_int64, known_ints, static_size_of
from yobx.tensorflow.ops.common import Builder, State, attribute, operands, to_channels_first, to_channels_last
from yobx.tensorflow.registry import built_in


class _Layout:
    """Reads an op's per-axis attributes, and moves its data to channels-first and back."""

    def __init__(self, op: tf.Operation) -> None:
        self._op = op
        data_format = attribute(op, "data_format", "NDHWC")
        if data_format == "NCHW_VECT_C":
            raise ConversionError("its data format NCHW_VECT_C is not supported")
        self.rank = len(data_format)
        self.channels = data_format.index("C")
        self.spatial = [axis for axis in range(1, self.rank) if axis != self.channels]

    def enter(self, g: Builder, x: str) -> str:
        return x if self.channels == 1 else to_channels_first(g, x, self.rank)

    def leave(self, g: Builder, x: str) -> str:
        return x if self.channels == 1 else to_channels_last(g, x, self.rank)

    def spatial_part(self, values: Sequence[int], what: str) -> list[int]:
        if values[0] != 1 or values[self.channels] != 1:
            raise ConversionError(f"its {what} must be 1 on the batch and channel axes")
        return [values[axis] for axis in self.spatial]

    def window(self, kernel: Sequence[int], strides: Sequence[int] | None = None) -> windows.Window:
        op = self._op
        pairs = attribute(op, "explicit_paddings") or [0] * 2 * self.rank
        explicit = [pairs[2 * axis + side] for side in (0, 1) for axis in self.spatial]
        return windows.Window(
            kernel,
            self.spatial_part(strides or op.get_attr("strides"), "strides"),
            self.spatial_part(attribute(op, "dilations", [1] * self.rank), "dilations"),
            "same" if op.get_attr("padding") == b"SAME" else explicit,
        )


def _filter_shape(g: Builder, filters: str, rank: int) -> list[Any]:
    """(*kernel, inputs, outputs), where the kernel's sizes are numbers and the others may be None."""
    shape = [static_size_of(g, filters, axis) for axis in range(rank)]
    if None in shape[:-2]:
        raise ConversionError("the size of its kernel must be known at conversion time")
    return shape


def _outputs_first(g: Builder, filters: str, rank: int) -> str:
    return g.op.Transpose(filters, perm=[rank - 1, rank - 2, *range(rank - 2)])


def _groups(g: Builder, channels: int | None, per_group: int | None) -> int:
    if channels is None or per_group is None:
        g.warn("A convolution whose channel count is unknown until run time is taken to have one group.")
        return 1
    return channels // per_group


@built_in("Conv2D", "Conv3D")
def convert_convolution(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    (x, filters), layout = operands(sts, op), _Layout(op)
    *kernel, per_group, _ = _filter_shape(g, filters, layout.rank)
    groups = _groups(g, static_size_of(g, x, layout.channels), per_group)
    weights = _outputs_first(g, filters, layout.rank)
    return layout.leave(g, windows.convolve(g, layout.enter(g, x), weights, layout.window(kernel), groups))


@built_in("DepthwiseConv2dNative")
def convert_depthwise_convolution(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    (x, filters), layout = operands(sts, op), _Layout(op)
    *kernel, channels, _ = _filter_shape(g, filters, layout.rank)
    if channels is None:
        raise ConversionError("the number of its channels must be known at conversion time")
    weights = _outputs_first(g, g.op.Reshape(filters, [*kernel, 1, -1]), layout.rank)
    return layout.leave(g, windows.convolve(g, layout.enter(g, x), weights, layout.window(kernel), channels))


@built_in("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def convert_transposed_convolution(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    (result_shape, filters, x), layout = operands(sts, op), _Layout(op)
    *kernel, per_group, _ = _filter_shape(g, filters, layout.rank)
    if static_size_of(g, result_shape, 0) == len(kernel):  # Only the spatial sizes are given.
        sizes, groups = [g.op.Gather(as_int64(g, result_shape), i) for i in range(len(kernel))], 1
    else:
        sizes = [g.op.Gather(as_int64(g, result_shape), axis) for axis in layout.spatial]
        channels = g.get_constant(g.op.Gather(result_shape, layout.channels))
        inferred = op.outputs[0].shape.with_rank(layout.rank)[layout.channels]
        groups = _groups(g, inferred if channels is None else int(channels), per_group)
    weights, window = _outputs_first(g, filters, layout.rank), layout.window(kernel)
    return layout.leave(g, windows.convolve_transposed(g, layout.enter(g, x), weights, window, sizes, groups))


@built_in("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D")
def convert_pool(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    (x, *settings), layout = operands(sts, op), _Layout(op)
    sizes, strides = [known_ints(g, s, "its window") for s in settings] or map(op.get_attr, ("ksize", "strides"))
    pool = windows.max_pool if op.type.startswith("Max") else windows.average_pool
    window = layout.window(layout.spatial_part(sizes, "window"), strides)
    return layout.leave(g, pool(g, layout.enter(g, x), window))
