"""The basic kernel of the LSTM op: one step, with one matrix for the input, the hidden state and all gates."""

from __future__ import annotations

import numpy as np

from yobx._errors import ConversionError
from yobx.lowering.terms import Term, concat, node
from yobx.tflite.graph import Op
from yobx.tflite.ops.recurrent.common import Operand, Operands, split_by_gate, with_next_states
from yobx.tflite.translation.fixed_point import divided, fraction_product, matrix_product, rescaled, saturated
from yobx.tflite.translation.fixed_point_tables import sigmoid_table, tanh_table

_GATES = ("input", "cell", "forget", "output")
#: On levels, the kernel takes the input and the hidden state to span -1 to 1, whatever the file declares.
_ZERO_POINT = 128


def run_basic_cell(op: Op, inputs: Operands) -> list[Term]:
    """The last two of the four outputs are the kernel's scratch space. It ignores the activation and the limits."""
    x, hidden, weights, bias, cell = (inputs[position] for position in range(5))
    joined = concat([x.term, hidden.term], 1)
    step = {"FLOAT32": _float_step, "UINT8": _integer_step}.get(x.tensor.type)
    if step is None or weights.tensor.type != x.tensor.type:
        raise ConversionError(f"LiteRT has no basic kernel for {x.tensor.type} with {weights.tensor.type} weights")
    next_hidden, next_cell, sums = step(joined, weights, bias, cell)
    next_states = {hidden.tensor: next_hidden, cell.tensor: next_cell}
    return with_next_states(op, [next_hidden, next_cell, joined, sums], next_states)


def _float_step(joined: Term, weights: Operand, bias: Operand, cell: Operand) -> tuple[Term, Term, Term]:
    sums = node("Gemm", joined, weights.term, bias.term, transB=1)
    gates = {name: node("Tanh" if name == "cell" else "Sigmoid", x) for name, x in split_by_gate(sums, _GATES).items()}
    next_cell = gates["input"] * gates["cell"] + gates["forget"] * cell.term
    return gates["output"] * node("Tanh", next_cell), next_cell, sums


def _integer_step(joined: Term, weights: Operand, bias: Operand, cell: Operand) -> tuple[Term, Term, Term]:
    """The sums are Q3.12, the gates Q0.15, and the cell is Q4.11."""
    sigmoid, tanh = sigmoid_table(joined), tanh_table(joined, 3)
    sums = matrix_product(joined, _ZERO_POINT, weights.term, weights.zero_point) + bias.term.int64()
    sums = saturated(rescaled(sums, 2**12 * bias.scale), np.int16)
    gates = {name: (tanh if name == "cell" else sigmoid).take(x) for name, x in split_by_gate(sums, _GATES).items()}
    admitted = divided(fraction_product(gates["input"], gates["cell"], 15), 2**4)
    next_cell = saturated(admitted + fraction_product(gates["forget"], cell.term.int64(), 15), np.int16)
    output = fraction_product(gates["output"], tanh.take(saturated(next_cell * 2, np.int16)), 15)
    return saturated(divided(output, 2**8), np.int8) + _ZERO_POINT, next_cell, sums
