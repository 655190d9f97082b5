"""Shape operations that any front end can use. Each adds nodes to `g`, and accepts negative axes and dynamic sizes.

They use only operators and attributes that mean the same in every opset from 13 on.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from yobx._errors import ArgumentError
from yobx.builder.axes import END, known_rank, positive_axis, size_of, static_size_of, vector
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder

__all__ = ["cat", "chunk", "pad", "repeat", "repeat_interleave", "roll", "split", "stack", "unfold"]


def cat(g: Builder, tensors: Sequence[str], dim: int = 0) -> str:
    """Joins tensors along an existing axis."""
    _require(len(tensors) > 0, "there is no tensor to join")
    return g.op.Concat(*tensors, axis=positive_axis(g, tensors[0], dim))


def stack(g: Builder, tensors: Sequence[str], dim: int = 0) -> str:
    """Joins tensors along a new axis."""
    return cat(g, [g.op.Unsqueeze(x, [dim]) for x in tensors], dim)


def split(g: Builder, x: str, split_size: int, dim: int = 0) -> list[str]:
    """Splits `x` into pieces of `split_size`, of which the last may be smaller.

    The axis must be static, since its size decides the number of pieces.
    """
    _require(split_size > 0, f"split_size must be positive, not {split_size}")
    size = static_size_of(g, x, dim)
    if size is None:
        raise ArgumentError(f"cannot split {x!r}: axis {dim} is dynamic, so the number of pieces is unknown")
    sizes = [min(split_size, size - start) for start in range(0, size or 1, split_size)]
    return _split_into(g, x, sizes, len(sizes), dim)


def chunk(g: Builder, x: str, chunks: int, dim: int = 0) -> list[str]:
    """Splits `x` into exactly `chunks` pieces. Earlier pieces take the remainder: 7 in 3 gives 3, 2, 2."""
    _require(chunks > 0, f"chunks must be positive, not {chunks}")
    sizes = g.op.Div(g.op.Add(size_of(g, x, dim), np.arange(chunks)[::-1]), chunks)
    return _split_into(g, x, sizes, chunks, dim)


def repeat(g: Builder, x: str, repeats: Sequence[int | str]) -> str:
    """Tiles `x`, with one count per axis. Further counts add leading axes."""
    missing = len(repeats) - known_rank(g, x)
    _require(missing >= 0, f"{len(repeats)} repeats are too few for rank {g.get_rank(x)}")
    _require(all(isinstance(n, str) or n >= 0 for n in repeats), f"repeats must not be negative: {repeats}")
    if missing:
        x = g.op.Unsqueeze(x, list(range(missing)))
    return g.op.Tile(x, vector(g, repeats)) if len(repeats) else x


def pad(g: Builder, x: str, padding: Sequence[int | str], value: Any = 0) -> str:
    """Pads with (before, after) pairs, starting from the last axis. A negative amount crops."""
    rank = known_rank(g, x)
    _require(len(padding) % 2 == 0 and len(padding) <= 2 * rank, f"{padding} are no pairs for at most {rank} axes")
    if not len(padding):
        return x
    amounts = [*padding, *[0] * (2 * rank - len(padding))]
    befores, afters = amounts[0::2], amounts[1::2]
    return g.op.Pad(x, vector(g, [*reversed(befores), *reversed(afters)]), value)


def roll(g: Builder, x: str, shift: int | str, dim: int) -> str:
    """Shifts circularly, towards higher indices for a positive `shift`."""
    axis, size = positive_axis(g, x, dim), size_of(g, x, dim)
    cut = g.op.Sub(size, g.op.Mod(vector(g, [shift]), g.op.Max(size, 1)))
    return g.op.Concat(g.op.Slice(x, cut, [END], [axis]), g.op.Slice(x, [0], cut, [axis]), axis=axis)


def unfold(g: Builder, x: str, dim: int, size: int, step: int) -> str:
    """Returns the `(n - size) // step + 1` sliding windows along `dim`. A new last axis runs over each window."""
    _require(size >= 0 and step > 0, f"size {size} must not be negative, and step {step} must be positive")
    rank = known_rank(g, x)
    axis = positive_axis(g, x, dim)
    length = static_size_of(g, x, dim)
    _require(length is None or size <= length, f"a window of {size} does not fit an axis of {length}")
    starts = g.op.Range(0, g.op.Sub(size_of(g, x, axis), size - 1), step)
    windows = g.op.Gather(x, g.op.Add(g.op.Unsqueeze(starts, [1]), g.op.Range(0, size, 1)), axis=axis)
    return g.op.Transpose(windows, perm=[*range(axis + 1), *range(axis + 2, rank + 1), axis + 1])


def repeat_interleave(g: Builder, x: str, repeats: int | Sequence[int] | str, dim: int | None = None) -> str:
    """Repeats each element in place, `repeats` times or by one count per element. `dim=None` flattens first."""
    if dim is None:
        x, dim = g.op.Reshape(x, [-1]), 0
    axis, size = positive_axis(g, x, dim), size_of(g, x, dim)
    counts = g.op.Cast(repeats, to=np.int64) if isinstance(repeats, str) else g.constant(repeats, np.int64)
    known = g.get_constant(counts)
    _require(known is None or bool((known >= 0).all()), f"repeats must not be negative: {repeats}")
    if g.get_rank(counts) == 0:
        positions = g.op.Div(g.op.Range(0, g.op.Mul(size, counts), 1), g.op.Max(counts, 1))
    else:
        # Each element becomes a run of copies. The source index of result i is the number of runs that end at or
        # before i, which is a cumulative sum of increments placed where runs end.
        ends = g.op.CumSum(g.op.Expand(counts, vector(g, [size])), 0)
        total = g.op.Gather(g.op.Concat([0], ends, axis=0), -1)
        increments = g.op.Expand(g.constant(0), vector(g, [g.op.Add(total, 1)]))
        # Empty runs end at the same position. Only the last of them is scattered, with their number as its increment,
        # because ScatterElements cannot accumulate in opset 13.
        is_last = g.op.Less(ends, g.op.Slice(g.op.Concat(ends, [END], axis=0), [1], [END]))
        last = g.op.Reshape(g.op.NonZero(is_last), [-1])
        steps = g.op.Sub(last, g.op.Slice(g.op.Concat([-1], last, axis=0), [0], [-1]))
        increments = g.op.ScatterElements(increments, g.op.Gather(ends, last), steps)
        positions = g.op.Slice(g.op.CumSum(increments, 0), [0], [-1])
    return g.op.Gather(x, positions, axis=axis)


def _split_into(g: Builder, x: str, sizes: Sequence[int] | str, count: int, dim: int) -> list[str]:
    axis = positive_axis(g, x, dim)
    return [x] if count == 1 else list(g.op.Split(x, sizes, axis=axis, outputs=count))


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ArgumentError(message)
