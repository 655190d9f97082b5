"""The `recurrent_guards` pass: makes a marked LSTM, GRU or RNN right for empty inputs and for NaN.

    LSTM(x, h, c)    becomes   y = LSTM(Pad(x), Pad(h), Pad(c)), and Slice(If(any NaN) { y + the NaNs } else { y })

onnxruntime's kernels abort the process on an empty input, and clip a NaN to a number.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from yobx.builder import editor
from yobx.builder.axes import as_int64, size_of, vector, zeros
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering.checks import require
from yobx.lowering.control_flow import join_branches
from yobx.lowering.recurrent import is_bounded, reverse_in_time, within_lengths
from yobx.passes.analysis.patterns import is_all_zeros

_GATE_COUNTS = {"LSTM": 4, "GRU": 3, "RNN": 1}


def guard_recurrent_nodes(g: GraphBuilder) -> None:
    editor.sweep_by_kind(dict.fromkeys(_GATE_COUNTS, _guarded), g)


@dataclass(frozen=True)
class _PaddedRun:
    """A recurrent node's operands and outputs, padded to at least one step and one row."""

    node: Node
    x: str
    #: The initial states. There are none if they are all zeros.
    starts: Sequence[str]
    lengths: str | None
    #: The output of every step, in the shape [time, directions, batch, units].
    y: str


def _guarded(g: GraphBuilder, node: Node) -> list[str] | None:
    if not node.marks:
        return None
    x, *weights, lengths = [*node.operands, ""][:5]
    given = [name for name in node.operands[5:] if name]
    steps, batch = size_of(g, x, 0), size_of(g, x, 1)
    sizes = vector(g, [steps, batch])
    extra = g.op.Max(g.op.Sub(1, sizes), 0)
    extra_row = g.op.Slice(extra, [1], [2])
    x = g.op.Pad(x, vector(g, [0, 0, 0, extra, 0]))
    if starts_at_zero := all(is_all_zeros(g, start) for start in given):
        shape = vector(g, [size_of(g, weights[0], 0), g.op.Max(vector(g, [batch]), 1), node.settings["hidden_size"]])
        starts = [zeros(g, shape, g.get_type(x)) for _ in given]
    else:
        starts = [g.op.Pad(start, vector(g, [0, 0, 0, 0, extra_row, 0])) for start in given]
    limits = g.op.Max(g.op.Pad(_in_int64(g, lengths), vector(g, [0, extra_row])), 1) if lengths else None
    # By default the kernels clip a gate's sum to the largest float, which would hide an overflow.
    clip = node.settings.get("clip", None if is_bounded(node.settings) else np.inf)
    operands = [x, *weights, limits and g.op.Cast(limits, to=np.int32), *starts]
    y, *finals = editor.repeat_node(g, node, operands, clip=clip)
    y, *finals = _with_lost_nans(g, _PaddedRun(node, x, [] if starts_at_zero else starts, limits, y), finals)
    y = g.op.Slice(y, [0, 0], sizes, [0, 2])
    finals = [g.op.Slice(final, [0], vector(g, [batch]), [1]) for final in finals]
    if not lengths and not g.get_constant(steps):
        unchanged = [0] * len(finals) if starts_at_zero else given
        finals = [g.op.Where(g.op.Greater(steps, 0), *pair) for pair in zip(finals, unchanged, strict=True)]
    return [y, *finals]


def _in_int64(g: GraphBuilder, lengths: str) -> str:
    """Returns the lengths as int64. If a Cast made them int32, it starts from that Cast's operand."""
    cast = editor.producer(g, lengths, "Cast")
    return as_int64(g, cast.operands[0] if cast else lengths)


def _with_lost_nans(g: GraphBuilder, run: _PaddedRun, finals: list[str]) -> list[str]:
    """Returns the outputs and the last states, with NaN where they must be NaN.

    One sum shows whether any value is NaN or infinite. Only then does a branch work out where the NaNs belong. Both
    branches give the same shapes, which other runtimes and onnxruntime's own tools need.
    """
    watched = [run.x, *run.starts] if is_bounded(run.node.settings) else [run.x, *run.starts, run.y]
    total = reduce(g.op.Add, [g.op.ReduceSum(value, keepdims=0) for value in watched])
    rare, usual = g.make_subgraph(), g.make_subgraph()
    lost = _nans_by_step(rare, run)
    additions = [_backward_half_reversed(rare, run, lost), *[rare.op.ReduceSum(lost, [0], keepdims=0)] * len(finals)]
    pairs = [
        (rare.op.Add(value, addition) if editor.consumers(g, result) else value, value)
        for value, addition, result in zip([run.y, *finals], additions, run.node.results, strict=True)
    ]
    joined = join_branches(g, g.op.IsNaN(g.op.Sub(total, total)), rare, usual, pairs)
    for pair in pairs:
        editor.fact(g, joined[pair]).shape = editor.fact(g, pair[1]).shape
    return [joined[pair] for pair in pairs]


def _backward_half_reversed(g: Builder, run: _PaddedRun, sequence: str) -> str:
    """Converts between the order of time and that of the kernel's steps. One direction in `sequence` serves both."""
    if run.node.settings.get("direction") != "bidirectional":
        return sequence
    forward, backward = (g.op.Gather(sequence, index, axis=1) for index in (0, -1))
    halves = forward, reverse_in_time(g, backward, run.lengths)
    return g.op.Concat(*(g.op.Unsqueeze(half, [1]) for half in halves), axis=1)


def _nans_by_step(g: Builder, run: _PaddedRun) -> str:
    """Computes every step's gates again from the kernel's outputs, and follows their NaNs through the later steps."""
    node, starts, lengths = run.node, run.starts, run.lengths

    def only_nans(value: str) -> str:
        return g.op.Where(g.op.IsNaN(value), value, 0)

    def product(kernel: str, sequence: str) -> str:
        return g.op.MatMul(kernel, g.op.Transpose(sequence, perm=[0, 1, 3, 2]))

    x, y = (_backward_half_reversed(g, run, each) for each in (g.op.Unsqueeze(run.x, [1]), run.y))
    states = g.op.Concat(g.op.Unsqueeze(starts[0], [0]), y, axis=0) if starts else g.op.Pad(y, [1, *[0] * 7])
    previous = g.op.Slice(states, [0], [-1])
    gates = g.op.Add(product(node.operands[1], x), product(node.operands[2], previous))
    gates = g.op.Transpose(gates, perm=[0, 1, 3, 2])
    by_gate = g.op.Reshape(only_nans(gates), [0, 0, 0, _GATE_COUNTS[node.kind], node.settings["hidden_size"]])
    own = reduce(g.op.Add, map(only_nans, starts[1:]), g.op.ReduceSum(by_gate, [3], keepdims=0))
    # One unit that is NaN spoils all units in the next step. onnxruntime's float16 tool breaks on a CumSum of floats.
    count = g.op.CumSum(as_int64(g, g.op.IsNaN(g.op.ReduceSum(own, [3]))), 0, exclusive=1)
    lost = g.op.Add(own, g.op.Where(g.op.Greater(count, 0), g.constant(np.nan, g.get_type(own)), 0))
    lost = g.op.Add(lost, g.op.ReduceSum(only_nans(starts[0]), [2])) if starts else lost
    lost = lost if lengths is None else within_lengths(g, lost, lengths)
    # Inside these kernels, 0 times infinity gives a NaN that is dropped again, and no later node can tell where.
    hazards: list[tuple[str, str | None]] = []
    if node.kind == "GRU":
        hazards = [(state, None) for state in (starts if is_bounded(node.settings) else [previous])]
    elif node.kind == "LSTM" and "Relu" in node.settings.get("activations", ()):
        hazards = [(gates, lengths), *((cell, None) for cell in starts[1:])]
    for values, limits in hazards:
        lost = _unless_infinite(g, lost, values, limits)
    return lost


def _unless_infinite(g: Builder, result: str, sequence: str, lengths: str | None) -> str:
    """Returns `result`, and makes the file fail if `sequence` holds an infinity within its lengths."""
    real = sequence if lengths is None else within_lengths(g, sequence, lengths)
    return require(g, result, g.op.Not(g.op.IsInf(real)), "a recurrent layer must not reach infinity")
