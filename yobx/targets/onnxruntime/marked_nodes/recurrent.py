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
from yobx.builder.axes import as_int64, size_of, vector
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering.checks import require
from yobx.lowering.control_flow import join_branches
from yobx.lowering.recurrent import is_bounded, within_lengths

_GATE_COUNTS = {"LSTM": 4, "GRU": 3, "RNN": 1}


def guard_recurrent_nodes(g: GraphBuilder) -> None:
    # `_guarded` drops the axis of directions, and `rule` adds it back with an Unsqueeze. This maps each Unsqueeze's
    # result to its operand, so that a Squeeze which follows can use the operand directly.
    squeezed: dict[str, str] = {}

    def rule(g: GraphBuilder, node: Node) -> str | list[str] | None:
        if node.kind == "Squeeze":
            return squeezed.get(node.operands[0])
        if node.kind not in _GATE_COUNTS or not node.marks:
            return None
        results = []
        for old, new, axis in zip(node.results, _guarded(g, node), (1, 0, 0), strict=False):
            if (shape := editor.fact(g, old).shape) is not None:  # Padding and cutting have hidden these sizes.
                editor.fact(g, new).shape = (*shape[:axis], *shape[axis + 1 :])
            results.append(g.op.Unsqueeze(new, [axis]))
            squeezed[results[-1]] = new
        return results

    editor.sweep(g, rule)


@dataclass(frozen=True)
class _PaddedRun:
    """A recurrent node's operands and outputs, padded to at least one step and one row."""

    node: Node
    x: str
    starts: Sequence[str]
    lengths: str | None
    #: The output of every step, without the axis of directions.
    y: str


def _guarded(g: GraphBuilder, node: Node) -> list[str]:
    """Returns the node's results, without their axis of directions."""
    x, *weights, lengths = node.operands[:5]
    steps, batch = size_of(g, x, 0), size_of(g, x, 1)
    extra_step, extra_row = (g.op.Max(g.op.Sub(1, size), 0) for size in (steps, batch))
    x = g.op.Pad(x, vector(g, [0, 0, 0, extra_step, extra_row, 0]))
    starts = [g.op.Pad(start, vector(g, [0, 0, 0, 0, extra_row, 0])) for start in node.operands[5:]]
    limits = g.op.Max(g.op.Pad(_in_int64(g, lengths), vector(g, [0, extra_row])), 1) if lengths else None
    # By default the kernels clip a gate's sum to the largest float, which would hide an overflow.
    clip = node.settings.get("clip", None if is_bounded(node.settings) else np.inf)
    operands = [x, *weights, limits and g.op.Cast(limits, to=np.int32), *starts]
    y, *finals = editor.repeat_node(g, node, operands, clip=clip)
    y = g.op.Squeeze(y, [1])
    y, *finals = _with_lost_nans(g, _PaddedRun(node, x, starts, limits, y), [g.op.Squeeze(s, [0]) for s in finals])
    y = g.op.Slice(y, [0, 0], vector(g, [steps, batch]))
    finals = [g.op.Slice(final, [0], vector(g, [batch])) for final in finals]
    if lengths or g.get_constant(steps):
        return [y, *finals]
    pairs = zip(finals, node.operands[5:], strict=True)
    return [y, *(g.op.Where(g.op.Greater(steps, 0), final, _without_directions(g, start)) for final, start in pairs)]


def _in_int64(g: GraphBuilder, lengths: str) -> str:
    """Returns the lengths as int64. If a Cast made them int32, it starts from that Cast's operand."""
    cast = editor.producer(g, lengths, "Cast")
    return as_int64(g, cast.operands[0] if cast else lengths)


def _without_directions(g: GraphBuilder, state: str) -> str:
    """Returns a state without its axis of directions. If an Unsqueeze added that axis, that is its operand."""
    unsqueeze = editor.producer(g, state, "Unsqueeze")
    return unsqueeze.operands[0] if unsqueeze else g.op.Squeeze(state, [0])


def _with_lost_nans(g: GraphBuilder, run: _PaddedRun, finals: list[str]) -> list[str]:
    """Returns the outputs and the last states, with NaN where they must be NaN.

    One sum shows whether any value is NaN or infinite. Only then does a branch work out where the NaNs belong. Both
    branches give the same shapes, which other runtimes and onnxruntime's own tools need.
    """
    watched = [run.x, *run.starts] if is_bounded(run.node.settings) else [run.x, *run.starts, run.y]
    total = reduce(g.op.Add, [g.op.ReduceSum(value, keepdims=0) for value in watched])
    rare, usual = g.make_subgraph(), g.make_subgraph()
    lost = _nans_by_step(rare, run)
    additions = [lost, *[rare.op.ReduceSum(lost, [0], keepdims=0)] * len(finals)]
    pairs = [
        (rare.op.Add(value, addition) if editor.consumers(g, result) else value, value)
        for value, addition, result in zip([run.y, *finals], additions, run.node.results, strict=True)
    ]
    joined = join_branches(g, g.op.IsNaN(g.op.Sub(total, total)), rare, usual, pairs)
    for pair in pairs:
        editor.fact(g, joined[pair]).shape = editor.fact(g, pair[1]).shape
    return [joined[pair] for pair in pairs]


def _nans_by_step(g: Builder, run: _PaddedRun) -> str:
    """Computes every step's gates again from the kernel's outputs, and follows their NaNs forward in time."""
    node, starts, lengths = run.node, run.starts, run.lengths

    def only_nans(value: str) -> str:
        return g.op.Where(g.op.IsNaN(value), value, 0)

    def product(kernel: str, sequence: str) -> str:
        return g.op.MatMul(kernel, g.op.Transpose(sequence, perm=[0, 2, 1]))

    previous = g.op.Slice(g.op.Concat(starts[0], run.y, axis=0), [0], [-1])
    gates = g.op.Add(product(node.operands[1], run.x), product(node.operands[2], previous))
    gates = g.op.Transpose(gates, perm=[0, 2, 1])
    by_gate = g.op.Reshape(only_nans(gates), [0, 0, _GATE_COUNTS[node.kind], node.settings["hidden_size"]])
    own = reduce(g.op.Add, map(only_nans, starts[1:]), g.op.ReduceSum(by_gate, [2], keepdims=0))
    # One unit that is NaN spoils all units in the next step. onnxruntime's float16 tool breaks on a CumSum of floats.
    count = g.op.CumSum(as_int64(g, g.op.IsNaN(g.op.ReduceSum(own, [2]))), 0, exclusive=1)
    earlier = g.op.Where(g.op.Greater(count, 0), g.constant(np.nan, g.get_type(own)), 0)
    lost = g.op.Add(own, g.op.Add(earlier, g.op.ReduceSum(only_nans(starts[0]), [2])))
    lost = lost if lengths is None else within_lengths(g, lost, lengths)
    # Inside these kernels, 0 times infinity gives a NaN that is dropped again, and no later node can tell where.
    if node.kind == "GRU":
        return _unless_infinite(g, lost, starts[0] if is_bounded(node.settings) else previous, None)
    if node.kind == "LSTM" and "Relu" in node.settings.get("activations", ()):
        return _unless_infinite(g, _unless_infinite(g, lost, gates, lengths), starts[1], None)
    return lost


def _unless_infinite(g: Builder, result: str, sequence: str, lengths: str | None) -> str:
    """Returns `result`, and makes the file fail if `sequence` holds an infinity within its lengths."""
    real = sequence if lengths is None else within_lengths(g, sequence, lengths)
    return require(g, result, g.op.Not(g.op.IsInf(real)), "a recurrent layer must not reach infinity")
