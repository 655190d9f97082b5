"""Converters for pools, their indices and their gradients.

`rank` is the number of spatial axes. Where no ONNX pool fits, the windows are gathered by `places`: a tensor of shape
(*positions, window) that holds indices into the flattened image. The index just past the image stands for padding.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from yobx.builder.dtypes import is_float
from yobx.builder.marks import Mark, marked
from yobx.lowering.patches import Patches
from yobx.lowering.segments import reduce_segments, scatter_along
from yobx.lowering.terms import Term, arange, maximum, minimum, node, product, where
from yobx.lowering.windows import Window
from yobx.torch.ops.common import along, aten, formula, known, per_axis
from yobx.torch.ops.reductions import largest
from yobx.torch.translation.scope import OpContext


def _window(rank: int, kernel: Any, strides: Any, padding: Any, dilations: Any, ceil_mode: bool) -> Window:
    """Returns the `Window` for the arguments of a PyTorch pool.

    `ceil_mode` becomes extra padding at the end of each axis, limited so that no window starts in it at any size.
    """
    kernel, strides, padding, dilations = known([kernel, strides, padding, dilations], "its window")
    before = per_axis(padding, rank)
    window = Window(per_axis(kernel, rank), per_axis(strides, rank, kernel), per_axis(dilations, rank), 2 * before)
    settings = zip(before, window.strides, window.reaches, strict=True)
    after = [min(pad + stride - 1, reach - 1) for pad, stride, reach in settings]
    return replace(window, padding=before + after) if ceil_mode else window


def _batched(x: Term, rank: int, function: Callable[[Term], Term]) -> Term:
    """Applies `function`, which needs a batch axis, to an `x` that may have none."""
    return function(x) if x.rank == rank + 2 else function(x[None])[0]


def _gather_windows(x: Term, places: Term, fill: Any) -> Term:
    """Returns the elements of each window as (*leading axes, *positions, window), with `fill` as the padding."""
    rank = places.rank - 1
    return x.reshape(*x.sizes[:-rank], product(x.sizes[-rank:])).pad(-1, 0, 1, fill).take(places, -1)


def _scatter_windows(values: Term, places: Term, sizes: Sequence[Term]) -> Term:
    """Adds each window's elements to their pixels in images of `sizes`. This is the transpose of `_gather_windows`."""
    leading = values.sizes[: -places.rank]
    rows = values.reshape(product(leading), places.count).T
    return reduce_segments(rows, places.flat(), product(sizes)).T.reshape(*leading, *sizes)


def _max_and_index(x: Term, places: Term) -> list[Term]:
    """Returns each window's maximum and its index in the flattened image. The last NaN wins, else the first maximum."""
    # Raising -inf to the lowest finite value lets every real element beat the padding.
    keys = _gather_windows(maximum(x.float64(), np.finfo(np.float64).min), places, -math.inf)
    last_nan = node("ArgMax", keys.is_nan().cast(np.int32), axis=keys.rank - 1, select_last_index=1)
    choice = where(keys.is_nan().any(-1, keepdims=True), last_nan, keys.argmax(-1, keepdims=True))
    return [y.pick(choice, -1)[..., 0] for y in (_gather_windows(x, places, 0), places.expand(keys.shape))]


def max_pool_with_indices(
    rank: int, at: OpContext, x: Term, kernel: Any, strides: Any, padding: Any, dilations: Any, ceil_mode: bool
) -> list[Term]:
    patches = Patches(x.sizes[-rank:], _window(rank, kernel, strides, padding, dilations, ceil_mode))
    return _max_and_index(x, patches.places)


def _max_pool(x: Term, window: Window) -> Term:
    with marked(x.g, Mark.PROPAGATES_NAN):
        return node("MaxPool", x, pads=window.padding, **window.attributes())


def max_pool(
    rank: int, at: OpContext, x: Term, kernel: Any, strides: Any, padding: Any, dilations: Any, ceil_mode: bool
) -> Term:
    if not is_float(x.dtype):
        return max_pool_with_indices(rank, at, x, kernel, strides, padding, dilations, ceil_mode)[0]
    window = _window(rank, kernel, strides, padding, dilations, ceil_mode)
    return _batched(x, rank, partial(_max_pool, window=window))


def _divisors(at: OpContext, sizes: Sequence[Term], window: Window, counts_padding: bool, divisor: int | None) -> Term:
    """Returns the number that PyTorch divides each window's sum by. The padding that `ceil_mode` adds never counts."""
    if divisor:
        return at.term(divisor)
    counts = []
    for axis, size in enumerate(sizes):
        kernel, stride = window.kernel[axis], window.strides[axis]
        pad, end = int(window.padding[axis]), int(window.padding[len(sizes) + axis])
        starts = arange((size + pad + end - kernel + stride) / stride) * stride - pad
        if counts_padding:
            spans = minimum(starts + kernel, size + pad) - starts
        else:
            spans = minimum(starts + kernel, size) - maximum(starts, 0)
        counts.append(along(spans, axis, len(sizes)))
    return at.term(product(counts))


def average_pool(
    rank: int,
    at: OpContext,
    x: Term,
    kernel: Any,
    strides: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Term:
    window = _window(rank, kernel, strides, padding, 1, ceil_mode)
    divisors = _divisors(at, x.sizes[-rank:], window, counts_padding, divisor)
    if not is_float(x.dtype):  # AveragePool takes no integers.
        return _gather_windows(x, Patches(x.sizes[-rank:], window).places, 0).sum(-1) / divisors
    # If AveragePool cannot divide as PyTorch does, it divides by the whole kernel, and the result is rescaled.
    is_native = not divisor and not (ceil_mode and counts_padding and any(window.padding[:rank]))
    counts_all = not is_native or (counts_padding and not ceil_mode)
    pool = partial(node, "AveragePool", pads=window.padding, count_include_pad=counts_all, **window.attributes())
    y = _batched(x, rank, pool)
    return y if is_native else y * (math.prod(window.kernel) / divisors)


@formula("avg_pool2d_backward")
def average_pool_gradient(
    at: OpContext,
    dy: Term,
    x: Term,
    kernel: Any,
    strides: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: Any,
) -> Term:
    window = _window(2, kernel, strides, padding, 1, ceil_mode)
    places = Patches(x.sizes[-2:], window).places
    shares = dy / _divisors(at, x.sizes[-2:], window, counts_padding, divisor)
    return _scatter_windows(shares[..., None].expand(places.size(-1)), places, x.sizes[-2:])


def _scatter_into_images(values: Term, indices: Term, sizes: Sequence[Any], reduction: str | None) -> Term:
    """Returns images of the spatial `sizes`, with `values` at their flat `indices` and zeros elsewhere."""
    leading, count = values.sizes[: -len(sizes)], product(values.sizes[-len(sizes) :])
    indices, values = (y.reshape(*leading, count) for y in (indices, values))
    images = scatter_along(values.zeros(*leading, product(sizes)), -1, indices, values, reduction)
    return images.reshape(*leading, *sizes)


@formula("max_pool2d_with_indices_backward")
def max_pool_gradient(
    at: OpContext,
    dy: Term,
    x: Term,
    kernel: Any,
    strides: Any,
    padding: Any,
    dilations: Any,
    ceil_mode: bool,
    indices: Term,
) -> Term:
    return _scatter_into_images(dy, indices, x.sizes[-2:], "add")


@aten("max_unpool2d max_unpool3d")
def max_unpool(
    at: OpContext, x: Term, indices: Term, sizes: list[Any], strides: Any = None, padding: Any = None
) -> Term:
    return _scatter_into_images(x, indices, sizes, None)


def _places(sizes: Sequence[Term], spans: Sequence[tuple[Term, Term, Term]]) -> Term:
    """Returns the `places` of windows that vary in length. Shorter windows are filled up with padding.

    For each axis, `spans` holds the start of every window, the end of every window, and the greatest length.
    """
    rank, places = len(sizes), sizes[0].constant(0)
    outside = places < 0
    for axis, (size, (starts, ends, width)) in enumerate(zip(sizes, spans, strict=True)):
        shape: list[Any] = [1] * 2 * rank
        shape[axis], shape[rank + axis] = starts.size(0), width
        coordinates = starts[:, None] + arange(width)
        places = places * size + coordinates.reshape(*shape)
        outside = outside | (coordinates >= ends[:, None]).reshape(*shape)
    shape = [*(starts.size(0) for starts, _, _ in spans), product([width for _, _, width in spans])]
    return where(outside, product(sizes), places).reshape(*shape)


def _adaptive_places(at: OpContext, sizes: Sequence[Term], counts: Any) -> Term:
    """Returns the `places` of an adaptive pool whose result has the spatial sizes `counts`."""
    spans = []
    for size, count in zip(sizes, map(at.size, per_axis(counts, len(sizes))), strict=True):
        steps = maximum(count, 1)
        ends = ((arange(count) + 1) * size + steps - 1) / steps
        starts = arange(count) * size / steps
        longest = minimum((size + steps - 1) / steps + 1, size)
        spans.append((starts, ends, longest))
    return _places(sizes, spans)


def adaptive_max_pool(rank: int, at: OpContext, x: Term, counts: Any) -> list[Term]:
    values, indices = _max_and_index(x, _adaptive_places(at, x.sizes[-rank:], counts))
    # Few models read the indices, and the values alone take one node.
    if all(isinstance(count, int) and count == 1 for count in per_axis(counts, rank)):
        values = largest(x, list(range(-rank, 0)), keepdim=True)
    elif kernel := _even_windows(x, rank, counts):
        values = max_pool(rank, at, x, kernel, strides=[], padding=0, dilations=1, ceil_mode=False)
    return [values, indices]


def _even_windows(x: Term, rank: int, counts: Any) -> list[int] | None:
    """Returns the size of an adaptive pool's windows, if they are all alike and do not overlap."""
    pairs = list(zip(map(x.static_size, range(-rank, 0)), per_axis(counts, rank), strict=True))
    divides_evenly = all(size and isinstance(count, int) and count and not size % count for size, count in pairs)
    return [size // count for size, count in pairs] if divides_evenly else None


def adaptive_average_pool(rank: int, at: OpContext, x: Term, counts: Any) -> Term:
    counts = per_axis(counts, rank)
    if all(isinstance(count, int) and count == 1 for count in counts):
        return _batched(x, rank, partial(node, "GlobalAveragePool"))
    if kernel := _even_windows(x, rank, counts):
        if max(kernel) == 1:
            return x
        return average_pool(rank, at, x, kernel, strides=[], padding=0, ceil_mode=False, counts_padding=False)
    for axis, count in zip(range(x.rank - rank, x.rank), counts, strict=True):
        places = _adaptive_places(at, [x.size(axis)], [count])
        sums = x.pad(axis, 0, 1).take(places, axis).sum(axis + 1)
        lengths = at.term((places < x.size(axis)).int64().sum(1))
        x = sums / along(lengths, axis, x.rank)
    return x


@formula("_adaptive_avg_pool2d_backward")
def adaptive_average_pool_gradient(at: OpContext, dy: Term, x: Term) -> Term:
    places = _adaptive_places(at, x.sizes[-2:], dy.sizes[-2:])
    shares = dy / at.term((places < product(x.sizes[-2:])).int64().sum(-1))
    return _scatter_windows(shares[..., None].expand(places.size(-1)), places, x.sizes[-2:])


@formula("fractional_max_pool2d fractional_max_pool3d")
def fractional_max_pool(at: OpContext, x: Term, kernel: list[int], counts: list[int], samples: Term) -> list[Term]:
    """Returns the maxima and their indices. The random `samples` place the windows of each channel of each image."""
    rank = samples.static_size(-1) or 0
    sizes, leading = x.sizes[-rank:], x.sizes[:-rank]
    planes = product(x.sizes[:-rank])
    shifts = samples.reshape(planes, rank)
    counts = per_axis(counts, rank)
    starts, window = at.size(0), at.size(0)
    for axis, (size, width, count) in enumerate(zip(sizes, per_axis(kernel, rank), counts, strict=True)):
        column = 1 - axis if rank == 2 else axis  # In two dimensions, PyTorch has the width's sample first.
        shift = shifts[:, column, None]
        step = at.term(size - width) / at.term(max(count - 1, 1))
        index = arange(at.size(count))
        first = where(
            index < count - 1, ((at.term(index) + shift) * step).int64() - (shift * step).int64(), size - width
        )
        starts = starts * size + first.reshape(planes, *(count if i == axis else 1 for i in range(rank)))
        window = window[..., None] * size + arange(at.size(width))
    places = starts[..., None] + window.flat() + along(arange(planes) * product(sizes), 0, rank + 2)
    values, found = _max_and_index(x.reshape(x.count, *[1] * rank), places)
    return [y.reshape(*leading, *counts) for y in (values, found % product(sizes))]


for _rank in (1, 2, 3):
    aten(f"max_pool{_rank}d")(partial(max_pool, _rank))
    aten(f"max_pool{_rank}d_with_indices")(partial(max_pool_with_indices, _rank))
    formula(f"avg_pool{_rank}d")(partial(average_pool, _rank))
    formula(f"adaptive_avg_pool{_rank}d")(partial(adaptive_average_pool, _rank))
    if _rank > 1:
        formula(f"_adaptive_avg_pool{_rank}d")(partial(adaptive_average_pool, _rank))
    aten(f"adaptive_max_pool{_rank}d")(partial(adaptive_max_pool, _rank))
