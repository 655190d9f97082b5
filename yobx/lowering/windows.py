"""Convolutions and pools on channels-first tensors, with "same" padding that holds at every size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from yobx.builder.axes import size_of, vector
from yobx.builder.dtypes import lowest
from yobx.builder.marks import Mark, marked
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


@dataclass(frozen=True)
class Window:
    """The geometry of a sliding window. Each sequence has one entry per spatial axis.

    "same" padding gives `ceil(size / stride)` results. If its total is odd, the extra element goes at the end.
    """

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    #: "same", or amounts in the order of ONNX's `pads`: the start of every axis, and then the end of every axis.
    padding: Literal["same"] | Sequence[int]

    @property
    def reaches(self) -> list[int]:
        """The extent of the dilated kernel along each axis."""
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def axes(self) -> list[int]:
        """The spatial axes of a channels-first tensor."""
        return list(range(2, 2 + len(self.kernel)))

    def attributes(self) -> dict[str, Any]:
        """Returns the attributes of a Conv or a pool, except for the padding."""
        dilations = self.dilations if max(self.dilations) > 1 else None
        return {"kernel_shape": self.kernel, "strides": self.strides, "dilations": dilations}


def convolve(g: Builder, x: str, weights: str, window: Window, groups: int = 1, bias: str | None = None) -> str:
    """Adds a Conv. `weights` has the shape (outputs, inputs / groups, *kernel)."""
    x, padding = _pad(g, x, window, 0)
    return g.op.Conv(x, weights, bias, group=groups, **window.attributes(), **padding)


def max_pool(g: Builder, x: str, window: Window, marks: Mark = Mark.NONE) -> str:
    padded, padding = _pad(g, x, window, lowest(g.get_type(x)))
    return _pool(g, "MaxPool", padded, window, padding, marks)


def average_pool(g: Builder, x: str, window: Window, counts_padding: bool = False) -> str:
    """Returns the mean of each window. Padding counts towards a mean, as zeros, only with `counts_padding`."""
    padded, padding = _pad(g, x, window, 0)
    if counts_padding:
        has_padding = any(value is not None for value in padding.values())
        return _pool(g, "AveragePool", padded, window, padding | {"count_include_pad": has_padding or None})
    result = _pool(g, "AveragePool", padded, window, padding)
    if padded != x:  # AveragePool counted the zeros of a Pad node, so divide by the share of real elements.
        ones = g.op.Expand(g.constant(1, g.get_type(x)), vector(g, [1, 1, *(size_of(g, x, a) for a in window.axes)]))
        return g.op.Div(result, g.op.AveragePool(_pad(g, ones, window, 0)[0], **window.attributes()))
    return result


def _pool(g: Builder, op_type: str, x: str, window: Window, padding: dict[str, Any], marks: Mark = Mark.NONE) -> str:
    """Adds a pool. Without "same" padding, its result is empty if an axis is shorter than the window."""
    with marked(g, marks if isinstance(window.padding, str) else marks | Mark.MAY_BE_EMPTY):
        return g.make_node(op_type, [x], **window.attributes(), **padding)


def convolve_transposed(g: Builder, x: str, weights: str, window: Window, sizes: Sequence[str], groups: int = 1) -> str:
    """Returns the gradient of `convolve` with respect to an input whose spatial sizes are the int64 scalars `sizes`."""
    before, _ = _padding_amounts(g, sizes, window)
    # A strided convolution may skip the input's last rows, so ConvTranspose's result may be `stride - 1` too short.
    slack = [stride - 1 for stride in window.strides]
    surplus = []  # How much to crop from the end of each axis, once the slack is added.
    for i, axis in enumerate(window.axes):
        full = g.op.Add(g.op.Mul(size_of(g, x, axis), window.strides[i]), window.reaches[i] - 1)
        surplus.append(g.op.Sub(g.op.Sub(full, sizes[i]), before[i]))
    known = g.get_constant(vector(g, [*before, *surplus]))
    if known is None:
        result = g.op.ConvTranspose(x, weights, group=groups, output_padding=slack, **window.attributes())
        ends = [g.op.Add(start, size) for start, size in zip(before, sizes, strict=True)]
        return g.op.Slice(result, vector(g, before), vector(g, ends), window.axes)
    crop_start, crop_end = known[: len(slack)], known[len(slack) :] - slack
    pads = [*crop_start, *np.maximum(crop_end, 0)]
    extra = np.maximum(-crop_end, 0)
    return g.op.ConvTranspose(x, weights, group=groups, pads=pads, output_padding=extra, **window.attributes())


def _pad(g: Builder, x: str, window: Window, value: Any) -> tuple[str, dict[str, Any]]:
    """Returns the input and the padding attributes for a Conv or a pool.

    Where attributes can express the padding, the input is `x`. Otherwise it is `x` padded with `value` by a Pad node.
    """
    before, after = _padding_amounts(g, [size_of(g, x, axis) for axis in window.axes], window)
    known = g.get_constant(vector(g, [*before, *after]))
    if known is not None:
        return x, {"pads": known if known.any() else None}
    # auto_pad and a Pad node are both valid. We choose auto_pad only for the windows on which runtimes agree:
    # onnxruntime rejects it with dilations, and computes it wrongly where a stride is longer than the kernel.
    if max(window.dilations) == 1 and all(k >= s for k, s in zip(window.kernel, window.strides, strict=True)):
        return x, {"auto_pad": "SAME_UPPER"}
    return g.op.Pad(x, vector(g, [0, 0, *before, 0, 0, *after]), value), {}


def _padding_amounts(g: Builder, sizes: Sequence[str], window: Window) -> tuple[list[Any], list[Any]]:
    """Returns the padding before and after each axis, as numbers or int64 scalars."""
    if not isinstance(window.padding, str):
        return list(window.padding[: len(sizes)]), list(window.padding[len(sizes) :])
    before: list[Any] = []
    after: list[Any] = []
    for size, reach, stride in zip(sizes, window.reaches, window.strides, strict=True):
        # If the stride or the reach is 1, the padding is the same at every size, so any size will do.
        known = 1 if 1 in (stride, reach) else g.get_constant(size)
        if known is not None:
            amount = max(reach - 1 - (int(known) - 1) % stride, 0)
            before.append(amount // 2)
            after.append(amount - amount // 2)
        else:
            total = g.op.Max(g.op.Sub(reach - 1, g.op.Mod(g.op.Add(size, stride - 1), stride)), 0)
            before.append(g.op.Div(total, 2))
            after.append(g.op.Sub(total, before[-1]))
    return before, after
