"""One direction of a recurrent layer as ONNX's LSTM, GRU or RNN, with lengths or with an arbitrary mask.

A sequence has the shape [time, batch, features], and a state has the shape [batch, units].
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yobx.builder.axes import BEFORE_START, as_int64, known_rank, reshape, size_of, vector
from yobx.builder.marks import Mark, marked
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder

DEFAULT_ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
#: The activations whose results lie between -1 and 1.
_BOUNDED_ACTIVATIONS = frozenset({"Sigmoid", "Tanh", "HardSigmoid", "Softsign"})


@dataclass(frozen=True)
class Cell:
    """The weights and settings of one direction of a layer. Each list has one entry per gate, in ONNX's order."""

    op_type: str
    units: int
    #: Each has the shape [units, features].
    kernels: Sequence[str]
    #: Each has the shape [units, units].
    recurrent_kernels: Sequence[str]
    #: The biases of `kernels`, followed by those of `recurrent_kernels`.
    biases: Sequence[str]
    attributes: dict[str, Any]


def is_bounded(attributes: Mapping[str, Any]) -> bool:
    """Whether an LSTM, GRU or RNN with these attributes is sure to give finite outputs for finite inputs and states."""
    return _BOUNDED_ACTIVATIONS.issuperset(attributes.get("activations", ()))


def run_cell(
    g: Builder, cell: Cell, x: str, states: Sequence[str], lengths: str | None = None
) -> tuple[str, list[str]]:
    """Returns the output of every step, and the last states. Past a row's int64 length, its outputs are undefined."""
    gates = cell.kernels, cell.recurrent_kernels, cell.biases
    weights = [g.op.Unsqueeze(g.op.Concat(*parts, axis=0), [0]) for parts in gates]
    starts = [g.op.Unsqueeze(state, [0]) for state in states]
    inputs = [x, *weights, lengths and g.op.Cast(lengths, to=np.int32), *starts]
    with marked(g, Mark.PROPAGATES_NAN | Mark.MAY_BE_EMPTY):
        y, *finals = g.make_node(cell.op_type, inputs, 1 + len(states), hidden_size=cell.units, **cell.attributes)
    y, finals = g.op.Squeeze(y, [1]), [g.op.Squeeze(final, [0]) for final in finals]
    if lengths is None:
        return y, finals
    # ONNX does not say what state a row of length 0 ends in. In the frameworks it keeps its first one.
    has_steps = g.op.Unsqueeze(g.op.Greater(lengths, 0), [1])
    return y, [g.op.Where(has_steps, final, state) for final, state in zip(finals, states, strict=True)]


def within_lengths(g: Builder, x: str, lengths: str) -> str:
    """Returns the sequence `x` with zeros past each row's length. It may have an axis of directions."""
    steps = g.op.Unsqueeze(g.op.Range(0, size_of(g, x, 0), 1), list(range(1, known_rank(g, x))))
    return g.op.Where(g.op.Less(steps, g.op.Unsqueeze(lengths, [1])), x, 0)


def reverse_in_time(g: Builder, x: str, lengths: str | None) -> str:
    """Reverses each row of a sequence, up to its int64 length if there are any."""
    if lengths is None:
        return g.op.Slice(x, [-1], [BEFORE_START], [0], [-1])
    return g.op.ReverseSequence(x, lengths, batch_axis=1, time_axis=0)


def unmasked_steps(g: Builder, x: str, mask: str) -> tuple[str, str]:
    """Moves each row's unmasked steps to its front, and counts them. The mask has the shape [time, batch].

    A length then describes those steps, wherever the padding stood.
    """
    seen = steps_seen(g, mask)
    lengths = g.op.ReduceSum(as_int64(g, mask), [0], keepdims=0)
    times = g.op.Expand(g.op.Unsqueeze(g.op.Range(0, size_of(g, x, 0), 1), [1]), g.op.Shape(mask))
    places = g.op.Where(mask, g.op.Sub(seen, 1), g.op.Add(lengths, g.op.Sub(times, seen)))
    return _at_times(g, x, g.op.ScatterElements(times, places, times)), lengths


def at_all_steps(g: Builder, y: str, start: str, mask: str) -> str:
    """Moves the outputs for `unmasked_steps` back to their places. A masked step repeats the output before it."""
    return _at_times(g, g.op.Concat(g.op.Unsqueeze(start, [0]), y, axis=0), steps_seen(g, mask))


def steps_seen(g: Builder, mask: str) -> str:
    """Counts, for each step of each row, the unmasked steps up to and including it."""
    return g.op.CumSum(as_int64(g, mask), 0)


def _at_times(g: Builder, x: str, times: str) -> str:
    """Returns `x[times[t, b], b]` for every step t and row b."""
    steps, batch, width = (size_of(g, x, axis) for axis in range(3))
    rows = reshape(g, x, vector(g, [g.op.Mul(steps, batch), width]))
    return g.op.Gather(rows, g.op.Add(g.op.Mul(times, batch), g.op.Range(0, batch, 1)))
