"""Convolutions and pools in float64, computed from the patches of a channels-last image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from yobx.lowering import patches
from yobx.lowering.patches import Patches
from yobx.lowering.segments import scatter
from yobx.lowering.terms import Term, maximum, minimum, node, product
from yobx.lowering.windows import Window


def _window(
    kernel_shape: Sequence[Any], strides: Any = None, dilations: Any = None, pads: Sequence[int] | None = None
) -> Window:
    ones = [1] * len(kernel_shape)
    return Window(kernel_shape, strides or ones, dilations or ones, pads or [0] * 2 * len(ones))


def _split_padding(totals: Sequence[Term], auto_pad: str) -> list[Any]:
    """Splits each axis's total padding into ONNX's `pads`. An odd element goes last only for SAME_UPPER."""
    smaller = [(total - total % 2) / 2 for total in totals]
    larger = [total - half for total, half in zip(totals, smaller, strict=True)]
    return smaller + larger if auto_pad == "SAME_UPPER" else larger + smaller


def _window_on(x: Term, auto_pad: str = "NOTSET", **settings: Any) -> Window:
    """Returns the window that a node's attributes describe on `x`, with `auto_pad` resolved to explicit amounts."""
    window = _window(**settings)
    x.g.annotate(x.name, shape=[None] * (2 + len(window.kernel)))
    if not auto_pad.startswith("SAME"):
        return window
    axes = zip(x.sizes[2:], window.reaches, window.strides, strict=True)
    totals = [maximum(reach - 1 - (size + stride - 1) % stride, 0) for size, reach, stride in axes]
    return replace(window, padding=_split_padding(totals, auto_pad))


def _channels_first(y: Term, bias: Term | None = None) -> Term:
    """Adds the bias to a channels-last result, and moves the channels back to axis 1."""
    return (y if bias is None else y + bias).move(-1, 1)


def _conv(x: Term, weights: Term, bias: Term | None = None, group: int = 1, **settings: Any) -> Term:
    settings.setdefault("kernel_shape", weights.sizes[2:])
    window = _window_on(x, **settings)
    filters = patches.as_filters(weights, x.constant(group, "int64"))
    return _channels_first(patches.convolve(Patches(x.sizes[2:], window), x.move(1, -1), filters), bias)


def _conv_transpose(
    x: Term,
    weights: Term,
    bias: Term | None = None,
    group: int = 1,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **settings: Any,
) -> Term:
    """Computes ConvTranspose as the input gradient of the convolution that would turn the result into `x`."""
    settings.setdefault("kernel_shape", weights.sizes[2:])
    window = _window_on(x, **settings)
    rank, pads = len(window.kernel), list[Any](window.padding)
    extra = output_padding or [0] * rank
    full = [(x.size(2 + i) - 1) * window.strides[i] + window.reaches[i] + extra[i] for i in range(rank)]
    if output_shape or auto_pad.startswith("SAME"):
        same: Sequence[Any] = [x.size(2 + i) * window.strides[i] for i in range(rank)]
        wanted = output_shape[-rank:] or same
        pads = _split_padding([maximum(full[i] - wanted[i], 0) for i in range(rank)], auto_pad)
    sizes = [full[i] - pads[i] - pads[rank + i] for i in range(rank)]
    sizes = [x.constant(size, "int64") for size in output_shape[-rank:]] or sizes
    # With this much padding after the result, the convolution has as many positions as `x`.
    after = [full[i] - extra[i] - pads[i] - sizes[i] for i in range(rank)]
    places = Patches(sizes, replace(window, padding=pads[:rank] + after))
    filters = patches.as_filters(weights, x.constant(group, "int64"))
    return _channels_first(patches.input_gradient(places, x.move(1, -1), filters), bias)


def _pool_patches(x: Term, window: Window, ceil_mode: int, counts_padding: int = 0) -> tuple[Patches, Term]:
    """Returns a pool's patches and their elements. With `counts_padding`, the padding becomes a part of the image."""
    rank, pads = len(window.kernel), list[Any](window.padding)
    # `ceil_mode` amounts to extra padding at the end, but never so much that a window starts in the padding.
    extra = [
        maximum(minimum(x.constant(stride - 1, "int64"), reach - 1 - after), 0) if ceil_mode else 0
        for stride, reach, after in zip(window.strides, window.reaches, pads[rank:], strict=True)
    ]
    if counts_padding:
        for axis in range(rank):
            x = x.pad(2 + axis, pads[axis], pads[rank + axis])
        pads = [0] * 2 * rank
    pads[rank:] = [after + amount for after, amount in zip(pads[rank:], extra, strict=True)]
    pooled = Patches(x.sizes[2:], replace(window, padding=pads))
    return pooled, pooled.of(x.move(1, -1))


def _average_pool(x: Term, ceil_mode: int = 0, count_include_pad: int = 0, **settings: Any) -> Term:
    places, values = _pool_patches(x, _window_on(x, **settings), ceil_mode, count_include_pad)
    return _channels_first(values.sum(-2) / places.is_inside.float64().sum(-1, keepdims=True))


def _lp_pool(x: Term, ceil_mode: int = 0, p: int = 2, **settings: Any) -> Term:
    _, values = _pool_patches(x, _window_on(x, **settings), ceil_mode)
    return _channels_first((abs(values) ** float(p)).sum(-2) ** (1 / p))


def _image_sum(x: Term) -> Term:
    return x.sum(*range(2, x.rank), keepdims=True)


def _col2im(x: Term, image: Term, block: Term, **settings: Any) -> Term:
    rank = block.shape.known_ints("the number of its spatial axes")[0]
    places = Patches([image[axis] for axis in range(rank)], _window([block[axis] for axis in range(rank)], **settings))
    *positions, area = places.places.sizes
    blocks = x.reshape(x.size(0), x.size(1) / area, area, *positions)
    return _channels_first(places.spread(blocks.move(2, -1).move(1, -1)))


def _max_unpool(x: Term, indices: Term, shape: Term | None = None, **settings: Any) -> Term:
    window = _window_on(x, **settings)
    rank = len(window.kernel)
    spans = [(x.size(2 + i) - 1) * window.strides[i] + window.kernel[i] for i in range(rank)]
    sizes = [*x.sizes[:2], *(spans[i] - sum(list[Any](window.padding)[i::rank]) for i in range(rank))]
    sizes = sizes if shape is None else [shape[axis] for axis in range(x.rank)]
    return scatter(x.zeros(product(sizes)), indices.flat(), x.flat()).reshape(*sizes)


LOWERINGS: dict[str, Callable[..., Term]] = {
    "AveragePool": _average_pool,
    "Col2Im": _col2im,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": lambda x: _image_sum(x) / product(x.sizes[2:]).float64(),
    "GlobalLpPool": lambda x, p=2: _image_sum(abs(x) ** float(p)) ** (1 / p),
    "GlobalMaxPool": lambda x: node("ReduceMax", x, list(range(2, x.rank))),
    "LpPool": _lp_pool,
    "MaxUnpool": _max_unpool,
}
