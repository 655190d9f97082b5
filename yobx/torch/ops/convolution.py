"""Convolutions, their gradients, and the patches of im2col."""

from __future__ import annotations

from typing import Any

from yobx.builder.dtypes import is_float
from yobx.builder.lowering import patches
from yobx.builder.lowering.patches import Patches
from yobx.builder.lowering.terms import Term, call, node, product
from yobx.builder.lowering.windows import Window, convolve_transposed
from yobx.torch.ops.common import Number, aten, formula, known, per_axis
from yobx.torch.scope import Site


def _window(kernel: list[Any], strides: Any, padding: Any, dilations: Any) -> Window:
    rank = len(kernel)
    strides, dilations = (
        per_axis(known(values, "its strides and dilations"), rank, 1) for values in (strides, dilations)
    )
    if padding == "same":
        spans = [
            (known(size, "its kernel's size") - 1) * dilation for size, dilation in zip(kernel, dilations, strict=True)
        ]
        return Window(
            kernel, strides, dilations, [*(span // 2 for span in spans), *(span - span // 2 for span in spans)]
        )
    return Window(kernel, strides, dilations, 2 * per_axis(0 if padding == "valid" else padding, rank, 0))


def _kernel(weight: Term) -> list[Any]:
    return [size if size.known is None else int(size.known) for size in weight.sizes[2:]]


def _has_kernel(x: Term, window: Window, groups: Number) -> bool:
    """ONNX convolves only floats, and only with settings that are known."""
    return is_float(x.dtype) and not any(isinstance(n, Term) for n in (*window.padding, groups))


def _convolved(at: Site, x: Term, weight: Term, bias: Term | None, window: Window, groups: Number) -> Term:
    if _has_kernel(x, window, groups):
        kernel = None if any(isinstance(size, Term) for size in window.kernel) else window.kernel
        return node(
            "Conv", x, weight, bias, group=groups, pads=window.padding, **window.attributes() | {"kernel_shape": kernel}
        )
    y = patches.convolve(Patches(x.sizes[2:], window), x.move(1, -1), patches.as_filters(weight, at.size(groups)))
    return (y if bias is None else y + bias).move(-1, 1)


def _spread(at: Site, x: Term, weight: Term, window: Window, sizes: list[Term], groups: Number) -> Term:
    """The transposed convolution whose result has these spatial sizes."""
    if _has_kernel(x, window, groups) and not any(isinstance(size, Term) for size in window.kernel):
        return call(
            lambda g, x, weight, sizes: convolve_transposed(g, x, weight, window, sizes, groups), x, weight, sizes
        )
    return patches.input_gradient(
        Patches(sizes, window), x.move(1, -1), patches.as_filters(weight, at.size(groups))
    ).move(-1, 1)


@aten("convolution _convolution.default,deprecated")
def convolution(
    at: Site,
    x: Term,
    weight: Term,
    bias: Any,
    strides: Any,
    padding: Any,
    dilations: Any,
    is_transposed: bool,
    extra: Any,
    groups: Number,
    *tuning: bool,
) -> Term:
    x, weight, bias = at.term(x), at.term(weight), None if bias is None else at.term(bias)
    if x.rank < weight.rank:
        return convolution(at, x[None], weight, bias, strides, padding, dilations, is_transposed, extra, groups)[0]
    window, groups = _window(_kernel(weight), strides, padding, dilations), at.size(groups)
    groups = groups if groups.known is None else int(groups.known)
    if not is_transposed:
        return _convolved(at, x, weight, bias, window, groups)
    extra = per_axis(extra, len(window.kernel), 0)
    is_usual = all(isinstance(n, int) and n < stride for n, stride in zip(extra, window.strides, strict=True))
    if is_usual and _has_kernel(x, window, groups) and not any(isinstance(size, Term) for size in window.kernel):
        return node(
            "ConvTranspose",
            x,
            weight,
            bias,
            group=groups,
            pads=window.padding,
            output_padding=extra,
            **window.attributes(),
        )
    settings: Any = zip(x.sizes[2:], window.strides, window.reaches, window.padding, extra, strict=False)
    sizes = [(size - 1) * stride + reach - 2 * pad + more for size, stride, reach, pad, more in settings]
    # With more output padding than a stride, there are more windows than the input has elements.
    for axis, (more, stride) in enumerate(zip(extra, window.strides, strict=True)):
        x = x.pad(axis + 2, 0, at.size(more) / stride)
    y = patches.input_gradient(Patches(sizes, window), x.move(1, -1), patches.as_filters(weight, at.size(groups)))
    return (y if bias is None else y + bias).move(-1, 1)


@aten("conv1d.default,padding conv2d.default,padding conv3d.default,padding")
def plain(
    at: Site, x: Term, weight: Term, bias: Any, strides: Any, padding: Any, dilations: Any, groups: Number
) -> Term:
    return convolution(at, x, weight, bias, strides, padding, dilations, False, 0, groups)


@aten("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def transposed(
    at: Site, x: Term, weight: Term, bias: Any, strides: Any, padding: Any, extra: Any, groups: Number, dilations: Any
) -> Term:
    return convolution(at, x, weight, bias, strides, padding, dilations, True, extra, groups)


@formula("convolution_backward")
def gradients(
    at: Site,
    dy: Term,
    x: Term,
    weight: Term,
    bias_sizes: Any,
    strides: Any,
    padding: Any,
    dilations: Any,
    is_transposed: bool,
    extra: Any,
    groups: int,
    wanted: list[bool],
) -> list[Term | None]:
    window = _window(_kernel(weight), strides, padding, dilations)
    if is_transposed:
        dx = node("Slice", _convolved(at, dy, weight, None, window, groups), [0] * x.rank, x.shape)
        large, small = dy, x
    else:
        dx, large, small = _spread(at, dy, weight, window, x.sizes[2:], groups), x, dy
    windows = Patches(large.sizes[2:], window)
    for axis, count in enumerate(windows.places.sizes[:-1]):
        small = small.pad(axis + 2, 0, count - small.size(axis + 2))
    dw = patches.filter_gradient(windows, large.move(1, -1), small.move(1, -1), at.size(groups))
    results = dx, dw.transpose(2, 3, 1, 0).reshape(*weight.sizes), dy.sum(0, *range(2, dy.rank))
    return [y if is_wanted else None for y, is_wanted in zip(results, wanted, strict=True)]


@aten("im2col")
def image_to_columns(at: Site, x: Term, kernel: Any, dilations: Any, padding: Any, strides: Any) -> Term:
    places = Patches(x.sizes[-2:], _window(per_axis(kernel, 2), strides, padding, dilations)).places
    *batch, channels, height, width = x.sizes
    rows, columns, window = places.sizes
    pixels = x.reshape(*batch, channels, height * width).pad(-1, 0, 1)
    return pixels.take(places.move(-1, 0), -1).reshape(*batch, channels * window, rows * columns)


@formula("col2im")
def columns_to_image(at: Site, x: Term, sizes: Any, kernel: Any, dilations: Any, padding: Any, strides: Any) -> Term:
    windows = Patches([*map(at.size, per_axis(sizes, 2))], _window(per_axis(kernel, 2), strides, padding, dilations))
    rows, columns, window = windows.places.sizes
    channels = x.size(-2) / window
    values = x.reshape(product(x.sizes[:-2]), channels, window, rows, columns).transpose(0, 3, 4, 2, 1)
    y = windows.spread(values).move(-1, 1)
    return y if x.rank == 3 else y[0]
