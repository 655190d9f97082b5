"""Converters for LSTM, GRU, RNN and packed sequences. Each layer and direction becomes one ONNX node, or else a loop.

The `weights` of one layer and direction are in PyTorch's order: the input weights, the recurrent weights, the input
bias, the recurrent bias and, if an LSTM has one, the projection.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from yobx.lowering.checks import require
from yobx.lowering.iteration import scan
from yobx.lowering.packed_sequences import Packing
from yobx.lowering.recurrent import Cell, run_cell
from yobx.lowering.terms import Term, arange, call, concat, names, node, stack, where
from yobx.torch.ops.common import Number, formula, in_float16, known, register
from yobx.torch.ops.random import dropped
from yobx.torch.tracing.packed_sequences import PACK, PAD
from yobx.torch.translation.scope import OpContext

#: For each kind of cell: the ONNX operator, PyTorch's index for each gate in ONNX's order, and the attributes.
_KINDS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {}),
    "rnn_relu": ("RNN", [0], {"activations": ["Relu"]}),
}


def _run_as_node(
    kind: str, x: Term, states: list[Term], weights: list[Term], lengths: Term | None
) -> tuple[Term, list[Term]]:
    """Runs one layer in one direction as a single node. Returns every step's output, and the final states."""
    op_type, order, attributes = _KINDS[kind]
    units = known(states[0].size(-1), "its hidden size")
    input_weights, recurrent_weights, input_bias, recurrent_bias = (
        [w[gate * units : (gate + 1) * units].name for gate in order] for w in weights
    )
    cell = Cell(op_type, units, input_weights, recurrent_weights, input_bias + recurrent_bias, attributes)
    y, finals = run_cell(x.g, cell, x.name, names(states), names(lengths))
    return Term(x.g, y), [Term(x.g, final) for final in finals]


def _projected_lstm(x: Term, states: list[Term], weights: list[Term], lengths: Term | None) -> tuple[Term, list[Term]]:
    """Runs one direction of an LSTM with a projection, which ONNX's LSTM lacks, as a loop.

    Returns every step's output, and the final states.
    """
    kernel, recurrent_kernel, bias, recurrent_bias, projection = weights
    units = recurrent_kernel.size(0) / 4

    def step(rows: list[Term], hidden: Term, cell: Term) -> tuple[list[Term], list[Term]]:
        total = rows[0] + (hidden @ recurrent_kernel.T + recurrent_bias)
        input_gate, forget_gate, candidate, output_gate = (total[:, i * units : (i + 1) * units] for i in range(4))
        new_cell = node("Sigmoid", forget_gate) * cell + node("Sigmoid", input_gate) * node("Tanh", candidate)
        new_hidden = (node("Sigmoid", output_gate) * node("Tanh", new_cell)) @ projection.T
        if lengths is None:
            return [new_hidden, new_cell], [new_hidden]
        return [where(rows[1], new_hidden, hidden), where(rows[1], new_cell, cell)], [new_hidden]

    is_real = [] if lengths is None else [arange(x.size(0))[:, None, None] < lengths[:, None]]
    finals, (y,) = scan([x @ kernel.T + bias, *is_real], states, step)
    return y, finals


def _direction(
    kind: str, x: Term, states: list[Term], weights: list[Term], is_backwards: bool, packing: Packing | None
) -> tuple[Term, list[Term]]:
    """Runs one layer in one direction, on a padded batch, or with `packing` on a packed one."""
    run = _projected_lstm if len(weights) > 4 else partial(_run_as_node, kind)
    if packing is None:
        step = -1 if is_backwards else None
        y, finals = run(x.cut(0, step=step), states, weights, None)
        return y.reshape(*x.sizes[:2], y.size(2)).cut(0, step=step), finals
    padded = packing.padded(packing.reversed(x) if is_backwards else x)
    y, finals = run(padded, states, weights, packing.lengths)
    y = packing.packed(y)
    return packing.reversed(y) if is_backwards else y, finals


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
    batch_first: bool = False,
    packing: Packing | None = None,
) -> list[Term]:
    """Returns the last layer's outputs, and then each final state, stacked over all layers and directions."""
    initial_states = initial_states if isinstance(initial_states, list) else [initial_states]
    x = in_float16(at, x)
    initial_states, parameters = ([in_float16(at, y) for y in group] for group in (initial_states, parameters))
    directions = 2 if is_bidirectional else 1
    count = len(parameters) // (depth * directions)  # The number of weights of one layer and direction.
    x = x.move(0, 1) if batch_first else x
    finals = []
    for layer in range(depth):
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            weights = parameters[index * count : (index + 1) * count]
            if not has_biases:
                weights[2:2] = [x.zeros(weights[0].size(0))] * 2
            states = [state[index] for state in initial_states]
            y, last = _direction(kind, x, states, weights, bool(index % directions), packing)
            outputs.append(y)
            finals.append(last)
        x = dropped(at, concat(outputs, x.rank - 1), dropout if is_training and layer < depth - 1 else 0)[0]
    return [x.move(0, 1) if batch_first else x, *(stack(states) for states in zip(*finals, strict=True))]


def packed_layers(kind: str, at: OpContext, data: Term, batch_sizes: Term, states: Any, *settings: Any) -> list[Term]:
    batch = (states[0] if isinstance(states, list) else states).size(1)
    batch_sizes = call(require, batch_sizes, batch_sizes[0].equals(batch), "each sequence needs one initial state")
    return layers(kind, at, data, states, *settings, packing=Packing(batch_sizes, batch))  # type: ignore[misc]


for _kind in _KINDS:
    formula(f"{_kind}.input")(partial(layers, _kind))
    formula(f"{_kind}.data")(partial(packed_layers, _kind))


@register([PACK])
def pack(at: OpContext, x: Term, lengths: Term) -> list[Term]:
    bounded = concat([x.size(0)[None], lengths, [1]])
    is_valid = (bounded[:-1] >= bounded[1:]) & lengths.size(0).equals(x.size(1))
    lengths = call(require, lengths, is_valid, "the lengths to pack must be sorted, and from 1 to the padded length")
    packing = Packing.of_lengths(lengths)
    return [packing.packed(x), packing.batch_sizes]


@register([PAD])
def pad(at: OpContext, data: Term, batch_sizes: Term, steps: Number, batch: Number, value: Number) -> list[Term]:
    missing = at.size(steps) - batch_sizes.size(0)
    missing = call(require, missing, missing >= 0, "total_length must be at least the longest length")
    packing = Packing(batch_sizes.pad(0, 0, missing), at.size(batch))
    padded = where(packing.is_real[(..., *[None] * (data.rank - 1))], packing.padded(data), at.term(value))
    return [padded.reshape(steps, batch, *data.sizes[1:]), packing.lengths]
