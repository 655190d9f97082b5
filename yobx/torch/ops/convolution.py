"""Convolutions, their gradients, im2col and col2im.

A convolution that ONNX's Conv or ConvTranspose cannot express is computed by gathering patches and multiplying them.
"""

from __future__ import annotations

from typing import Any

from yobx.builder.dtypes import is_float
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering import patches
from yobx.lowering.patches import Patches
from yobx.lowering.terms import Term, call, node, product
from yobx.lowering.windows import Window, convolve_transposed
from yobx.torch.ops.common import Number, aten, formula, known, per_axis
from yobx.torch.translation.scope import OpContext


def _window(kernel: list[Any], strides: Any, padding: Any, dilations: Any) -> Window:
    """Returns the window for PyTorch's settings. `padding` is "same", "valid", or the amount on both sides."""
    rank = len(kernel)
    strides = per_axis(known(strides, "its strides and dilations"), rank, 1)
    dilations = per_axis(known(dilations, "its strides and dilations"), rank, 1)
    if padding == "same":
        sizes = known(kernel, "its kernel's size")
        totals = [(size - 1) * dilation for size, dilation in zip(sizes, dilations, strict=True)]
        before = [total // 2 for total in totals]
        after = [total - total // 2 for total in totals]
    else:
        before = after = per_axis(0 if padding == "valid" else padding, rank, 0)
    return Window(kernel, strides, dilations, before + after)


def _kernel_sizes(weight: Term) -> list[Any]:
    """Returns the weight's spatial sizes: an int for a static size, and a term for a dynamic size."""
    return [size if size.known is None else int(size.known) for size in weight.sizes[2:]]


def _has_static_kernel(window: Window) -> bool:
    return not any(isinstance(size, Term) for size in window.kernel)


def _fits_onnx_conv(x: Term, window: Window, groups: Number) -> bool:
    """Whether Conv and ConvTranspose apply. They take only floats, and only static padding and groups."""
    return is_float(x.dtype) and not any(isinstance(n, Term) for n in (*window.padding, groups))


def _convolve(at: OpContext, x: Term, weight: Term, bias: Term | None, window: Window, groups: Number) -> Term:
    if _fits_onnx_conv(x, window, groups):
        attributes = window.attributes() | {"kernel_shape": window.kernel if _has_static_kernel(window) else None}
        return node("Conv", x, weight, bias, group=groups, pads=window.padding, **attributes)
    y = patches.convolve(Patches(x.sizes[2:], window), x.move(1, -1), patches.as_filters(weight, at.size(groups)))
    return (y if bias is None else y + bias).move(-1, 1)


def _input_gradient(at: OpContext, dy: Term, weight: Term, window: Window, sizes: list[Term], groups: Number) -> Term:
    """Returns the transposed convolution of `dy`, with the spatial sizes `sizes`."""
    if _fits_onnx_conv(dy, window, groups) and _has_static_kernel(window):

        def convolve(g: Builder, dy: str, weight: str, sizes: list[str]) -> str:
            return convolve_transposed(g, dy, weight, window, sizes, groups)

        return call(convolve, dy, weight, sizes)
    windows = Patches(sizes, window)
    return patches.input_gradient(windows, dy.move(1, -1), patches.as_filters(weight, at.size(groups))).move(-1, 1)


def _convolve_transposed(
    at: OpContext, x: Term, weight: Term, bias: Term | None, window: Window, output_padding: list[Any], groups: Number
) -> Term:
    is_below_strides = all(
        isinstance(amount, int) and amount < stride
        for amount, stride in zip(output_padding, window.strides, strict=True)
    )
    if is_below_strides and _fits_onnx_conv(x, window, groups) and _has_static_kernel(window):
        attributes = {"group": groups, "pads": window.padding, "output_padding": output_padding, **window.attributes()}
        return node("ConvTranspose", x, weight, bias, **attributes)
    settings: Any = zip(x.sizes[2:], window.strides, window.reaches, window.padding, output_padding, strict=False)
    sizes = [(size - 1) * stride + reach - 2 * pad + extra for size, stride, reach, pad, extra in settings]
    # With more output padding than a stride, there are more windows than the input has elements.
    for axis, (extra, stride) in enumerate(zip(output_padding, window.strides, strict=True)):
        x = x.pad(axis + 2, 0, at.size(extra) / stride)
    y = patches.input_gradient(Patches(sizes, window), x.move(1, -1), patches.as_filters(weight, at.size(groups)))
    return (y if bias is None else y + bias).move(-1, 1)


@aten("convolution _convolution.default,deprecated")
def convolution(
    at: OpContext,
    x: Term,
    weight: Term,
    bias: Any,
    strides: Any,
    padding: Any,
    dilations: Any,
    is_transposed: bool,
    output_padding: Any,
    groups: Number,
    *cudnn_flags: bool,
) -> Term:
    x, weight = at.term(x), at.term(weight)
    bias = None if bias is None else at.term(bias)
    if x.rank < weight.rank:  # The input has no batch axis.
        y = convolution(at, x[None], weight, bias, strides, padding, dilations, is_transposed, output_padding, groups)
        return y[0]
    window = _window(_kernel_sizes(weight), strides, padding, dilations)
    groups = at.size(groups)
    groups = groups if groups.known is None else int(groups.known)
    if is_transposed:
        output_padding = per_axis(output_padding, len(window.kernel), 0)
        return _convolve_transposed(at, x, weight, bias, window, output_padding, groups)
    return _convolve(at, x, weight, bias, window, groups)


@aten("conv1d.default,padding conv2d.default,padding conv3d.default,padding")
def conv(
    at: OpContext, x: Term, weight: Term, bias: Any, strides: Any, padding: Any, dilations: Any, groups: Number
) -> Term:
    return convolution(at, x, weight, bias, strides, padding, dilations, False, 0, groups)


@aten("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def conv_transpose(
    at: OpContext,
    x: Term,
    weight: Term,
    bias: Any,
    strides: Any,
    padding: Any,
    output_padding: Any,
    groups: Number,
    dilations: Any,
) -> Term:
    return convolution(at, x, weight, bias, strides, padding, dilations, True, output_padding, groups)


@formula("convolution_backward")
def convolution_backward(
    at: OpContext,
    dy: Term,
    x: Term,
    weight: Term,
    bias_sizes: Any,
    strides: Any,
    padding: Any,
    dilations: Any,
    is_transposed: bool,
    output_padding: Any,
    groups: int,
    wanted: list[bool],
) -> list[Term | None]:
    """Returns the gradients of the input, the weight and the bias, with None for each that is not `wanted`."""
    window = _window(_kernel_sizes(weight), strides, padding, dilations)
    if is_transposed:
        dx = node("Slice", _convolve(at, dy, weight, None, window, groups), [0] * x.rank, x.shape)
        image, features = dy, x
    else:
        dx = _input_gradient(at, dy, weight, window, x.sizes[2:], groups)
        image, features = x, dy
    # The window slides over `image`, and `features` has an element for each position of the window.
    windows = Patches(image.sizes[2:], window)
    for axis, count in enumerate(windows.places.sizes[:-1]):
        features = features.pad(axis + 2, 0, count - features.size(axis + 2))
    dw = patches.filter_gradient(windows, image.move(1, -1), features.move(1, -1), at.size(groups))
    results = dx, dw.transpose(2, 3, 1, 0).reshape(*weight.sizes), dy.sum(0, *range(2, dy.rank))
    return [y if is_wanted else None for y, is_wanted in zip(results, wanted, strict=True)]


@aten("im2col")
def image_to_columns(at: OpContext, x: Term, kernel: Any, dilations: Any, padding: Any, strides: Any) -> Term:
    places = Patches(x.sizes[-2:], _window(per_axis(kernel, 2), strides, padding, dilations)).places
    *batch, channels, height, width = x.sizes
    rows, columns, kernel_area = places.sizes
    pixels = x.reshape(*batch, channels, height * width).pad(-1, 0, 1)  # Padding reads this extra zero.
    return pixels.take(places.move(-1, 0), -1).reshape(*batch, channels * kernel_area, rows * columns)


@formula("col2im")
def columns_to_image(
    at: OpContext, x: Term, sizes: Any, kernel: Any, dilations: Any, padding: Any, strides: Any
) -> Term:
    windows = Patches([*map(at.size, per_axis(sizes, 2))], _window(per_axis(kernel, 2), strides, padding, dilations))
    rows, columns, kernel_area = windows.places.sizes
    channels = x.size(-2) / kernel_area
    values = x.reshape(product(x.sizes[:-2]), channels, kernel_area, rows, columns).transpose(0, 3, 4, 2, 1)
    y = windows.spread(values).move(-1, 1)
    return y if x.rank == 3 else y[0]
