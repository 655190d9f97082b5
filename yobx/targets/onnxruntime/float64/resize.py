"""Resize in float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.lowering import interpolation
from yobx.lowering.interpolation import Taps
from yobx.lowering.terms import Term, arange, maximum, node, where


def resize(
    x: Term, roi: Term | None = None, scales: Term | None = None, sizes: Term | None = None, **settings: Any
) -> Term:
    if settings.get("mode", "nearest") == "nearest":
        # Resize runs on the elements' indices. It gives -1 outside the image, which selects the padding below.
        places = arange(x.count).cast(np.int32).reshape(x.shape)
        chosen = node("Resize", places, roi, scales, sizes, **settings | {"extrapolation_value": -1})
        return x.flat().pad(0, 0, 1, settings["extrapolation_value"]).take(chosen)
    return _interpolated(x, scales, sizes, **settings)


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
    """Resizes linearly or cubically, one axis after another. The keywords are Resize's attributes."""
    if coordinate_transformation_mode == "tf_crop_and_resize" or keep_aspect_ratio_policy != "stretch":
        raise ConversionError("yobx interpolates in float64 only without a crop and without keep_aspect_ratio_policy")
    if mode == "cubic":
        radius, kernel = 2.0, interpolation.keys_cubic(cubic_coeff_a)
    else:
        radius, kernel = interpolation.FILTERS["triangle"]
    for index, axis in enumerate([axis % x.rank for axis in axes] or range(x.rank)):
        size = x.size(axis)
        count = (size.float32() * scales[index]).floor().int64() if sizes is None else sizes[index]
        is_unchanged = scales[index].known == 1 if sizes is None else (count - size).known == 0
        if is_unchanged:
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
    """Returns the coordinate on the old axis of each of the `count` new elements."""
    indices = arange(count).float64()
    if transformation == "asymmetric":
        return indices / scale
    if transformation == "align_corners":
        return indices * (size - 1) / maximum(count - 1, 1).float64()
    centres = (indices + 0.5) / scale - 0.5
    if transformation == "half_pixel_symmetric":
        return centres + (size - count.float64() / scale) / 2
    return where(count > 1, centres, 0) if transformation == "pytorch_half_pixel" else centres
