"""Writes a source's fake quantisation as QuantizeLinear and DequantizeLinear, the form that int8 runtimes look for.

    a constant     becomes   DequantizeLinear of the 8-bit levels that the source itself computes
    any other x    becomes   DequantizeLinear(QuantizeLinear(x)), with a Clip if the source uses fewer than 256 levels

QuantizeLinear divides by the step and rounds ties to even. The sources multiply by the step's inverse, and TensorFlow
rounds ties up. That shows only for a value on the boundary between two levels, but whole images can lie there: pixels
that are scaled to [-1, 1] all do, if that is also the quantiser's range. So the source's own rounding comes before
the pair, which then changes nothing. The `ties` pass removes that rounding wherever ties arise only by chance.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from yobx.builder.dtypes import FLOAT32, DType
from yobx.builder.marks import Mark, marked
from yobx.lowering.arithmetic import round_half_away
from yobx.lowering.terms import Term, call, node

#: Beyond this step or its inverse, a level or a quotient might overflow or underflow.
_LARGEST_STEP = 2.0**100
#: A step with at most this many significant bits, such as 2 or 3 / 64, has boundaries that exact sums land on.
_SHORT_STEP_BITS = 8


@dataclass(frozen=True)
class Grid:
    """The values `(level - zero_point) * step`, for the levels from `lowest` to `highest`.

    `step` and `zero_point` are scalars, or else vectors with an element for each position along `axis`.
    """

    step: np.ndarray
    zero_point: np.ndarray
    lowest: int
    highest: int
    axis: int | None

    @property
    def dtype(self) -> DType:
        return self.zero_point.dtype

    def aligned(self, values: np.ndarray, rank: int) -> np.ndarray:
        """Reshapes the steps or the zero points to broadcast against a tensor of this rank."""
        return values if self.axis is None else values.reshape(-1, *[1] * (rank - 1 - self.axis))


@dataclass(frozen=True)
class Quantizer:
    """A source's op that moves each value to the nearest one of a grid."""

    grid: Grid
    #: Computes the op to the bit, on an array with the rank and the channels of its operand.
    run: Callable[[np.ndarray], np.ndarray]
    #: Adds the same computation as a chain of nodes that read the value first. It may leave out the clipping.
    rounding: Callable[[Term], Term]


def grid_of(
    x: Term, step: Any, zero_point: Any, lowest: Any, highest: Any, axis: int | None, dtype: Any = None
) -> Grid | None:
    """Returns the `Grid` for quantising `x`, or None if ONNX's operators cannot hold it.

    A parameter is None if it is unknown until run time. Without `dtype`, the levels are int8 or uint8, as they fit.
    """
    if any(parameter is None for parameter in (step, zero_point, lowest, highest)):
        return None
    steps, zeros = np.broadcast_arrays(np.asarray(step, FLOAT32).reshape(-1), np.asarray(zero_point).reshape(-1))
    if not steps.size or not ((steps > 1 / _LARGEST_STEP) & (steps < _LARGEST_STEP)).all():
        return None
    if not ((zeros >= lowest) & (zeros <= highest) & (zeros == np.rint(zeros))).all():
        return None
    if dtype is None and lowest >= 0 and (zeros == 128).all():  # Runtimes know a symmetric grid by its zero point of 0.
        zeros, lowest, highest = zeros - zeros, int(lowest) - 128, int(highest) - 128
    dtype = np.dtype(dtype or (np.int8 if lowest < 0 else np.uint8))
    if dtype not in (np.int8, np.uint8) or lowest < np.iinfo(dtype).min or highest > np.iinfo(dtype).max:
        return None
    if steps.size == 1:
        return Grid(steps.reshape(()).copy(), zeros.reshape(()).astype(dtype), int(lowest), int(highest), None)
    if axis is None or x.g.get_rank(x.name) is None or x.static_size(axis) not in (None, steps.size):
        return None
    return Grid(steps.copy(), zeros.astype(dtype), int(lowest), int(highest), axis % x.rank)


def nudged_range(low: Term, high: Term, first_level: int, last_level: int) -> tuple[Term, Term, Term, Term]:
    """Moves a range so that zero is a level. Returns its ends, the step between levels, and the step's inverse."""
    step = (high - low) / (last_level - first_level)
    zero_point = call(round_half_away, (first_level - low / step).clip(first_level, last_level))
    nudged_low, nudged_high = (first_level - zero_point) * step, (last_level - zero_point) * step
    return nudged_low, nudged_high, step, (last_level - first_level) / (high - low)


def fake_quantize(x: Term, quantizer: Quantizer) -> Term | None:
    """Returns `x` on the quantiser's grid, or None if a pair would not give the source's values."""
    levels = quantize(x, quantizer)
    return None if levels is None else dequantize(levels, quantizer.grid)


def dequantize(levels: Term, grid: Grid) -> Term:
    return node("DequantizeLinear", levels, grid.step, grid.zero_point, axis=grid.axis)


def quantize(x: Term, quantizer: Quantizer) -> Term | None:
    """Returns the level of each element of `x`, or None if QuantizeLinear would not give the source's."""
    grid = quantizer.grid
    if x.dtype != FLOAT32:
        return None
    if (weight := x.known) is not None:
        levels = _source_levels(weight, quantizer)
        return None if levels is None else Term(x.g, x.g.make_initializer(f"{x.name}_quantized", levels), x.depth)
    if grid.axis is not None and x.rank == 1:  # The round numbers below would need a second axis.
        return None
    probes = _round_numbers(grid, 1 if grid.axis is None else x.rank)
    if (expected := _source_levels(probes, quantizer)) is None:
        return None
    marks, agrees = Mark.SETTLES_TIES, np.array_equal(expected, _nearest_levels(probes, grid))
    if not agrees:
        marks = Mark.NONE if _has_short_step(grid) else marks | Mark.TIES_ON_ROUND_NUMBERS
    if not (agrees and _is_power_of_two(grid)):  # Such a step divides exactly.
        with marked(x.g, marks):
            x = quantizer.rounding(x)
    limits = np.iinfo(grid.dtype)
    if (grid.lowest, grid.highest) == (limits.min, limits.max):
        return node("QuantizeLinear", x, grid.step, grid.zero_point, axis=grid.axis)
    if grid.axis is not None:  # Clip takes one range, which all channels share only as levels.
        unclipped = node("QuantizeLinear", x, grid.step, grid.zero_point, axis=grid.axis)
        return node("Clip", unclipped, grid.lowest, grid.highest)
    low, high = (np.float32(level - int(grid.zero_point)) * grid.step for level in (grid.lowest, grid.highest))
    return node("QuantizeLinear", node("Clip", x, low, high), grid.step, grid.zero_point)


def _nearest_levels(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Computes what QuantizeLinear and the Clip do."""
    with np.errstate(all="ignore"):
        levels = np.rint(values / grid.aligned(grid.step, values.ndim)) + grid.aligned(grid.zero_point, values.ndim)
        return np.asarray(np.clip(levels, grid.lowest, grid.highest)).astype(grid.dtype)


def _source_levels(values: np.ndarray, quantizer: Quantizer) -> np.ndarray | None:
    """Returns the levels that the source picks, or None unless DequantizeLinear gives its results back to the bit."""
    grid, results = quantizer.grid, np.asarray(quantizer.run(values))
    levels = _nearest_levels(results, grid)
    offsets = levels.astype(FLOAT32) - grid.aligned(grid.zero_point, levels.ndim)
    return levels if np.array_equal(offsets * grid.aligned(grid.step, levels.ndim), results) else None


def _round_numbers(grid: Grid, rank: int) -> np.ndarray:
    """Returns values that data often holds exactly, as an array of this rank that has them for each channel."""
    pixels, counts = np.arange(256, dtype=FLOAT32), np.arange(-1024, 1025, dtype=FLOAT32)
    common = np.concatenate(
        [counts, counts / 512, counts / 100, pixels / 255, pixels / 127.5 - 1, pixels / 255 * 2 - 1]
    )
    steps, zero_points = grid.step.reshape(-1, 1), grid.zero_point.reshape(-1, 1)
    boundaries = (np.arange(grid.lowest, grid.highest, dtype=FLOAT32) + 0.5 - zero_points) * steps
    own = boundaries if _has_short_step(grid) else np.rint(boundaries)
    rows = np.concatenate([np.broadcast_to(common, (len(own), common.size)), own], axis=1)
    if grid.axis is None:
        return rows[0]
    return np.moveaxis(rows.reshape(*rows.shape, *[1] * (rank - 2)), 0, grid.axis)


def _is_power_of_two(grid: Grid) -> bool:
    mantissas, _ = np.frexp(grid.step)
    return bool((mantissas == 0.5).all())


def _has_short_step(grid: Grid) -> bool:
    mantissas, _ = np.frexp(grid.step)
    return bool((mantissas * 2**_SHORT_STEP_BITS % 1 == 0).any())
