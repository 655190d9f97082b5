"""ONNX's LSTM, GRU and RNN, with what onnxruntime's kernels lack: empty inputs, NaN and arbitrary masks.

Sequences are [time, batch, features], and states [batch, units].
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from yobx.builder.lowering.axes import as_int64, reshape, size_of, vector
from yobx.builder.lowering.control import join_branches
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


@dataclass(frozen=True)
class Cell:
    """One direction of a layer. Each list has one entry per gate, in ONNX's order."""

    op_type: str
    units: int
    #: [units, features] and [units, units].
    kernels: Sequence[str]
    recurrent_kernels: Sequence[str]
    #: Those that go with `kernels`, then those that go with `recurrent_kernels`.
    biases: Sequence[str]
    attributes: dict[str, Any]


def run_cell(
    g: Builder, cell: Cell, x: str, states: Sequence[str], lengths: str | None = None
) -> tuple[str, list[str]]:
    """Every step's output, and the last states. Past a row's int64 length its outputs mean nothing."""
    steps, batch = size_of(g, x, 0), size_of(g, x, 1)
    weights = [
        g.op.Unsqueeze(g.op.Concat(*w, axis=0), [0]) for w in (cell.kernels, cell.recurrent_kernels, cell.biases)
    ]
    # The kernels abort the process on an empty input, so it gets a step or a row whose results are cut off again.
    more_steps, more_rows = (as_int64(g, g.op.Equal(size, 0)) for size in (steps, batch))
    x = g.op.Pad(x, vector(g, [0, 0, 0, more_steps, more_rows, 0]))
    starts = [g.op.Pad(g.op.Unsqueeze(state, [0]), vector(g, [0, 0, 0, 0, more_rows, 0])) for state in states]
    limits = lengths and g.op.Max(g.op.Pad(lengths, vector(g, [0, more_rows])), 1)
    inputs = [x, *weights, limits and g.op.Cast(limits, to=np.int32), *starts]
    y, *finals = g.make_node(cell.op_type, inputs, 1 + len(states), hidden_size=cell.units, **cell.attributes)
    lost, lost_at_last = _lost_nans(g, cell, x, weights[0], starts, limits)
    y = g.op.Slice(g.op.Add(g.op.Squeeze(y, [1]), lost), [0, 0], vector(g, [steps, batch]))
    finals = [g.op.Slice(g.op.Add(g.op.Squeeze(s, [0]), lost_at_last), [0], vector(g, [batch])) for s in finals]
    pairs = zip(finals, states, strict=True)
    if lengths is None:
        return y, [
            final if g.get_constant(steps) else g.op.Where(g.op.Greater(steps, 0), final, s) for final, s in pairs
        ]
    return y, [g.op.Where(g.op.Unsqueeze(g.op.Greater(lengths, 0), [1]), final, state) for final, state in pairs]


def within_lengths(g: Builder, x: str, lengths: str) -> str:
    """`x` with zeros past each row's length."""
    steps = g.op.Unsqueeze(g.op.Range(0, size_of(g, x, 0), 1), [1, 2])
    return g.op.Where(g.op.Less(steps, g.op.Unsqueeze(lengths, [1])), x, 0)


def _lost_nans(
    g: Builder, cell: Cell, x: str, kernel: str, starts: Sequence[str], lengths: str | None
) -> tuple[str, str]:
    """NaN where the outputs and the last states must be NaN, and else 0. The kernels clip NaN to a number."""
    total = reduce(g.op.Add, [g.op.ReduceSum(value, keepdims=0) for value in (x, *starts)])
    rare, usual = g.make_subgraph(), g.make_subgraph()

    def nans(value: str) -> str:
        return rare.op.Where(rare.op.IsNaN(value), value, 0)

    gates = rare.op.MatMul(kernel, rare.op.Transpose(x, perm=[0, 2, 1]))
    gates = rare.op.Reshape(rare.op.Transpose(gates, perm=[0, 2, 1]), [0, 0, len(cell.kernels), cell.units])
    own = reduce(rare.op.Add, map(nans, starts[1:]), rare.op.ReduceSum(nans(gates), [2], keepdims=0))
    # One unit that is NaN spoils all of them in the next step.
    earlier = rare.op.CumSum(rare.op.ReduceSum(own, [2]), 0, exclusive=1)
    lost = rare.op.Add(own, rare.op.Add(earlier, rare.op.ReduceSum(nans(starts[0]), [2])))
    lost = lost if lengths is None else within_lengths(rare, lost, lengths)
    dtype = g.get_type(x)
    pairs = [
        (lost, g.constant(np.zeros((1, 1, 1), dtype))),
        (rare.op.ReduceSum(lost, [0], keepdims=0), g.constant(np.zeros((1, 1), dtype))),
    ]
    joined = join_branches(g, g.op.IsNaN(g.op.Sub(total, total)), rare, usual, pairs)
    return joined[pairs[0]], joined[pairs[1]]


def run_masked_cell(g: Builder, cell: Cell, x: str, states: Sequence[str], mask: str) -> tuple[str, list[str]]:
    """As `run_cell`, where a step whose mask [time, batch] is false keeps the states and repeats the output.

    Each row's real steps move to its front, so that a length describes them wherever the padding stood.
    """
    seen = steps_seen(g, mask)
    lengths = g.op.ReduceSum(as_int64(g, mask), [0], keepdims=0)
    times = g.op.Expand(g.op.Unsqueeze(g.op.Range(0, size_of(g, x, 0), 1), [1]), g.op.Shape(mask))
    places = g.op.Where(mask, g.op.Sub(seen, 1), g.op.Add(lengths, g.op.Sub(times, seen)))
    y, finals = run_cell(g, cell, _at_times(g, x, g.op.ScatterElements(times, places, times)), states, lengths)
    return _at_times(g, g.op.Concat(g.op.Unsqueeze(states[0], [0]), y, axis=0), seen), finals


def steps_seen(g: Builder, mask: str) -> str:
    return g.op.CumSum(as_int64(g, mask), 0)


def _at_times(g: Builder, x: str, times: str) -> str:
    """`x[times[t, b], b]`."""
    steps, batch, width = (size_of(g, x, axis) for axis in range(3))
    rows = reshape(g, x, vector(g, [g.op.Mul(steps, batch), width]))
    return g.op.Gather(rows, g.op.Add(g.op.Mul(times, batch), g.op.Range(0, batch, 1)))
