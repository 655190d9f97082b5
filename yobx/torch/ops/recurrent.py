"""LSTM, GRU and RNN layers, as one ONNX node for each layer and direction."""

from __future__ import annotations

from functools import partial
from typing import Any

from yobx.builder.dtypes import FLOAT64
from yobx.builder.lowering.iteration import scan
from yobx.builder.lowering.recurrent import Cell, run_cell
from yobx.builder.lowering.terms import Term, concat, names, node, stack
from yobx.torch.ops.common import formula, known
from yobx.torch.ops.random import dropped
from yobx.torch.scope import Site

#: ONNX's operator, PyTorch's place for each of its gates, and its attributes.
_KINDS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {}),
    "rnn_relu": ("RNN", [0], {"activations": ["Relu"]}),
}


def _by_kernel(kind: str, x: Term, states: list[Term], weights: list[Term]) -> tuple[Term, list[Term]]:
    op_type, order, attributes = _KINDS[kind]
    units = known(states[0].size(-1), "its hidden size")
    gates = [[w[gate * units : (gate + 1) * units].name for gate in order] for w in weights]
    y, finals = run_cell(
        x.g, Cell(op_type, units, gates[0], gates[1], gates[2] + gates[3], attributes), x.name, names(states)
    )
    return Term(x.g, y), [Term(x.g, final) for final in finals]


def _step(kind: str, weights: list[Term], given: Term, hidden: Term, cell: Any = None) -> list[Term]:
    own, units = hidden @ weights[1].T + weights[3], weights[1].size(0) / len(_KINDS[kind][1])

    def gate(index: int, total: Term = given + own) -> Term:
        return total[:, index * units : (index + 1) * units]

    if kind == "gru":
        new, keep = node("Tanh", gate(2, given) + node("Sigmoid", gate(0)) * gate(2, own)), node("Sigmoid", gate(1))
        return [new + keep * (hidden - new)]
    if kind != "lstm":
        return [node("Tanh" if kind == "rnn_tanh" else "Relu", given + own)]
    cell = node("Sigmoid", gate(1)) * cell + node("Sigmoid", gate(0)) * node("Tanh", gate(2))
    hidden = node("Sigmoid", gate(3)) * node("Tanh", cell)
    return [hidden @ weights[4].T if len(weights) > 4 else hidden, cell]


def _by_loop(kind: str, x: Term, states: list[Term], weights: list[Term]) -> tuple[Term, list[Term]]:
    """For a projection, which ONNX's LSTM lacks, and for float64, which its kernels do."""

    def step(rows: list[Term], *states: Term) -> tuple[list[Term], list[Term]]:
        return (new := _step(kind, weights, rows[0], *states)), new[:1]

    finals, (y,) = scan([x @ weights[0].T + weights[2]], states, step)
    return y, finals


def layers(
    kind: str,
    at: Site,
    x: Term,
    starts: Any,
    parameters: list[Term],
    has_biases: bool,
    depth: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> list[Term]:
    starts, directions = starts if isinstance(starts, list) else [starts], 1 + is_bidirectional
    x, count, finals = x.move(0, 1) if batch_first else x, len(parameters) // (depth * directions), []
    for layer in range(depth):
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            weights, step = parameters[index * count : (index + 1) * count], -1 if index % directions else None
            if not has_biases:
                weights[2:2] = [x.zeros(weights[0].size(0))] * 2
            run = _by_loop if len(weights) > 4 or x.dtype == FLOAT64 else _by_kernel
            y, last = run(kind, x.cut(0, step=step), [start[index] for start in starts], weights)
            outputs.append(y.reshape(*x.sizes[:2], y.size(2)).cut(0, step=step))
            finals.append(last)
        x = dropped(at, concat(outputs, 2), dropout if is_training and layer < depth - 1 else 0)[0]
    return [x.move(0, 1) if batch_first else x, *(stack(states) for states in zip(*finals, strict=True))]


for _kind in _KINDS:
    formula(f"{_kind}.input")(partial(layers, _kind))
