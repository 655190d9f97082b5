"""The cuDNN recurrent ops, which a graph holds if it was traced on a machine with a GPU.

Their flat `params` input holds all the matrices and then all the biases. Each half is ordered by layer and then by
direction, with the gates for the input before the gates for the state.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.axes import as_int64, static_size_of, vector, zeros
from yobx.lowering.recurrent import Cell, reverse_in_time, run_cell, within_lengths
from yobx.tensorflow.ops.common import Builder, State, attribute, operands
from yobx.tensorflow.registry import built_in

#: For each `rnn_mode`: the ONNX operator, cuDNN's index for each of that operator's gates, and its attributes.
_MODES: dict[str, tuple[str, tuple[int, ...], dict[str, object]]] = {
    "lstm": ("LSTM", (0, 3, 1, 2), {"activations": ["Sigmoid", "Tanh", "Tanh"]}),
    "gru": ("GRU", (1, 0, 2), {"activations": ["Sigmoid", "Tanh"], "linear_before_reset": 1}),
    "rnn_tanh": ("RNN", (0,), {"activations": ["Tanh"]}),
    "rnn_relu": ("RNN", (0,), {"activations": ["Relu"]}),
}


@built_in("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
def convert_to_params(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return g.op.Concat(*(g.op.Reshape(x, [-1]) for x in operands(sts, op)[3:]), axis=0)


@built_in("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def convert_cudnn_rnn(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> list[str]:
    x, h, c, params, *given_lengths = operands(sts, op)
    is_lstm, time_major = attribute(op, "rnn_mode") == "lstm", attribute(op, "time_major", True)
    directions = 2 if attribute(op, "direction") == "bidirectional" else 1
    state_axis = 0 if time_major else 1
    count, units, features = static_size_of(g, h, state_axis), static_size_of(g, h, 2), static_size_of(g, x, 2)
    if count is None or units is None or features is None:
        raise ConversionError("its numbers of layers, units and features must be known at conversion time")
    _check_supported(op, count, directions)
    widths = [features] * directions + [directions * units] * (count - directions)
    cells = list(_cells(g, attribute(op, "rnn_mode"), params, units, widths))
    x = x if time_major else g.op.Transpose(x, perm=[1, 0, 2])
    lengths = as_int64(g, given_lengths[0]) if given_lengths else None
    finals = []
    for layer in range(0, count, directions):
        parts = []
        for index in range(layer, layer + directions):
            states = [g.op.Gather(state, index, axis=state_axis) for state in ((h, c) if is_lstm else (h,))]
            is_backward = index > layer
            sequence = reverse_in_time(g, x, lengths) if is_backward else x
            y, last = run_cell(g, cells[index], sequence, states, lengths)
            parts.append(reverse_in_time(g, y, lengths) if is_backward else y)
            finals.append([g.op.Unsqueeze(state, [state_axis]) for state in last])
        x = g.op.Concat(*parts, axis=2)
    x = x if lengths is None else within_lengths(g, x, lengths)
    states = [g.op.Concat(*each, axis=state_axis) for each in zip(*finals, strict=True)]
    unused_c = [] if is_lstm else [zeros(g, vector(g, []), g.get_type(x))]
    return [x if time_major else g.op.Transpose(x, perm=[1, 0, 2]), *states, *unused_c]


def _check_supported(op: tf.Operation, count: int, directions: int) -> None:
    if attribute(op, "input_mode") != "linear_input":
        raise ConversionError("only input_mode='linear_input' is supported")
    if attribute(op, "num_proj"):
        raise ConversionError("it projects its state, which ONNX's LSTM cannot")
    if attribute(op, "dropout") and attribute(op, "is_training") and count > directions:
        raise ConversionError("it applies dropout between its layers")
    if count > 1 and not attribute(op, "time_major", True):
        raise ConversionError("with time_major=False, the order of the states of several layers is not documented")


def _cells(g: Builder, mode: str, params: str, units: int, widths: list[int]) -> Iterator[Cell]:
    """Unpacks `params` into a cell for each layer and direction. `widths` holds the input size of each cell."""
    op_type, order, attributes = _MODES[mode]
    gates = len(order)
    matrices = [[units, width] for features in widths for width in (features, units) for _ in order]
    shapes = matrices + [[units]] * len(matrices)
    ends = list(accumulate(map(math.prod, shapes), initial=0))
    if (static_size_of(g, params, 0) or ends[-1]) < ends[-1]:
        raise ConversionError(f"it needs {ends[-1]} parameters, and has {static_size_of(g, params, 0)}")
    pieces = [g.op.Reshape(g.op.Slice(params, [ends[i]], [ends[i + 1]]), shape) for i, shape in enumerate(shapes)]
    for first in range(0, len(matrices), 2 * gates):
        starts = (first, first + gates, len(matrices) + first, len(matrices) + first + gates)
        kernels, recurrent, biases, recurrent_biases = ([pieces[start + gate] for gate in order] for start in starts)
        yield Cell(op_type, units, kernels, recurrent, biases + recurrent_biases, attributes)
