"""Convolutions and pools on channels-first tensors, with "same" padding that holds at every size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from yobx.builder.dtypes import lowest
from yobx.builder.lowering.axes import END, size_of, static_size_of, vector
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


@dataclass(frozen=True)
class Window:
    """One entry per spatial axis. "same" padding gives `ceil(size / stride)` results, and puts an odd one last."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    #: "same", or all the amounts before followed by all those after.
    padding: Literal["same"] | Sequence[int]

    @property
    def reaches(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def axes(self) -> list[int]:
        return list(range(2, 2 + len(self.kernel)))

    def attributes(self) -> dict[str, Any]:
        dilations = self.dilations if max(self.dilations) > 1 else None
        return {"kernel_shape": self.kernel, "strides": self.strides, "dilations": dilations}


def convolve(g: Builder, x: str, weights: str, window: Window, groups: int = 1) -> str:
    """`weights` is (outputs, inputs / groups, *kernel)."""
    x, padding = _pad(g, x, window, 0)
    return g.op.Conv(x, weights, group=groups, **window.attributes(), **padding)


def max_pool(g: Builder, x: str, window: Window) -> str:
    padded, padding = _pad(g, x, window, lowest(g.get_type(x)))
    return _drop_partial_windows(g, x, g.op.MaxPool(padded, **window.attributes(), **padding), window)


def average_pool(g: Builder, x: str, window: Window) -> str:
    """Padding does not count towards a mean."""
    padded, padding = _pad(g, x, window, 0)
    result = g.op.AveragePool(padded, **window.attributes(), **padding)
    if padded != x:
        ones = g.op.Expand(g.constant(1, g.get_type(x)), vector(g, [1, 1, *(size_of(g, x, a) for a in window.axes)]))
        return g.op.Div(result, g.op.AveragePool(_pad(g, ones, window, 0)[0], **window.attributes()))
    return _drop_partial_windows(g, x, result, window)


def convolve_transposed(g: Builder, x: str, weights: str, window: Window, sizes: Sequence[str], groups: int = 1) -> str:
    """The gradient of `convolve` on an input whose spatial sizes are the int64 scalars `sizes`."""
    before, _ = _amounts(g, sizes, window)
    # Where a stride skipped the input's last rows, the full result is too short by up to that stride less one.
    slack = [stride - 1 for stride in window.strides]
    surplus = []
    for i, axis in enumerate(window.axes):
        full = g.op.Add(g.op.Mul(size_of(g, x, axis), window.strides[i]), window.reaches[i] - 1)
        surplus.append(g.op.Sub(g.op.Sub(full, sizes[i]), before[i]))
    known = g.get_constant(vector(g, [*before, *surplus]))
    if known is None:
        result = g.op.ConvTranspose(x, weights, group=groups, output_padding=slack, **window.attributes())
        ends = [g.op.Add(start, size) for start, size in zip(before, sizes, strict=True)]
        return g.op.Slice(result, vector(g, before), vector(g, ends), window.axes)
    heads, tails = known[: len(slack)], known[len(slack) :] - slack
    pads, extra = [*heads, *np.maximum(tails, 0)], np.maximum(-tails, 0)
    return g.op.ConvTranspose(x, weights, group=groups, pads=pads, output_padding=extra, **window.attributes())


def _pad(g: Builder, x: str, window: Window, value: Any) -> tuple[str, dict[str, Any]]:
    """The attributes that pad `x` where there are such, and otherwise `x` padded by a node."""
    before, after = _amounts(g, [size_of(g, x, axis) for axis in window.axes], window)
    known = g.get_constant(vector(g, [*before, *after]))
    if known is not None:
        return x, {"pads": known if known.any() else None}
    # onnxruntime's auto_pad rejects dilations, and goes wrong where a stride is longer than the kernel.
    if max(window.dilations) == 1 and all(k >= s for k, s in zip(window.kernel, window.strides, strict=True)):
        return x, {"auto_pad": "SAME_UPPER"}
    return g.op.Pad(x, vector(g, [0, 0, *before, 0, 0, *after]), value), {}


def _amounts(g: Builder, sizes: Sequence[str], window: Window) -> tuple[list[Any], list[Any]]:
    """The padding before and after each axis, as numbers or int64 scalars."""
    if not isinstance(window.padding, str):
        return list(window.padding[: len(sizes)]), list(window.padding[len(sizes) :])
    before: list[Any] = []
    after: list[Any] = []
    for size, reach, stride in zip(sizes, window.reaches, window.strides, strict=True):
        known = 1 if 1 in (stride, reach) else g.get_constant(size)  # With either 1, the size makes no difference.
        if known is not None:
            amount = max(reach - 1 - (int(known) - 1) % stride, 0)
            before.append(amount // 2)
            after.append(amount - amount // 2)
        else:
            total = g.op.Max(g.op.Sub(reach - 1, g.op.Mod(g.op.Add(size, stride - 1), stride)), 0)
            before.append(g.op.Div(total, 2))
            after.append(g.op.Sub(total, before[-1]))
    return before, after


def _drop_partial_windows(g: Builder, x: str, result: str, window: Window) -> str:
    """On an axis shorter than the window, onnxruntime rounds towards one result where there should be none."""
    if isinstance(window.padding, str):
        return result
    ends: list[Any] = [END] * len(window.axes)
    for i, (axis, reach, stride) in enumerate(zip(window.axes, window.reaches, window.strides, strict=True)):
        least = reach - sum(window.padding[i :: len(ends)])
        if min(least, stride) > 1 and static_size_of(g, x, axis) is None:
            ends[i] = g.op.Div(g.op.Add(size_of(g, x, axis), stride - least), stride)
    return g.op.Slice(result, [0] * len(ends), vector(g, ends), window.axes) if set(ends) != {END} else result
