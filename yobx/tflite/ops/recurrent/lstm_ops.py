"""The three LSTM ops. This module finds their operands, and `float_lstm` and `integer_lstm` hold the arithmetic."""

from __future__ import annotations

from functools import partial

from yobx._errors import ConversionError
from yobx.lowering.terms import Term
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import on_levels
from yobx.tflite.ops.recurrent.basic_lstm import run_basic_cell
from yobx.tflite.ops.recurrent.common import (
    Direction,
    Operand,
    Operands,
    inputs_by_direction,
    is_batch_major,
    run_directions,
)
from yobx.tflite.ops.recurrent.float_lstm import run_float_lstm
from yobx.tflite.ops.recurrent.integer_lstm import IntegerLstm
from yobx.tflite.ops.recurrent.lstm_weights import LstmWeights, read_weights
from yobx.tflite.schema import tables


@on_levels("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def convert_lstm(op: Op, *terms: Term | None) -> list[Term]:
    inputs = Operands(op, terms)
    if op.option("kernelType") == tables.LSTMKernelType.BASIC:
        return run_basic_cell(op, inputs)
    weights = read_weights(inputs, first=1, norms=20 if inputs.get(21) else None)
    return run_directions(op, [_direction(op, weights, [inputs[0]], inputs.state(18), inputs.state(19))])


@on_levels("BIDIRECTIONAL_SEQUENCE_LSTM")
def convert_bidirectional_lstm(op: Op, *terms: Term | None) -> list[Term]:
    inputs = Operands(op, terms)
    if op.option("mergeOutputs") and is_batch_major(op) and inputs.state(35).term.static_size(0) != 1:
        raise ConversionError("LiteRT's kernel misplaces the states of a batch-major batch whose outputs are merged")
    is_stacked = inputs.get(39) is not None and inputs.get(41) is not None
    forward, backward = inputs_by_direction(inputs[0], inputs.get(39), is_stacked)
    forward_weights = read_weights(inputs, first=1, auxiliary=40 if is_stacked else None)
    backward_weights = read_weights(inputs, first=18, auxiliary=44 if is_stacked else None)
    directions = [
        _direction(op, forward_weights, forward, inputs.state(35), inputs.state(36)),
        _direction(op, backward_weights, backward, inputs.state(37), inputs.state(38)),
    ]
    return run_directions(op, directions)


def _direction(op: Op, weights: LstmWeights, inputs: list[Operand], hidden: Operand, cell: Operand) -> Direction:
    states = [(hidden, weights.output_units), (cell, weights.units)]
    if inputs[0].tensor.type == "FLOAT32":
        return Direction(partial(run_float_lstm, op, weights), inputs, states)
    return Direction(IntegerLstm(op, weights, inputs[0], hidden, cell).run, inputs, states)
