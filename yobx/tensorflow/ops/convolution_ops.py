"""Convolutions and their gradients.

A convolution becomes ONNX's channels-first Conv or ConvTranspose between Transposes, which the layout pass removes.
Where those operators do not apply, as for a kernel whose size is unknown until run time, it becomes a product of the
filters with patches of the input.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from yobx._errors import ConversionError
from yobx.lowering import patches, windows
from yobx.lowering.iteration import branch
from yobx.lowering.terms import Term, call, product, vector
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.ops.layouts import DataFormat
from yobx.tensorflow.registry import built_in

#: A function that computes a convolution from its input and its filters.
_Lowering = Callable[[Term, Term], Term]


def _is_depthwise(op: Op) -> bool:
    return op.type.startswith("Depthwise")


def _fits_onnx_conv(op: Op, filters: Term) -> bool:
    """Whether Conv and ConvTranspose can take these filters. They need a float dtype and static kernel sizes."""
    needed = filters.rank - (1 if _is_depthwise(op) else 2)
    return not op.outputs[0].dtype.is_integer and all(filters.static_size(axis) is not None for axis in range(needed))


def _onnx_weights(op: Op, filters: Term, channels: int | None) -> tuple[Term, list[Any], int]:
    """Returns the filters in ONNX's layout, the kernel's sizes, and the number of groups."""
    *kernel, per_group, _ = (filters.static_size(axis) for axis in range(filters.rank))
    if _is_depthwise(op):
        filters = filters.reshape(*kernel, 1, -1)
        channels, per_group = per_group, 1  # Each channel is a group.
    elif channels is None or per_group is None:
        channels = per_group = 1
    rank = filters.rank
    return filters.transpose(rank - 1, rank - 2, *range(rank - 2)), kernel, (channels or 0) // per_group


def _group_count(op: Op, channels: Term, per_group: Term) -> Term:
    return channels if _is_depthwise(op) else channels / per_group


def _grouped_filters(op: Op, filters: Term, channels: Term) -> Term:
    """Reshapes the filters to (window, inputs of a group, groups, outputs of a group), as `patches` takes them."""
    *kernel, inputs, outputs = filters.sizes
    groups = _group_count(op, channels, inputs)
    return filters.reshape(
        product(kernel), channels / groups, groups, outputs if _is_depthwise(op) else outputs / groups
    )


def _by_operator_or_patches(
    op: Op, by_operator: _Lowering, by_patches: _Lowering, x: Term, filters: Term, channels: Term
) -> str:
    """Computes a convolution with ONNX's operator where that is possible, and from patches otherwise.

    The operator needs a static number of groups. If that number is unknown until run time, an If chooses the operator
    for one group and the patches for several.
    """
    if not _fits_onnx_conv(op, filters):
        return by_patches(x, filters).name
    if _is_depthwise(op) or filters.static_size(-1) == 1 or (channels.known is not None and filters.static_size(-2)):
        return by_operator(x, filters).name
    return branch(channels.equals(filters.size(-2)), by_operator, by_patches, x, filters).name


@built_in("Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convert_convolution(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    if attribute(op, "batch_dims", 1) != 1:
        raise ConversionError("it must have one batch axis")
    layout = DataFormat(op)
    x, filters = (layout.with_rank(Term(g, value)) for value in operands(sts, op))

    def by_patches(x: Term, filters: Term) -> Term:
        input_patches = layout.patches(x.shape, layout.window(filters.sizes[:-2]))
        y = patches.convolve(input_patches, layout.to_last(x), _grouped_filters(op, filters, x.size(layout.channels)))
        return layout.from_last(y)

    def by_operator(x: Term, filters: Term) -> Term:
        weights, kernel, groups = _onnx_weights(op, filters, x.static_size(layout.channels))
        y = call(windows.convolve, x.move(layout.channels, 1), weights, layout.window(kernel), groups)
        return layout.from_first(y)

    return _by_operator_or_patches(op, by_operator, by_patches, x, filters, x.size(layout.channels))


@built_in("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def convert_transposed_convolution(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    layout = DataFormat(op)
    result_shape, *values = operands(sts, op)
    filters, x = (layout.with_rank(Term(g, value)) for value in values)
    shape = Term(g, result_shape).int64()
    if shape.static_size(0) == layout.rank - 2:  # Only the spatial sizes are given.
        sizes = [x.size(0), *(shape[axis] for axis in range(layout.rank - 2))]
        shape = vector(*sizes[: layout.channels], filters.size(-2), *sizes[layout.channels :])
    inferred = op.outputs[0].shape.with_rank(layout.rank)[layout.channels]
    channels = shape[layout.channels] if inferred is None else shape.constant(inferred)

    def by_patches(x: Term, filters: Term) -> Term:
        result_patches = layout.patches(Term(x.g, shape.name, x.depth), layout.window(filters.sizes[:-2]))
        y = patches.input_gradient(result_patches, layout.to_last(x), _grouped_filters(op, filters, channels))
        return layout.from_last(y)

    def by_operator(x: Term, filters: Term) -> Term:
        weights, kernel, groups = _onnx_weights(op, filters, None if channels.known is None else int(channels.known))
        sizes = [shape[axis] for axis in layout.spatial]
        y = call(windows.convolve_transposed, x.move(layout.channels, 1), weights, layout.window(kernel), sizes, groups)
        return layout.from_first(y)

    return _by_operator_or_patches(op, by_operator, by_patches, x, filters, channels)


@formula("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def convert_filter_gradient(op: Op, x: Term, shape: Term, dy: Term) -> Term:
    layout = DataFormat(op)
    sizes = [shape.int64()[axis] for axis in range(layout.rank)]
    input_patches = layout.patches(x.shape, layout.window(sizes[:-2]))
    x, dy = layout.to_last(x), layout.to_last(dy)
    groups = _group_count(op, x.size(-1), sizes[-2])
    return patches.filter_gradient(input_patches, x, dy, groups).reshape(*sizes)
