"""Converters for torchvision's operators. They are registered by name, so that torchvision need not be installed."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from yobx.lowering import reductions
from yobx.lowering.checks import require
from yobx.lowering.iteration import branch, scan
from yobx.lowering.non_max_suppression import suppress_in_order
from yobx.lowering.terms import Term, arange, call, concat, maximum, node, where
from yobx.torch.ops.common import Number, known, register
from yobx.torch.ops.sort_search import sort
from yobx.torch.tracing.library_branches import BATCHED_NMS
from yobx.torch.translation.scope import OpContext

#: Up to this many boxes, `batched_nms` separates the classes by shifting them, which rounds the corners.
_MOST_SHIFTED_BOXES = 1000


def _vision(name: str) -> Callable[..., Any]:
    return register([f"torchvision.{name}.default"], widens=True)


@_vision("nms")
def nms(at: OpContext, boxes: Term, scores: Term, threshold: Number) -> Term:
    order = sort(at, scores, 0, descending=True)[1]
    return order.take(suppress_in_order(boxes.take(order), known(threshold, "its threshold")))


@register([BATCHED_NMS])
def batched_nms(at: OpContext, boxes: Term, scores: Term, classes: Term, threshold: float) -> Term:
    def by_shifting(boxes: Term, classes: Term) -> Term:
        largest = call(lambda g, x: reductions.reduce_extreme(g, "ReduceMax", x, g.constant([0, 1]), False), boxes)
        return suppress_in_order(boxes + (classes.cast(boxes.dtype) * (largest + 1))[:, None], threshold)

    def by_class(boxes: Term, classes: Term) -> Term:
        return suppress_in_order(boxes, threshold, classes)

    order = sort(at, scores, 0, descending=True)[1]
    operands = boxes.take(order), classes.take(order)
    if (count := boxes.static_size(0)) is not None:
        return order.take((by_shifting if count <= _MOST_SHIFTED_BOXES else by_class)(*operands))
    return order.take(branch(boxes.size(0) <= _MOST_SHIFTED_BOXES, by_shifting, by_class, *operands))


def _images_of(x: Term, rois: Term) -> Term:
    """Returns the image of each region. torchvision does not check it, and would read outside the batch."""
    images = rois[:, 0].int64()
    return call(require, images, (images >= 0) & (images < x.size(0)), "each region must name an image of the batch")


def _bins(height: Number, width: Number) -> list[int]:
    return known([height, width], "its output size")


@_vision("roi_align")
def roi_align(
    at: OpContext, x: Term, rois: Term, scale: Number, height: Number, width: Number, samples: int, is_aligned: bool
) -> Term:
    height, width = _bins(height, width)
    return node(
        "RoiAlign",
        x,
        rois[:, 1:] * at.term(scale),
        _images_of(x, rois),
        output_height=height,
        output_width=width,
        sampling_ratio=max(samples, 0),
        coordinate_transformation_mode="half_pixel" if is_aligned else "output_half_pixel",
    ).reshape(rois.size(0), x.size(1), height, width)


@_vision("ps_roi_align")
def position_sensitive_align(
    at: OpContext, x: Term, rois: Term, scale: Number, height: Number, width: Number, samples: int
) -> list[Term]:
    """Aligns every channel in every bin, and keeps the one channel of each group that belongs to the bin."""
    height, width = _bins(height, width)
    count, groups = height * width, x.size(1) / (height * width)
    aligned = roi_align(at, x, rois, scale, height, width, samples, True)
    y = aligned.reshape(rois.size(0), groups, count * count)[..., :: count + 1]
    if samples <= 0:  # A bin without samples has the mean 0 / 0.
        corners = rois[:, 1:] * at.term(scale) - 0.5
        grid = ((corners[:, 2:] - corners[:, :2]) / [width, height]).ceil()
        y = where(grid.equals(0).any(1)[:, None, None], math.nan, y)
    return [y.reshape(rois.size(0), groups, height, width)]


@_vision("roi_pool")
def roi_pool(at: OpContext, x: Term, rois: Term, scale: Number, height: Number, width: Number) -> list[Term]:
    bins = _bins(height, width)
    rois = concat([_images_of(x, rois).cast(rois.dtype)[:, None], rois[:, 1:] * at.term(scale)], 1)
    lowest = np.finfo(x.dtype).min
    x = where(x > lowest, x, lowest)  # NaN never wins.
    return [node("MaxRoiPool", x, rois, pooled_shape=bins).reshape(rois.size(0), x.size(1), *bins)]


@_vision("ps_roi_pool")
def position_sensitive_pool(
    at: OpContext, x: Term, rois: Term, scale: Number, height: Number, width: Number
) -> list[Term]:
    """Averages one region after another, each bin in its own channels."""
    height, width = _bins(height, width)
    groups = x.size(1) / (height * width)
    grouped = x.reshape(x.size(0), groups, height, width, *x.sizes[2:])
    corners = rois[:, 1:] * at.term(scale)
    corners = corners.sign() * (abs(corners).float64() + 0.5).floor().cast(x.dtype)  # Halves round away from 0.

    def pool(region: list[Term]) -> tuple[list[Term], list[Term]]:
        image, rows, columns = region
        is_inside = rows[:, None, :, None] & columns[:, None]
        area = is_inside.cast(x.dtype).sum(2, 3)
        return [], [where(is_inside, grouped.take(image), 0).sum(3, 4) / maximum(area, 1)]

    pixels_in = partial(_pixels_in_bins, corners)
    _, (y,) = scan([_images_of(x, rois), pixels_in(1, height, x.size(2)), pixels_in(0, width, x.size(3))], [], pool)
    return [y.reshape(rois.size(0), groups, height, width)]


def _pixels_in_bins(corners: Term, column: int, bins: int, size: Term) -> Term:
    """Returns, for each region, bin and pixel of one axis, whether `ps_roi_pool` counts the pixel in the bin."""
    start, last = corners[:, column, None], (size - 1).cast(corners.dtype)
    edges = maximum(corners[:, column + 2, None] - start, 1) / bins * [*range(bins + 1)]
    first, end = ((edge + start).clip(0, last)[..., None] for edge in (edges[:, :-1].floor(), edges[:, 1:].ceil()))
    pixels = arange(size).cast(corners.dtype)
    return (pixels >= first) & (pixels < end)


@_vision("deform_conv2d")
def deformable_convolution(
    at: OpContext, x: Term, weight: Term, offset: Term, mask: Term, bias: Term, *settings: Any
) -> Term:
    *window, groups, offset_groups, uses_mask = known([*settings], "its strides, padding and groups")
    y = node(
        "DeformConv",
        *(x, weight, offset, bias, *([mask] if uses_mask else [])),
        strides=window[:2],
        pads=window[2:4] * 2,
        dilations=window[4:],
        group=groups,
        offset_group=offset_groups,
    )
    return y.reshape(x.size(0), weight.size(0), *offset.sizes[2:])
