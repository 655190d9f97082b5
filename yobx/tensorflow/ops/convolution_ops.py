"""Convolutions and their gradients.

Each wraps a channels-first operator in Transposes, which the layout pass removes. What that operator cannot do, such
as a kernel whose size is unknown until run time, is a product with patches of the input.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from yobx._errors import ConversionError
from yobx.builder.lowering import patches, windows
from yobx.builder.lowering.control import join_branches
from yobx.builder.lowering.terms import Term, call, product, vector
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.ops.layouts import Layout
from yobx.tensorflow.registry import built_in

_Form = Callable[[Term, Term], Term]


def _is_depthwise(op: Op) -> bool:
    return op.type.startswith("Depthwise")


def _is_plain(op: Op, filters: Term) -> bool:
    """Whether ONNX's operators can take these filters."""
    needed = filters.rank - (1 if _is_depthwise(op) else 2)
    return not op.outputs[0].dtype.is_integer and all(filters.static_size(axis) is not None for axis in range(needed))


def _outputs_first(op: Op, filters: Term, channels: int | None) -> tuple[Term, list[Any], int]:
    """The filters as ONNX has them, the kernel's sizes, and the number of groups."""
    *kernel, per_group, _ = (filters.static_size(axis) for axis in range(filters.rank))
    if _is_depthwise(op):
        filters, channels, per_group = filters.reshape(*kernel, 1, -1), per_group, 1
    elif channels is None or per_group is None:
        channels = per_group = 1
    rank = filters.rank
    return filters.transpose(rank - 1, rank - 2, *range(rank - 2)), kernel, (channels or 0) // per_group


def _groups(op: Op, channels: Term, per_group: Term) -> Term:
    return channels if _is_depthwise(op) else channels / per_group


def _by_group(op: Op, filters: Term, channels: Term) -> Term:
    *kernel, inputs, outputs = filters.sizes
    groups = _groups(op, channels, inputs)
    return filters.reshape(
        product(kernel), channels / groups, groups, outputs if _is_depthwise(op) else outputs / groups
    )


def _either(op: Op, by_operator: _Form, by_patches: _Form, x: Term, filters: Term, channels: Term) -> str:
    """ONNX's operators need the number of groups. Where that is unknown, they serve if it turns out to be 1."""
    if not _is_plain(op, filters):
        return by_patches(x, filters).name
    if _is_depthwise(op) or filters.static_size(-1) == 1 or (channels.known is not None and filters.static_size(-2)):
        return by_operator(x, filters).name
    sides = x.g.make_subgraph(), x.g.make_subgraph()
    one, other = (
        form(*(Term(side, value.name, value.depth + 1) for value in (x, filters))).name
        for form, side in zip((by_operator, by_patches), sides, strict=True)
    )
    return join_branches(x.g, channels.equals(filters.size(-2)).name, *sides, [(one, other)])[one, other]


def _ranked(g: Builder, layout: Layout, *values: str) -> list[Term]:
    for value in values:
        g.annotate(value, shape=[None] * layout.rank)
    return [Term(g, value) for value in values]


@built_in("Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convert_convolution(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    if attribute(op, "batch_dims", 1) != 1:
        raise ConversionError("it must have one batch axis")
    layout = Layout(op)
    x, filters = _ranked(g, layout, *operands(sts, op))

    def by_patches(x: Term, filters: Term) -> Term:
        places = layout.patches(x.shape, layout.window(filters.sizes[:-2]))
        y = patches.convolve(places, layout.to_last(x), _by_group(op, filters, x.size(layout.channels)))
        return layout.from_last(y)

    def by_operator(x: Term, filters: Term) -> Term:
        weights, kernel, groups = _outputs_first(op, filters, x.static_size(layout.channels))
        y = call(windows.convolve, x.move(layout.channels, 1), weights, layout.window(kernel), groups)
        return layout.from_first(y)

    return _either(op, by_operator, by_patches, x, filters, x.size(layout.channels))


@built_in("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def convert_transposed_convolution(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    layout, (result_shape, *values) = Layout(op), operands(sts, op)
    (filters, x), shape = _ranked(g, layout, *values), Term(g, result_shape).int64()
    if shape.static_size(0) == layout.rank - 2:  # Only the spatial sizes are given.
        sizes = [x.size(0), *(shape[axis] for axis in range(layout.rank - 2))]
        shape = vector(*sizes[: layout.channels], filters.size(-2), *sizes[layout.channels :])
    inferred = op.outputs[0].shape.with_rank(layout.rank)[layout.channels]
    channels = shape[layout.channels] if inferred is None else shape.constant(inferred)

    def by_patches(x: Term, filters: Term) -> Term:
        places = layout.patches(Term(x.g, shape.name, x.depth), layout.window(filters.sizes[:-2]))
        return layout.from_last(patches.input_gradient(places, layout.to_last(x), _by_group(op, filters, channels)))

    def by_operator(x: Term, filters: Term) -> Term:
        weights, kernel, groups = _outputs_first(op, filters, None if channels.known is None else int(channels.known))
        sizes = [shape[axis] for axis in layout.spatial]
        y = call(windows.convolve_transposed, x.move(layout.channels, 1), weights, layout.window(kernel), sizes, groups)
        return layout.from_first(y)

    return _either(op, by_operator, by_patches, x, filters, channels)


@formula("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def convert_filter_gradient(op: Op, x: Term, shape: Term, dy: Term) -> Term:
    layout = Layout(op)
    sizes = [shape.int64()[axis] for axis in range(layout.rank)]
    places, x = layout.patches(x.shape, layout.window(sizes[:-2])), layout.to_last(x)
    return patches.filter_gradient(places, x, layout.to_last(dy), _groups(op, x.size(-1), sizes[-2])).reshape(*sizes)
