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
from yobx.builder.lowering.checks import require
from yobx.builder.lowering.control import join_branches
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder

#: The activations whose results lie between -1 and 1.
SQUASHING = frozenset({"Sigmoid", "Tanh", "HardSigmoid", "Softsign"})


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

    @property
    def is_bounded(self) -> bool:
        """Whether finite inputs and states are sure to give finite outputs."""
        return SQUASHING.issuperset(self.attributes.get("activations", ()))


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
    # By default the kernels clip a gate's sum to the largest float, which would hide an overflow.
    attributes = {"hidden_size": cell.units, "clip": None if cell.is_bounded else np.inf, **cell.attributes}
    y, *finals = g.make_node(cell.op_type, inputs, 1 + len(states), **attributes)
    y = g.op.Squeeze(y, [1])
    lost, lost_at_last = _lost_nans(g, cell, x, y, weights, starts, limits)
    y = g.op.Slice(g.op.Add(y, lost), [0, 0], vector(g, [steps, batch]))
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
    g: Builder, cell: Cell, x: str, y: str, weights: Sequence[str], starts: Sequence[str], lengths: str | None
) -> tuple[str, str]:
    """NaN where the outputs and the last states must be NaN, and else 0. The kernels clip NaN to a number."""
    watched = [x, *starts] if cell.is_bounded else [x, *starts, y]
    total = reduce(g.op.Add, [g.op.ReduceSum(value, keepdims=0) for value in watched])
    rare, usual = g.make_subgraph(), g.make_subgraph()

    def nans(value: str) -> str:
        return rare.op.Where(rare.op.IsNaN(value), value, 0)

    def product(kernel: str, sequence: str) -> str:
        return rare.op.MatMul(kernel, rare.op.Transpose(sequence, perm=[0, 2, 1]))

    before = rare.op.Slice(rare.op.Concat(starts[0], y, axis=0), [0], [-1])
    gates = rare.op.Add(product(weights[0], x), product(weights[1], before))
    gates = rare.op.Transpose(gates, perm=[0, 2, 1])
    by_gate = rare.op.Reshape(nans(gates), [0, 0, len(cell.kernels), cell.units])
    own = reduce(rare.op.Add, map(nans, starts[1:]), rare.op.ReduceSum(by_gate, [2], keepdims=0))
    # One unit that is NaN spoils all of them in the next step.
    earlier = rare.op.CumSum(rare.op.ReduceSum(own, [2]), 0, exclusive=1)
    lost = rare.op.Add(own, rare.op.Add(earlier, rare.op.ReduceSum(nans(starts[0]), [2])))
    lost = lost if lengths is None else within_lengths(rare, lost, lengths)
    # Inside these kernels, 0 times infinity gives a NaN that is dropped again, and no later node can tell where.
    if cell.op_type == "GRU":
        lost = _unless_infinite(rare, lost, starts[0] if cell.is_bounded else before, None)
    elif cell.op_type == "LSTM" and "Relu" in cell.attributes.get("activations", ()):
        lost = _unless_infinite(rare, _unless_infinite(rare, lost, gates, lengths), starts[1], None)
    dtype = g.get_type(x)
    pairs = [
        (lost, g.constant(np.zeros((1, 1, 1), dtype))),
        (rare.op.ReduceSum(lost, [0], keepdims=0), g.constant(np.zeros((1, 1), dtype))),
    ]
    joined = join_branches(g, g.op.IsNaN(g.op.Sub(total, total)), rare, usual, pairs)
    return joined[pairs[0]], joined[pairs[1]]


def _unless_infinite(g: Builder, result: str, sequence: str, lengths: str | None) -> str:
    """Returns `result`, and makes the file fail if a real step of `sequence` holds an infinity."""
    real = sequence if lengths is None else within_lengths(g, sequence, lengths)
    return require(g, result, g.op.Not(g.op.IsInf(real)), "a recurrent layer must not reach infinity")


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
