"""Resize in float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.lowering import resampling
from yobx.builder.lowering.resampling import Taps
from yobx.builder.lowering.terms import Term, arange, maximum, node, where


def resize(x: Term, roi: Term | None = None, scales: Term | None = None, sizes: Term | None = None, **how: Any) -> Term:
    if how.get("mode", "nearest") == "nearest":  # The kernel chooses among the elements' places, with -1 for outside.
        places = arange(x.count).cast(np.int32).reshape(x.shape)
        chosen = node("Resize", places, roi, scales, sizes, **how | {"extrapolation_value": -1})
        return x.flat().pad(0, 0, 1, how["extrapolation_value"]).take(chosen)
    return _interpolated(x, scales, sizes, **how)


def _interpolated(
    x: Term,
    scales: Any,
    sizes: Term | None,
    mode: str,
    cubic_coeff_a: float,
    axes: Sequence[int] = (),
    antialias: int = 0,
    exclude_outside: int = 0,
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    **unused: Any,
) -> Term:
    if coordinate_transformation_mode == "tf_crop_and_resize" or keep_aspect_ratio_policy != "stretch":
        raise ConversionError("yobx interpolates in float64 only without a crop and without keep_aspect_ratio_policy")
    radius, kernel = (2, resampling.keys_cubic(cubic_coeff_a)) if mode == "cubic" else resampling.FILTERS["triangle"]
    for index, axis in enumerate([axis % x.rank for axis in axes] or range(x.rank)):
        size = x.size(axis)
        count = (size.float32() * scales[index]).floor().int64() if sizes is None else sizes[index]
        stays = scales[index].known == 1 if sizes is None else (count - size).known == 0
        if stays:
            continue
        scale = scales[index].float64() if sizes is None else count.float64() / size.float64()
        positions = _positions(coordinate_transformation_mode, size.float64(), count, scale)[:, None]
        widening = maximum(1 / scale, 1) if antialias else x.constant(1)
        reach = (widening * radius).ceil().int64()
        places = positions.floor().int64() + 1 - reach + arange(2 * reach)
        weights = kernel(abs(places.float64() - positions) / widening)
        if exclude_outside:
            weights = where((places < 0) | (places >= size), 0, weights)
        # A tap without weight reads the nearest element, so that no NaN or infinity comes in from a neighbour.
        places = where(weights.equals(0), positions.round().int64(), places)
        x = Taps(places.clip(0, size - 1), weights / weights.sum(1, keepdims=True)).apply(x, axis)
    return x


def _positions(transformation: str, size: Term, count: Term, scale: Term) -> Term:
    """Where each new element lies on the old axis."""
    own = arange(count).float64()
    if transformation == "asymmetric":
        return own / scale
    if transformation == "align_corners":
        return own * (size - 1) / maximum(count - 1, 1).float64()
    centres = (own + 0.5) / scale - 0.5
    if transformation == "half_pixel_symmetric":
        return centres + (size - count.float64() / scale) / 2
    return where(count > 1, centres, 0) if transformation == "pytorch_half_pixel" else centres
