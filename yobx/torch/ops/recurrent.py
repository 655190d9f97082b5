"""Converters for LSTM, GRU and RNN. Each layer and direction becomes one ONNX node, or else a loop.

The `weights` of one layer and direction are in PyTorch's order: the input weights, the recurrent weights, the input
bias, the recurrent bias and, if an LSTM has one, the projection.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from yobx.lowering.iteration import scan
from yobx.lowering.recurrent import Cell, run_cell
from yobx.lowering.terms import Term, concat, names, node, stack
from yobx.torch.ops.common import formula, known
from yobx.torch.ops.random import dropped
from yobx.torch.translation.scope import OpContext

#: For each kind of cell: the ONNX operator, PyTorch's index for each gate in ONNX's order, and the attributes.
_KINDS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {}),
    "rnn_relu": ("RNN", [0], {"activations": ["Relu"]}),
}


def _run_as_node(kind: str, x: Term, states: list[Term], weights: list[Term]) -> tuple[Term, list[Term]]:
    """Runs one layer in one direction as a single node. Returns every step's output, and the final states."""
    op_type, order, attributes = _KINDS[kind]
    units = known(states[0].size(-1), "its hidden size")
    input_weights, recurrent_weights, input_bias, recurrent_bias = (
        [w[gate * units : (gate + 1) * units].name for gate in order] for w in weights
    )
    cell = Cell(op_type, units, input_weights, recurrent_weights, input_bias + recurrent_bias, attributes)
    y, finals = run_cell(x.g, cell, x.name, names(states))
    return Term(x.g, y), [Term(x.g, final) for final in finals]


def _projected_lstm(x: Term, states: list[Term], weights: list[Term]) -> tuple[Term, list[Term]]:
    """Runs one direction of an LSTM with a projection, which ONNX's LSTM lacks, as a loop.

    Returns every step's output, and the final states.
    """
    kernel, recurrent_kernel, bias, recurrent_bias, projection = weights
    units = recurrent_kernel.size(0) / 4

    def step(rows: list[Term], hidden: Term, cell: Term) -> tuple[list[Term], list[Term]]:
        total = rows[0] + (hidden @ recurrent_kernel.T + recurrent_bias)
        input_gate, forget_gate, candidate, output_gate = (total[:, i * units : (i + 1) * units] for i in range(4))
        cell = node("Sigmoid", forget_gate) * cell + node("Sigmoid", input_gate) * node("Tanh", candidate)
        hidden = (node("Sigmoid", output_gate) * node("Tanh", cell)) @ projection.T
        return [hidden, cell], [hidden]

    finals, (y,) = scan([x @ kernel.T + bias], states, step)
    return y, finals


def layers(
    kind: str,
    at: OpContext,
    x: Term,
    initial_states: Any,
    parameters: list[Term],
    has_biases: bool,
    depth: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> list[Term]:
    """Returns the last layer's outputs, and then each final state, stacked over all layers and directions."""
    initial_states = initial_states if isinstance(initial_states, list) else [initial_states]
    directions = 2 if is_bidirectional else 1
    count = len(parameters) // (depth * directions)  # The number of weights of one layer and direction.
    x = x.move(0, 1) if batch_first else x
    finals = []
    for layer in range(depth):
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            weights = parameters[index * count : (index + 1) * count]
            step = -1 if index % directions else None  # The second direction runs backwards in time.
            if not has_biases:
                weights[2:2] = [x.zeros(weights[0].size(0))] * 2
            run = _projected_lstm if len(weights) > 4 else partial(_run_as_node, kind)
            y, last = run(x.cut(0, step=step), [state[index] for state in initial_states], weights)
            outputs.append(y.reshape(*x.sizes[:2], y.size(2)).cut(0, step=step))
            finals.append(last)
        x = dropped(at, concat(outputs, 2), dropout if is_training and layer < depth - 1 else 0)[0]
    return [x.move(0, 1) if batch_first else x, *(stack(states) for states in zip(*finals, strict=True))]


for _kind in _KINDS:
    formula(f"{_kind}.input")(partial(layers, _kind))
