"""The geometry of the sliding window of a convolution or a pool, whose sizes may be formulas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yobx.lowering.windows import Window
from yobx.stablehlo.translation.size_tables import simplified, tabulate
from yobx.stablehlo.translation.sizes import Size, larger


class Slide(NamedTuple):
    """How a window slides along one axis. The axis is first spread out by `spacing`, and then padded."""

    size: Size
    kernel: Size = 1
    stride: int = 1
    #: The distance between the window's elements.
    dilation: int = 1
    #: The distance between the axis's elements.
    spacing: int = 1
    #: A negative amount of padding crops.
    low: Size = 0
    high: Size = 0

    @property
    def reach(self) -> Size:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def spread_size(self) -> Size:
        """As in JAX's own formulas, a dynamic axis is taken not to be empty."""
        return 0 if self.size == 0 else (self.size - 1) * self.spacing + 1

    @property
    def positions(self) -> Size:
        """The number of the window's positions."""
        return _not_negative((self.spread_size + self.low + self.high - self.reach) // self.stride + 1)

    @property
    def is_idle(self) -> bool:
        """Whether the window leaves this axis as it is."""
        return self == Slide(self.size, dilation=self.dilation)

    @property
    def is_same(self) -> bool:
        """Whether the padding is that which "SAME" gives, at every size but 0."""
        total = larger((-(-self.size // self.stride) - 1) * self.stride + self.reach - self.size, 0)
        tables = tabulate(larger(self.size, 0), self.low - total // 2, self.low + self.high - total)
        return tables is not None and not np.any(np.stack(tables[1:])[:, 1:][:, tables[0][1:] > 0])


def _not_negative(size: Size) -> Size:
    """Returns `max(size, 0)`, or just `size` if only an empty axis makes it negative, as in JAX's own formulas."""
    tables = tabulate(larger(size, 0), size)
    return simplified(size if tables is not None and (tables[0] == tables[1])[1:].all() else larger(size, 0))


def onnx_window(slides: Sequence[Slide]) -> Window | None:
    """Returns the window, or None unless the attributes of a Conv or a pool can express it."""
    kernel = [slide.kernel for slide in slides if isinstance(slide.kernel, int)]
    if len(kernel) < len(slides) or any(slide.spacing > 1 for slide in slides):
        return None
    strides, dilations = [slide.stride for slide in slides], [slide.dilation for slide in slides]
    amounts = [*(slide.low for slide in slides), *(slide.high for slide in slides)]
    pads = [amount for amount in amounts if isinstance(amount, int) and amount >= 0]
    if len(pads) == len(amounts):
        return Window(kernel, strides, dilations, pads)
    return Window(kernel, strides, dilations, "same") if all(slide.is_same for slide in slides) else None
