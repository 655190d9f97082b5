"""The fused recurrent cells that TensorFlow 1's block layers wrote."""

from __future__ import annotations

from yobx.builder.lowering.terms import Term, concat, node
from yobx.tensorflow.ops.common import Op, formula


def _gates(x: Term, count: int) -> list[Term]:
    width = x.size(1) / count
    return [x[:, width * index : width * (index + 1)] for index in range(count)]


@formula("LSTMBlockCell")
def convert_lstm_cell(op: Op, x: Term, cell: Term, h: Term, weights: Term, *rest: Term) -> list[Term]:
    *peepholes, bias = rest

    def gate(z: Term, index: int, seen: Term) -> Term:
        return node("Sigmoid", z + seen * peepholes[index] if op.get_attr("use_peephole") else z)

    i, candidate, f, o = _gates(concat([x, h], 1) @ weights + bias, 4)
    i, f, candidate = gate(i, 0, cell), gate(f + op.get_attr("forget_bias"), 1, cell), node("Tanh", candidate)
    cell, limit = candidate * i + cell * f, op.get_attr("cell_clip")
    cell = cell.clip(-limit, limit) if limit > 0 else cell
    o, shown = gate(o, 2, cell), node("Tanh", cell)
    return [i, cell, f, o, candidate, shown, shown * o]


@formula("GRUBlockCell")
def convert_gru_cell(op: Op, x: Term, h: Term, w_gates: Term, w: Term, b_gates: Term, b: Term) -> list[Term]:
    reset, update = _gates(node("Sigmoid", concat([x, h], 1) @ w_gates + b_gates), 2)
    candidate = node("Tanh", concat([x, h * reset], 1) @ w + b)
    return [reset, update, candidate, update * (h - candidate) + candidate]
