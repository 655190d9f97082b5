"""The fused recurrent cells that TensorFlow 1's LSTMBlockCell and GRUBlockCell layers emit."""

from __future__ import annotations

from yobx.lowering.terms import Term, concat, node
from yobx.tensorflow.ops.common import Op, formula


def _split_gates(x: Term, count: int) -> list[Term]:
    width = x.size(1) / count
    return [x[:, width * index : width * (index + 1)] for index in range(count)]


@formula("LSTMBlockCell")
def convert_lstm_cell(op: Op, x: Term, cell: Term, h: Term, weights: Term, *rest: Term) -> list[Term]:
    *peepholes, bias = rest

    def gate(z: Term, index: int, state: Term) -> Term:
        """Applies a gate's sigmoid. With peepholes, the gate also sees the cell's `state`."""
        return node("Sigmoid", z + state * peepholes[index] if op.get_attr("use_peephole") else z)

    i, candidate, f, o = _split_gates(concat([x, h], 1) @ weights + bias, 4)
    i, f, candidate = gate(i, 0, cell), gate(f + op.get_attr("forget_bias"), 1, cell), node("Tanh", candidate)
    cell, limit = candidate * i + cell * f, op.get_attr("cell_clip")
    cell = cell.clip(-limit, limit) if limit > 0 else cell
    o, activated_cell = gate(o, 2, cell), node("Tanh", cell)
    return [i, cell, f, o, candidate, activated_cell, activated_cell * o]


@formula("GRUBlockCell")
def convert_gru_cell(op: Op, x: Term, h: Term, w_gates: Term, w: Term, b_gates: Term, b: Term) -> list[Term]:
    reset, update = _split_gates(node("Sigmoid", concat([x, h], 1) @ w_gates + b_gates), 2)
    candidate = node("Tanh", concat([x, h * reset], 1) @ w + b)
    return [reset, update, candidate, update * (h - candidate) + candidate]
