"""Convolutions.

A convolution becomes a channels-first Conv between Transposes, which the layout pass removes. One whose input is spread
out becomes a ConvTranspose. Those operators take only floats, so integers are multiplied with patches of the input.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from yobx.builder.dtypes import is_float
from yobx.lowering import patches, windows
from yobx.lowering.patches import Patches
from yobx.lowering.terms import Term, call, node
from yobx.lowering.windows import Window
from yobx.stablehlo.graph import Op
from yobx.stablehlo.ops.common import built_in, on_complex
from yobx.stablehlo.ops.dot_ops import sum_of_products
from yobx.stablehlo.ops.slice_ops import padded, spread_and_padded
from yobx.stablehlo.translation.geometry import Slide, onnx_window
from yobx.stablehlo.translation.scope import Scope
from yobx.stablehlo.translation.sizes import Size


@built_in("convolution", "dynamic_conv")
@on_complex("convolution", "dynamic_conv")
def convert_convolution(sts: Scope, op: Op) -> Term:
    return sum_of_products(sts, op, partial(_convolve, sts, op))


def _axes(op: Op, tensor: str, first: str, second: str) -> list[int]:
    """Returns the axes of the input, the kernel or the output in ONNX's order."""
    named = [op.attributes[f"{tensor}_{name}_dimension"] for name in (first, second)]
    return [*named, *op.attributes[f"{tensor}_spatial_dimensions"]]


def _convolve(sts: Scope, op: Op, x: Term, weights: Term) -> Term:
    x = x.transpose(*_axes(op, "input", "batch", "feature"))
    weights = weights.transpose(*_axes(op, "kernel", "output_feature", "input_feature"))
    (batch, channels, *image), (outputs, _, *kernel) = sts.shape_of(x), sts.shape_of(weights)
    slides, groups = _slides(sts, op, image, kernel), op.attributes["feature_group_count"]
    if (batch_groups := op.attributes["batch_group_count"]) > 1:  # Each part of the batch becomes a group of channels.
        batch, groups = batch // batch_groups, batch_groups
        x = x.reshape(sts.vector([groups, batch, channels, *image])).move(0, 1)
        x = sts.with_shape(x.reshape(sts.vector(shape := [batch, groups * channels, *image])), shape)
    for axis, is_reversed in enumerate(op.attributes.get("window_reversal") or (), start=2):
        weights = weights.cut(axis, step=-1 if is_reversed else None)

    shape = [batch, outputs, *(slide.positions for slide in slides)]
    if 0 in (*shape, channels, *image, *kernel):
        y = x.zeros(sts.vector(shape))
    elif not slides:
        y = _forward(sts, x[..., None], weights[..., None], [Slide(1)], groups)[..., 0]
    elif any(slide.spacing > 1 for slide in slides) and is_float(x.dtype) and None not in op.inputs[1].shape:
        y = _transposed(sts, x, weights, slides, groups)
    else:
        y = _forward(sts, x, weights, slides, groups)
    return sts.with_shape(y, shape).transpose(*np.argsort(_axes(op, "output", "batch", "feature")).tolist())


def _slides(sts: Scope, op: Op, image: Sequence[Size], kernel: Sequence[Size]) -> list[Slide]:
    rank = len(image)
    steps = (op.attributes.get(name) or [1] * rank for name in ("window_strides", "rhs_dilation", "lhs_dilation"))
    pairs = op.attributes.get("padding") or [(0, 0)] * rank
    amounts = sts.sizes(op.inputs[2]) if op.type == "dynamic_conv" else [amount for pair in pairs for amount in pair]
    return [Slide(*settings) for settings in zip(image, kernel, *steps, amounts[::2], amounts[1::2], strict=True)]


def _forward(sts: Scope, x: Term, weights: Term, slides: list[Slide], groups: int) -> Term:
    if is_float(x.dtype) and (window := onnx_window(slides)) is not None:
        return call(windows.convolve, x, weights, window, groups)
    x = spread_and_padded(sts, x, slides, x.constant(0))
    strides, dilations = [slide.stride for slide in slides], [slide.dilation for slide in slides]
    if is_float(x.dtype):
        return node("Conv", x, weights, group=groups, strides=strides, dilations=dilations)
    kernel: list[Any] = weights.sizes[2:]
    places = Patches(x.sizes[2:], Window(kernel, strides, dilations, [0] * 2 * len(slides)))
    return patches.convolve(places, x.move(1, -1), patches.as_filters(weights, sts.scalar(groups))).move(-1, 1)


def _transposed(sts: Scope, x: Term, weights: Term, slides: list[Slide], groups: int) -> Term:
    """Without `pads`, ConvTranspose gives the convolution whose padding is `reach - 1` at both ends."""
    outputs, inputs, *kernel = sts.shape_of(weights)
    for axis in range(2, weights.rank):
        weights = weights.cut(axis, step=-1)
    if groups > 1:
        weights = weights.reshape(groups, outputs // groups, inputs, *kernel).move(1, 2)
        weights = weights.reshape(groups * inputs, outputs // groups, *kernel)
    else:
        weights = weights.move(0, 1)
    low, high = [slide.low - slide.reach + 1 for slide in slides], [slide.high - slide.reach + 1 for slide in slides]
    # The attributes take what they can of the difference. The positions beyond see only zeros.
    crop_low, crop_high = ([max(-n, 0) if isinstance(n, int) else 0 for n in amounts] for amounts in (low, high))
    if any(isinstance(n, int) and n < 0 for slide in slides for n in (slide.low, slide.high)):
        crop_low = crop_high = [0] * len(slides)  # One end may be cropped past the other.
    spacings = [slide.spacing for slide in slides]
    extra = [min(max(n, 0), step - 1) if isinstance(n, int) else 0 for n, step in zip(high, spacings, strict=True)]
    window = Window(kernel, spacings, [slide.dilation for slide in slides], [])  # type: ignore[arg-type]
    settings = {"pads": [*crop_low, *crop_high], "output_padding": extra, **window.attributes()}
    y = node("ConvTranspose", x, weights, group=groups, **settings)
    low = [n + crop for n, crop in zip(low, crop_low, strict=True)]
    high = [n + crop - added for n, crop, added in zip(high, crop_high, extra, strict=True)]
    y = padded(sts, y, [0, 0, *low], [0, 0, *high], y.constant(0)) if any([*low, *high]) else y
    for axis, slide in enumerate(slides, start=2):
        y = y.cut(axis, step=slide.stride if slide.stride > 1 else None)
    return y
