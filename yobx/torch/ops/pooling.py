"""Pools, their indices and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from yobx.builder.dtypes import FLOAT64, is_float
from yobx.builder.lowering.control import join_branches
from yobx.builder.lowering.patches import Patches
from yobx.builder.lowering.segments import reduce_segments, scatter_along
from yobx.builder.lowering.terms import Term, arange, maximum, minimum, node, product, where
from yobx.builder.lowering.windows import Window
from yobx.torch.ops.common import along, aten, formula, known, per_axis
from yobx.torch.scope import Site


def _window(rank: int, kernel: Any, strides: Any, padding: Any, dilations: Any, ceil_mode: bool) -> Window:
    """Rounding up is more padding at the end: as much as lets no window start there, whatever the size."""
    kernel, strides, padding, dilations = known([kernel, strides, padding, dilations], "its window")
    before = per_axis(padding, rank)
    window = Window(per_axis(kernel, rank), per_axis(strides, rank, kernel), per_axis(dilations, rank), 2 * before)
    settings = zip(before, window.strides, window.reaches, strict=True)
    after = [min(pad + stride - 1, reach - 1) for pad, stride, reach in settings]
    return replace(window, padding=before + after) if ceil_mode else window


def _batched(x: Term, rank: int, function: Callable[[Term], Term]) -> Term:
    return function(x) if x.rank == rank + 2 else function(x[None])[0]


def _padded(x: Term, padding: Sequence[Any], value: float) -> Term:
    half = len(padding) // 2
    return node("Pad", x, [0, 0, *padding[:half], 0, 0, *padding[half:]], value)


def _gathered(x: Term, places: Term, fill: Any) -> Term:
    """The elements at (*positions, window) places of the flattened image. The place past its end stands for `fill`."""
    rank = places.rank - 1
    return x.reshape(*x.sizes[:-rank], product(x.sizes[-rank:])).pad(-1, 0, 1, fill).take(places, -1)


def _spread(values: Term, places: Term, sizes: Sequence[Term]) -> Term:
    """The transpose of `_gathered`."""
    leading = values.sizes[: -places.rank]
    rows = values.reshape(product(leading), places.count).T
    return reduce_segments(rows, places.flat(), product(sizes)).T.reshape(*leading, *sizes)


def _largest(x: Term, places: Term) -> list[Term]:
    """For each window its first largest element, or its last NaN, and where that stands."""
    keys = _gathered(maximum(x.float64(), np.finfo(np.float64).min), places, -math.inf)
    last_nan = node("ArgMax", keys.is_nan().cast(np.uint8), axis=keys.rank - 1, select_last_index=1)
    choice = where(keys.is_nan().any(-1, keepdims=True), last_nan, keys.argmax(-1, keepdims=True))
    return [y.pick(choice, -1)[..., 0] for y in (_gathered(x, places, 0), places.expand(keys.shape))]


def max_pool_with_indices(rank: int, at: Site, x: Term, *settings: Any) -> list[Term]:
    return _largest(x, Patches(x.sizes[-rank:], _window(rank, *settings)).places)


def _max_pool(x: Term, window: Window) -> Term:
    return node("MaxPool", x, pads=window.padding, **window.attributes())


def max_pool(rank: int, at: Site, x: Term, *settings: Any) -> Term:
    if not is_float(x.dtype):
        return max_pool_with_indices(rank, at, x, *settings)[0]
    return _batched(x, rank, partial(_exact_max_pool, window=_window(rank, *settings)))


def _exact_max_pool(x: Term, window: Window) -> Term:
    """The kernel loses NaN and -inf. One sum shows whether there are any, and only then does it pool them apart."""
    if max(window.dilations) > 1 and any(window.padding):  # A window may then hold nothing but padding.
        x, window = _padded(x, window.padding, -math.inf), replace(window, padding=[0] * len(window.padding))
    y, rare, usual = _max_pool(x, window), x.g.make_subgraph(), x.g.make_subgraph()
    inner = Term(rare, x.name, x.depth + 1)
    has_nan, has_number = (_max_pool(mask.float32(), window) > 0 for mask in (inner.is_nan(), inner > -math.inf))
    pair = where(has_nan, math.nan, has_number, y, -math.inf).name, y.name
    total = node("GlobalAveragePool", x if x.dtype == FLOAT64 else x.float32()).sum()
    exact = Term(x.g, join_branches(x.g, (total - total).is_nan().name, rare, usual, [pair])[pair])
    return exact.reshape(*y.sizes)


def _divisors(at: Site, sizes: Sequence[Term], window: Window, counts_padding: bool, divisor: int | None) -> Term:
    if divisor:
        return at.term(divisor)
    counts = []
    for axis, size in enumerate(sizes):
        kernel, stride = window.kernel[axis], window.strides[axis]
        pad, end = map(int, window.padding[axis :: len(sizes)])
        starts = arange((size + pad + end - kernel + stride) / stride) * stride - pad
        spans = (
            minimum(starts + kernel, size + pad) - starts
            if counts_padding
            else minimum(starts + kernel, size) - maximum(starts, 0)
        )
        counts.append(along(spans, axis, len(sizes)))
    return at.term(product(counts))


def average_pool(
    rank: int,
    at: Site,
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
    if not is_float(x.dtype) or x.dtype == FLOAT64:
        return _gathered(x, Patches(x.sizes[-rank:], window).places, 0).sum(-1) / divisors
    is_native = not divisor and not (ceil_mode and counts_padding and any(window.padding[:rank]))
    counts_all = not is_native or (counts_padding and not ceil_mode)
    y = _batched(
        x, rank, partial(node, "AveragePool", pads=window.padding, count_include_pad=counts_all, **window.attributes())
    )
    return y if is_native else y * (math.prod(window.kernel) / divisors)


@formula("avg_pool2d_backward")
def average_pool_gradient(
    at: Site,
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
    return _spread(shares[..., None].expand(places.size(-1)), places, x.sizes[-2:])


def _placed(values: Term, indices: Term, sizes: Sequence[Any], reduction: str | None) -> Term:
    """Images of these sizes, with the values at their indices and zeros elsewhere."""
    leading, count = values.sizes[: -len(sizes)], product(values.sizes[-len(sizes) :])
    indices, values = (y.reshape(*leading, count) for y in (indices, values))
    return scatter_along(values.zeros(*leading, product(sizes)), -1, indices, values, reduction).reshape(
        *leading, *sizes
    )


formula("max_pool2d_with_indices_backward")(lambda at, dy, x, *settings: _placed(dy, settings[-1], x.sizes[-2:], "add"))
aten("max_unpool2d max_unpool3d")(lambda at, x, indices, sizes, *window: _placed(x, indices, sizes, None))


def _places(sizes: Sequence[Term], spans: Sequence[tuple[Term, Term, Term]]) -> Term:
    """(*positions, window), as `Patches` has them, from each axis's starts, ends and longest window."""
    rank, places = len(sizes), sizes[0].constant(0)
    outside = places < 0
    for axis, (size, (starts, ends, width)) in enumerate(zip(sizes, spans, strict=True)):
        shape: list[Any] = [1] * 2 * rank
        shape[axis::rank] = starts.size(0), width
        own = starts[:, None] + arange(width)
        places, outside = places * size + own.reshape(*shape), outside | (own >= ends[:, None]).reshape(*shape)
    shape = [*(starts.size(0) for starts, _, _ in spans), product([width for _, _, width in spans])]
    return where(outside, product(sizes), places).reshape(*shape)


def _adaptive_places(at: Site, sizes: Sequence[Term], counts: Any) -> Term:
    spans = []
    for size, count in zip(sizes, map(at.size, per_axis(counts, len(sizes))), strict=True):
        steps = maximum(count, 1)
        ends = ((arange(count) + 1) * size + steps - 1) / steps
        spans.append((arange(count) * size / steps, ends, minimum((size + steps - 1) / steps + 1, size)))
    return _places(sizes, spans)


def adaptive_average_pool(rank: int, at: Site, x: Term, counts: Any) -> Term:
    counts, sizes = per_axis(counts, rank), [x.static_size(axis) for axis in range(-rank, 0)]
    if all(isinstance(count, int) and count == 1 for count in counts):
        return (
            x.sum(*range(-rank, 0), keepdims=True) / at.term(product(x.sizes[-rank:]))
            if x.dtype == FLOAT64
            else _batched(x, rank, partial(node, "GlobalAveragePool"))
        )
    if all(
        size and isinstance(count, int) and count and not size % count
        for size, count in zip(sizes, counts, strict=True)
    ):
        kernel = [size // count for size, count in zip(sizes, counts, strict=True)]
        return x if max(kernel) == 1 else average_pool(rank, at, x, kernel, [], 0, False, False)
    for axis, count in zip(range(x.rank - rank, x.rank), counts, strict=True):
        places = _adaptive_places(at, [x.size(axis)], [count])
        x = x.pad(axis, 0, 1).take(places, axis).sum(axis + 1) / along(
            at.term((places < x.size(axis)).int64().sum(1)), axis, x.rank
        )
    return x


@formula("_adaptive_avg_pool2d_backward")
def adaptive_average_pool_gradient(at: Site, dy: Term, x: Term) -> Term:
    places = _adaptive_places(at, x.sizes[-2:], dy.sizes[-2:])
    shares = dy / at.term((places < product(x.sizes[-2:])).int64().sum(-1))
    return _spread(shares[..., None].expand(places.size(-1)), places, x.sizes[-2:])


@formula("fractional_max_pool2d fractional_max_pool3d")
def fractional_max_pool(at: Site, x: Term, kernel: list[int], counts: list[int], samples: Term) -> list[Term]:
    """Each channel of each image has its own windows, which its samples place."""
    rank = samples.static_size(-1) or 0
    sizes, leading, planes = x.sizes[-rank:], x.sizes[:-rank], product(x.sizes[:-rank])
    shifts, counts, starts, window = samples.reshape(planes, rank), per_axis(counts, rank), at.size(0), at.size(0)
    for axis, (size, width, count) in enumerate(zip(sizes, per_axis(kernel, rank), counts, strict=True)):
        shift = shifts[:, 1 - axis if rank == 2 else axis, None]
        step, own = at.term(size - width) / at.term(max(count - 1, 1)), arange(at.size(count))
        first = where(own < count - 1, ((at.term(own) + shift) * step).int64() - (shift * step).int64(), size - width)
        starts = starts * size + first.reshape(planes, *(count if i == axis else 1 for i in range(rank)))
        window = window[..., None] * size + arange(at.size(width))
    places = starts[..., None] + window.flat() + along(arange(planes) * product(sizes), 0, rank + 2)
    values, found = _largest(x.reshape(x.count, *[1] * rank), places)
    return [y.reshape(*leading, *counts) for y in (values, found % product(sizes))]


for _rank in (1, 2, 3):
    aten(f"max_pool{_rank}d")(partial(max_pool, _rank))
    aten(f"max_pool{_rank}d_with_indices")(partial(max_pool_with_indices, _rank))
    formula(f"avg_pool{_rank}d")(partial(average_pool, _rank))
    formula(f"adaptive_avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d" * (_rank > 1))(
        partial(adaptive_average_pool, _rank)
    )
    aten(f"adaptive_max_pool{_rank}d")(
        lambda at, x, counts, rank=_rank: _largest(x, _adaptive_places(at, x.sizes[-rank:], counts))
    )
