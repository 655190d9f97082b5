"""The elements under each position of a sliding window (im2col), for ops that no Conv or pool can compute."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from yobx.lowering.einsum import einsum
from yobx.lowering.segments import reduce_segments
from yobx.lowering.terms import Term, arange, maximum, product, where
from yobx.lowering.windows import Window


class Patches:
    """The indices of a window's elements at each of its positions, in channels-last images of the spatial `sizes`.

    The window's kernel, strides and padding may be terms.
    """

    def __init__(self, sizes: Sequence[Term], window: Window) -> None:
        self._sizes = sizes
        self._area = product(sizes)
        rank, padding = len(sizes), window.padding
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
            coordinates = (arange(counts[-1]) * stride - before)[:, None] + arange(widths[-1]) * dilation
            shape: list[Any] = [1] * 2 * rank
            shape[axis], shape[rank + axis] = counts[-1], widths[-1]
            coordinates = coordinates.reshape(*shape)
            places = places * size + coordinates
            outside = outside | (coordinates < 0) | (coordinates >= size)
        #: The indices in the flattened image, as (*positions, window). Padding has the index just past the image.
        self.places = where(outside, self._area, places).reshape(*counts, product(widths))
        self.is_inside = self.places < self._area

    def of(self, x: Term, fill: Any = 0) -> Term:
        """Returns the patches of `x` as (batch, *positions, window, channels), with `fill` as the padding."""
        return x.reshape(x.size(0), self._area, x.size(-1)).pad(1, 0, 1, fill).take(self.places, 1)

    def spread(self, values: Term) -> Term:
        """Adds each element of the patches to the pixel that it came from. This is the transpose of `of`."""
        batch, channels = values.size(0), values.size(-1)
        totals = reduce_segments(values.move(0, -2), self.places, self._area)
        return totals.move(1, 0).reshape(batch, *self._sizes, channels)

    def place_of(self, choices: Term) -> Term:
        """Turns indices within each window, (batch, *positions, channels), into indices in the flattened image."""
        counts = self.places.sizes[:-1]
        starts = (arange(product(counts)) * self.places.size(-1)).reshape(*counts, 1)
        return self.places.flat().take(starts + choices)


def as_filters(weights: Term, groups: Term) -> Term:
    """Converts weights from ONNX's (outputs, inputs per group, *kernel) to the layout that `convolve` takes."""
    outputs, inputs, *kernel = weights.sizes
    return weights.reshape(groups, outputs / groups, inputs, product(kernel)).transpose(3, 2, 0, 1)


def convolve(patches: Patches, x: Term, filters: Term) -> Term:
    """Convolves a channels-last `x` of any dtype and sizes.

    `filters` is (window, inputs per group, groups, outputs per group).
    """
    rows = _split_groups(patches.of(x), filters.size(2))
    channels = filters.size(2) * filters.size(3)
    return einsum("pkgi,kigo->pgo", rows, filters).reshape(x.size(0), *patches.places.sizes[:-1], channels)


def input_gradient(patches: Patches, dy: Term, filters: Term) -> Term:
    """Returns the gradient of `convolve` with respect to its input, given the gradient `dy` of its result."""
    window, inputs, groups, outputs = filters.sizes
    rows = einsum("pgo,kigo->pkgi", dy.reshape(product(dy.sizes[:-1]), groups, outputs), filters)
    return patches.spread(rows.reshape(*dy.sizes[:-1], window, groups * inputs))


def filter_gradient(patches: Patches, x: Term, dy: Term, groups: Term) -> Term:
    """Returns the gradient of `convolve` with respect to its filters, given the gradient `dy` of its result."""
    rows = dy.reshape(product(dy.sizes[:-1]), groups, dy.size(-1) / groups)
    return einsum("pkgi,pgo->kigo", _split_groups(patches.of(x), groups), rows)


def _split_groups(values: Term, groups: Term) -> Term:
    """Reshapes patches to (batch * positions, window, groups, channels per group)."""
    return values.reshape(product(values.sizes[:-2]), values.size(-2), groups, values.size(-1) / groups)
