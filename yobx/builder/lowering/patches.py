"""The elements under each position of a sliding window, for what no convolution or pool computes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from yobx.builder.lowering.einsum import einsum
from yobx.builder.lowering.segments import reduce_segments
from yobx.builder.lowering.terms import Term, arange, maximum, product, where
from yobx.builder.lowering.windows import Window


class Patches:
    """For channels-last tensors of the spatial `sizes`. The window's kernel, strides and padding may be terms."""

    def __init__(self, sizes: Sequence[Term], window: Window) -> None:
        self._sizes, self._area, rank, padding = sizes, product(sizes), len(sizes), window.padding
        settings: Any = zip(sizes, window.kernel, window.strides, window.dilations, strict=True)
        places = sizes[0].constant(0)
        outside = places < 0
        counts, widths = [], []
        for axis, (size, width, stride, dilation) in enumerate(settings):
            widths.append(width if isinstance(width, Term) else size.constant(width))
            reach = (widths[-1] - 1) * dilation + 1
            if isinstance(padding, str):
                counts.append((size + stride - 1) / stride)
                before = maximum((counts[-1] - 1) * stride + reach - size, 0) / 2
            else:
                counts.append(maximum(size + (padding[axis] + padding[rank + axis]) - reach + stride, 0) / stride)
                before = size.constant(0) + padding[axis]
            along = (arange(counts[-1]) * stride - before)[:, None] + arange(widths[-1]) * dilation
            shape: list[Any] = [1] * 2 * rank
            shape[axis::rank] = counts[-1], widths[-1]
            along = along.reshape(*shape)
            places, outside = places * size + along, outside | (along < 0) | (along >= size)
        #: (*positions, window): the places in the flattened image. Padding has the one past its end.
        self.places = where(outside, self._area, places).reshape(*counts, product(widths))
        self.is_inside = self.places < self._area

    def of(self, x: Term, fill: Any = 0) -> Term:
        """(batch, *positions, window, channels)."""
        return x.reshape(x.size(0), self._area, x.size(-1)).pad(1, 0, 1, fill).take(self.places, 1)

    def spread(self, values: Term) -> Term:
        """The transpose of `of`: each element gets the sum of the values that stand for it."""
        batch, channels = values.size(0), values.size(-1)
        totals = reduce_segments(values.move(0, -2), self.places, self._area)
        return totals.move(1, 0).reshape(batch, *self._sizes, channels)

    def place_of(self, choices: Term) -> Term:
        """For (batch, *positions, channels) places within each window, those in the flattened image."""
        counts = self.places.sizes[:-1]
        starts = (arange(product(counts)) * self.places.size(-1)).reshape(*counts, 1)
        return self.places.flat().take(starts + choices)


def as_filters(weights: Term, groups: Term) -> Term:
    """From ONNX's (outputs, inputs of a group, *kernel) to the layout that `convolve` takes."""
    outputs, inputs, *kernel = weights.sizes
    return weights.reshape(groups, outputs / groups, inputs, product(kernel)).transpose(3, 2, 0, 1)


def convolve(patches: Patches, x: Term, filters: Term) -> Term:
    """For any dtype and sizes. `filters` is (window, inputs of a group, groups, outputs of a group)."""
    rows, result = _grouped(patches.of(x), filters.size(2)), filters.size(2) * filters.size(3)
    return einsum("pkgi,kigo->pgo", rows, filters).reshape(x.size(0), *patches.places.sizes[:-1], result)


def input_gradient(patches: Patches, dy: Term, filters: Term) -> Term:
    window, inputs, groups, outputs = filters.sizes
    rows = einsum("pgo,kigo->pkgi", dy.reshape(product(dy.sizes[:-1]), groups, outputs), filters)
    return patches.spread(rows.reshape(*dy.sizes[:-1], window, groups * inputs))


def filter_gradient(patches: Patches, x: Term, dy: Term, groups: Term) -> Term:
    rows = dy.reshape(product(dy.sizes[:-1]), groups, dy.size(-1) / groups)
    return einsum("pkgi,pgo->kigo", _grouped(patches.of(x), groups), rows)


def _grouped(values: Term, groups: Term) -> Term:
    return values.reshape(product(values.sizes[:-2]), values.size(-2), groups, values.size(-1) / groups)
