"""Converters for interpolation and grid sampling.

Along each axis, `size` is the old length and `count` is the new one. Where Resize would compute something other than
PyTorch does, the source pixels of each new pixel (its taps) are gathered and weighted explicitly.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from yobx.builder.dtypes import FLOAT32, FLOAT64, is_float
from yobx.builder.marks import Mark, marked
from yobx.lowering import interpolation
from yobx.lowering.control_flow import choose
from yobx.lowering.interpolation import Taps
from yobx.lowering.terms import Term, arange, call, maximum, minimum, node, vector, where
from yobx.torch.ops.common import aten, formula, known
from yobx.torch.translation.scope import OpContext

#: The coefficient of PyTorch's bicubic kernel.
_CUBIC_A = -0.75
#: The limit on the precision of PyTorch's fixed-point weights for uint8.
_MAX_FRACTION_BITS = 22


def _sizes_and_scales(at: OpContext, x: Term, sizes: Any, scales: list[Any]) -> tuple[list[Term], list[float | None]]:
    """Returns the new size of each spatial axis, and its scale, or None where no scale was given."""
    if len(scales) == 1 and not isinstance(scales[0], float):  # A `.vec` overload passes one list, or None.
        scales = scales[0]
    scales = known(scales or [None] * (x.rank - 2), "its scale")
    if sizes is None:
        pairs = zip(x.sizes[2:], scales, strict=True)
        sizes = [
            size * int(scale) if scale == int(scale) else (size.float64() * scale).floor() for size, scale in pairs
        ]
    return [*map(at.size, sizes)], [scale if scale and scale > 0 else None for scale in scales]


def _step(size: Term, count: Term, scale: float | None, dtype: Any) -> Term:
    """Returns the distance between two new pixels, measured in old pixels."""
    return size.cast(dtype) / count.cast(dtype) if scale is None else size.constant(1 / scale, dtype)


def _resized(x: Term, counts: list[Term], **attributes: Any) -> Term:
    """Adds a Resize to the spatial sizes `counts`. It uses constant scales if they are all whole numbers."""
    # A Resize of rank 3 is valid, but runtimes implement every mode only for images, so we choose an image of one row.
    if x.rank == 3:
        return _resized(x[:, :, None], [counts[0].constant(1), *counts], **attributes)[:, :, 0]
    factors = [1, 1]
    for size, count in zip(x.sizes[2:], counts, strict=True):
        factors.append(_whole_factor(size, count))
    if None in factors:
        sizes = vector(*x.sizes[:2], *counts)
        with marked(x.g, Mark.MAY_BE_EMPTY):
            y = node("Resize", x, None, None, sizes, **attributes)
    else:
        y = node("Resize", x, None, np.array(factors, FLOAT32), **attributes)
    return y.reshape(*x.sizes[:2], *counts)


def _whole_factor(size: Term, count: Term) -> Any:
    """Returns `count / size` if that is the same whole number for all inputs, and else None."""
    if size.known is not None and size.known == 0:
        return None
    factor = (count / size).known
    return int(factor) if factor and (size * int(factor) - count).known == 0 else None


def nearest(offset: float, at: OpContext, x: Term, sizes: Any, *scales: Any) -> Term:
    """Converts nearest-neighbour interpolation. `offset` is 0 for the mode "nearest", and 0.5 for "nearest-exact"."""
    counts, factors = _sizes_and_scales(at, x, sizes, list(scales))
    settings = list(zip(x.sizes[2:], counts, factors, strict=True))
    # For other factors, PyTorch and Resize round coordinates differently, and may pick neighbouring pixels.
    if all(
        _whole_factor(size, count) in (1, 2, 3, 4, 5, 8, 16, 32) and scale in (None, _whole_factor(size, count))
        for size, count, scale in settings
    ):
        return _resized(x, counts, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for axis, (size, count, scale) in enumerate(settings, 2):
        places = minimum(((arange(count).float32() + offset) * _step(size, count, scale, FLOAT32)).int64(), size - 1)
        if not offset:  # PyTorch ignores the scale if the size is unchanged or doubled.
            places = where(count.equals(size), arange(count), count.equals(2 * size), arange(count) / 2, places)
        x = x.take(places, axis)
    return x


def interpolate(
    mode: str, antialias: bool, at: OpContext, x: Term, sizes: Any, align_corners: bool, *scales: Any
) -> Term:
    """Converts interpolation whose `mode` is "linear" or "cubic"."""
    counts, factors = _sizes_and_scales(at, x, sizes, list(scales))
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
            y = call(choose, count.equals(size), y, resized)  # PyTorch ignores the scale if the size is unchanged.
    return y


def _in_fixed_point(taps: Taps) -> Taps:
    """Returns the taps with their weights rounded as in PyTorch's uint8 kernel.

    That kernel merges the taps that read the same pixel, and rounds all weights to int16 with one shared binary point.
    """
    order = arange(taps.places.size(1))
    is_same = taps.places[:, :, None].equals(taps.places[:, None, :])
    running = where(is_same & (order <= order[:, None]), taps.weights[:, None, :], 0).sum(2)
    weights = where((is_same & (order > order[:, None])).any(2), 0, running)
    doublings = 2.0 ** np.arange(1, _MAX_FRACTION_BITS + 1)
    unit = weights.constant(2) ** (running.max() * doublings + 0.5 < 2**15).float64().sum()
    return Taps(taps.places, weights.sign() * (abs(weights) * unit + 0.5).floor() / unit)


def _is_exact(size: Term, scale: float) -> bool:
    """Whether `size * scale` is known to be a whole number, so that the scale is exactly the ratio of the two sizes."""
    return (scale if size.known is None else scale * int(size.known)).is_integer()


def _taps(
    mode: str, antialias: bool, size: Term, count: Term, scale: float | None, align_corners: bool, dtype: Any
) -> Taps:
    """Returns the source pixels and their weights along one axis."""
    indices = arange(count).cast(dtype)
    if align_corners:
        step = (size - 1).cast(dtype) / maximum(count - 1, 1).cast(dtype) * (count > 1).cast(dtype)
    else:
        step = _step(size, count, scale, dtype)
    if antialias:
        return _antialiased_taps(mode, size, where(count.equals(size), 1, step), indices)
    positions = indices * step if align_corners else (indices + 0.5) * step - 0.5
    if mode == "linear":
        return interpolation.linear(where(count.equals(size), indices, positions), size)
    places = positions.floor()[:, None] + [-1.0, 0.0, 1.0, 2.0]
    return Taps(places.int64().clip(0, size - 1), interpolation.keys_cubic(_CUBIC_A)(abs(positions[:, None] - places)))


def _antialiased_taps(mode: str, size: Term, step: Term, indices: Term) -> Taps:
    """Returns the taps for the new pixels `indices`. When downsampling, the filter is widened by `step`."""
    radius, kernel = interpolation.FILTERS["triangle" if mode == "linear" else "keyscubic"]
    centres, widening = ((indices + 0.5) * step)[:, None], maximum(step, 1)
    first = maximum((centres - widening * radius + 0.5).int64(), 0)
    places = first + arange((widening * radius).ceil().int64() * 2 + 1)
    weights = where(places < size, kernel(abs((places.cast(indices.dtype) + 0.5 - centres) / widening)), 0)
    total = weights.sum(1, keepdims=True)
    return Taps(minimum(places, size - 1), weights / where(total.equals(0), 1, total))


aten(*(f"upsample_nearest{rank}d.default,vec" for rank in (1, 2, 3)))(partial(nearest, 0))
aten(*(f"_upsample_nearest_exact{rank}d.default,vec" for rank in (1, 2, 3)))(partial(nearest, 0.5))
formula(*(f"upsample_{name}.default,vec" for name in ("linear1d", "bilinear2d", "trilinear3d")))(
    partial(interpolate, "linear", False)
)
formula("upsample_bicubic2d.default,vec")(partial(interpolate, "cubic", False))
formula("_upsample_bilinear2d_aa.default,vec")(partial(interpolate, "linear", True))
formula("_upsample_bicubic2d_aa.default,vec")(partial(interpolate, "cubic", True))


@formula("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(at: OpContext, x: Term, grid: Term, mode: int, padding: int, align_corners: bool) -> Term:
    modes = {"mode": ("linear", "nearest", "cubic")[mode], "padding_mode": ("zeros", "border", "reflection")[padding]}
    return node("GridSample", x, grid, align_corners=align_corners, **modes)
