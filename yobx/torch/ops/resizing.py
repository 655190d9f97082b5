"""Interpolation and grid sampling."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from yobx.builder.dtypes import FLOAT32, FLOAT64, is_float
from yobx.builder.lowering import resampling
from yobx.builder.lowering.control import choose
from yobx.builder.lowering.resampling import Taps
from yobx.builder.lowering.terms import Term, arange, call, maximum, minimum, node, vector, where
from yobx.torch.ops.common import aten, formula, known
from yobx.torch.scope import Site

_CUBIC_A = -0.75
_MOST_FRACTION_BITS = 22


def _targets(at: Site, x: Term, sizes: Any, scales: list[Any]) -> tuple[list[Term], list[float | None]]:
    """The new sizes, and the scale of each axis where one was given."""
    scales = known(
        (scales[0] if len(scales) == 1 and not isinstance(scales[0], float) else scales) or [None] * (x.rank - 2),
        "its scale",
    )
    if sizes is None:
        pairs = zip(x.sizes[2:], scales, strict=True)
        sizes = [
            size * int(scale) if scale == int(scale) else (size.float64() * scale).floor() for size, scale in pairs
        ]
    return [*map(at.size, sizes)], [scale if scale and scale > 0 else None for scale in scales]


def _step(size: Term, count: Term, scale: float | None, dtype: Any) -> Term:
    """How far apart the new pixels are, in old ones."""
    return size.cast(dtype) / count.cast(dtype) if scale is None else size.constant(1 / scale, dtype)


def _resized(x: Term, counts: list[Term], **attributes: Any) -> Term:
    """onnxruntime has no fast path for one spatial axis, and none at all for cubic interpolation along it."""
    if x.rank == 3:
        return _resized(x[:, :, None], [counts[0].constant(1), *counts], **attributes)[:, :, 0]
    factors = [1, 1]
    for size, count in zip(x.sizes[2:], counts, strict=True):
        factors.append(_whole_factor(size, count))
    if None in factors:  # The batch's own size would divide by zero where it is empty.
        batch, padded = x.size(0), x.pad(0, 0, maximum(1 - x.size(0), 0))
        y = node("Resize", padded, None, None, vector(padded.size(0), x.size(1), *counts), **attributes)[:batch]
    else:
        y = node("Resize", x, None, np.array(factors, FLOAT32), **attributes)
    return y.reshape(*x.sizes[:2], *counts)


def _whole_factor(size: Term, count: Term) -> Any:
    """`count / size`, if that is a whole number at every size."""
    factor = (count / size).known if size.known is None or size.known else None
    return int(factor) if factor and (size * int(factor) - count).known == 0 else None


def nearest(offset: float, at: Site, x: Term, sizes: Any, *scales: Any) -> Term:
    counts, factors = _targets(at, x, sizes, list(scales))
    settings = list(zip(x.sizes[2:], counts, factors, strict=True))
    # For other factors the two round in different ways, and pick neighbouring pixels.
    if all(
        _whole_factor(size, count) in (1, 2, 3, 4, 5, 8, 16, 32) and scale in (None, _whole_factor(size, count))
        for size, count, scale in settings
    ):
        return _resized(x, counts, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for axis, (size, count, scale) in enumerate(settings, 2):
        places = minimum(((arange(count).float32() + offset) * _step(size, count, scale, FLOAT32)).int64(), size - 1)
        if not offset:  # PyTorch ignores the scale where the size stays or doubles.
            places = where(count.equals(size), arange(count), count.equals(2 * size), arange(count) / 2, places)
        x = x.take(places, axis)
    return x


def smooth(mode: str, antialias: bool, at: Site, x: Term, sizes: Any, align_corners: bool, *scales: Any) -> Term:
    counts, factors = _targets(at, x, sizes, list(scales))
    settings = list(zip(x.sizes[2:], counts, factors, strict=True))
    follows_sizes = align_corners or all(scale is None or _is_exact(size, scale) for size, _, scale in settings)
    if follows_sizes and not antialias and x.dtype == FLOAT32:
        return _resized(
            x, counts, mode=mode, coordinate_transformation_mode="align_corners" if align_corners else "half_pixel"
        )
    y = x if is_float(x.dtype) else x.float64()
    for axis, (size, count, scale) in reversed(list(enumerate(settings, 2))):
        if is_float(x.dtype):
            y = _taps(mode, antialias, size, count, scale, align_corners, y.dtype).apply(y, axis)
        else:
            taps = _in_fixed_point(_taps(mode, antialias, size, count, scale, align_corners, FLOAT64))
            resized = (taps.apply(y, axis) + 0.5).floor().clip(0, 255)
            y = call(choose, count.equals(size), y, resized)  # PyTorch ignores the scale of an axis that stays.
    return y


def _in_fixed_point(taps: Taps) -> Taps:
    """For uint8, PyTorch joins the taps on one pixel, and rounds all weights to int16 with one binary point."""
    order = arange(taps.places.size(1))
    is_same = taps.places[:, :, None].equals(taps.places[:, None, :])
    running = where(is_same & (order <= order[:, None]), taps.weights[:, None, :], 0).sum(2)
    weights = where((is_same & (order > order[:, None])).any(2), 0, running)
    doublings = 2.0 ** np.arange(1, _MOST_FRACTION_BITS + 1)
    unit = weights.constant(2) ** (running.max() * doublings + 0.5 < 2**15).float64().sum()
    return Taps(taps.places, weights.sign() * (abs(weights) * unit + 0.5).floor() / unit)


def _is_exact(size: Term, scale: float) -> bool:
    """Whether the scale is the ratio of the two sizes."""
    return (scale if size.known is None else scale * int(size.known)).is_integer()


def _taps(
    mode: str, antialias: bool, size: Term, count: Term, scale: float | None, align_corners: bool, dtype: Any
) -> Taps:
    own = arange(count).cast(dtype)
    step = (
        (size - 1).cast(dtype) / maximum(count - 1, 1).cast(dtype) * (count > 1).cast(dtype)
        if align_corners
        else _step(size, count, scale, dtype)
    )
    if antialias:
        return _widened_taps(mode, size, where(count.equals(size), 1, step), own)
    positions = own * step if align_corners else (own + 0.5) * step - 0.5
    if mode == "linear":
        return resampling.linear(where(count.equals(size), own, positions), size)
    places = positions.floor()[:, None] + [-1.0, 0.0, 1.0, 2.0]
    return Taps(places.int64().clip(0, size - 1), resampling.keys_cubic(_CUBIC_A)(abs(positions[:, None] - places)))


def _widened_taps(mode: str, size: Term, step: Term, own: Term) -> Taps:
    radius, kernel = resampling.FILTERS["triangle" if mode == "linear" else "keyscubic"]
    centres, widening = ((own + 0.5) * step)[:, None], maximum(step, 1)
    places = maximum((centres - widening * radius + 0.5).int64(), 0) + arange(
        (widening * radius).ceil().int64() * 2 + 1
    )
    weights = where(places < size, kernel(abs((places.cast(own.dtype) + 0.5 - centres) / widening)), 0)
    total = weights.sum(1, keepdims=True)
    return Taps(minimum(places, size - 1), weights / where(total.equals(0), 1, total))


aten(*(f"upsample_nearest{rank}d.default,vec" for rank in (1, 2, 3)))(partial(nearest, 0))
aten(*(f"_upsample_nearest_exact{rank}d.default,vec" for rank in (1, 2, 3)))(partial(nearest, 0.5))
formula(*(f"upsample_{name}.default,vec" for name in ("linear1d", "bilinear2d", "trilinear3d")))(
    partial(smooth, "linear", False)
)
formula("upsample_bicubic2d.default,vec")(partial(smooth, "cubic", False))
formula("_upsample_bilinear2d_aa.default,vec")(partial(smooth, "linear", True))
formula("_upsample_bicubic2d_aa.default,vec")(partial(smooth, "cubic", True))


@formula("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(at: Site, x: Term, grid: Term, mode: int, padding: int, align_corners: bool) -> Term:
    modes = {"mode": ("linear", "nearest", "cubic")[mode], "padding_mode": ("zeros", "border", "reflection")[padding]}
    return node("GridSample", x, grid, align_corners=align_corners, **modes)
