"""The integer LSTM that LiteRT calls 8x8_16: int8 inputs, weights and outputs, with int16 gates and cells.

It follows the kernel bit for bit. That includes the precision in which the kernel divides one scale by another.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from yobx._errors import ConversionError
from yobx.lowering.terms import Term, concat, node, where
from yobx.tflite.graph import Op
from yobx.tflite.ops.recurrent.common import (
    Operand,
    Run,
    for_each_row,
    is_batch_major,
    run_steps,
    single_scale,
    split_by_gate,
)
from yobx.tflite.ops.recurrent.lstm_weights import LstmWeights
from yobx.tflite.translation.fixed_point import divided, divided_by_root, matrix_product, rescaled, saturated
from yobx.tflite.translation.fixed_point_tables import ONE, sigmoid_table, tanh_table

#: The op's intermediates hold the scales of these.
_INTERMEDIATES = ("input", "forget", "cell", "output", "hidden")
#: The scale of Q3.12, in which the activations take their arguments.
_GATE_SCALE = np.float32(2**-12)
#: A normalised value has this many steps for each standard deviation.
_NORM_STEPS = 2**10
#: The kernel's vectorised loop takes this many peepholes at a time.
_LANES = 16


class IntegerLstm:
    def __init__(self, op: Op, weights: LstmWeights, x: Operand, hidden: Operand, cell: Operand) -> None:
        _check_kind(op, x, cell)
        self._op, self._weights, self._x, self._hidden, self._cell = op, weights, x, hidden, cell
        intermediates = dict(zip(_INTERMEDIATES, op.intermediates, strict=True))
        self._sum_scales = {
            name: single_scale(intermediates[name]) if gate.norm else _GATE_SCALE
            for name, gate in weights.gates.items()
        }
        #: The output before the projection.
        self._unprojected = intermediates["hidden"]
        self._cell_exponent = round(math.log2(cell.scale))
        self._sigmoid, self._tanh = sigmoid_table(x.term), tanh_table(x.term, 3)
        self._cell_tanh = tanh_table(x.term, 15 + self._cell_exponent)

    @np.errstate(all="ignore")  # A missing scale is 0, and `rescaled` refuses a ratio that is not finite.
    def run(self, sequences: list[Term], states: list[Term]) -> Run:
        gates = list(self._weights.gates.values())
        kernels = [gate.kernels[0] for gate in gates]
        sums = matrix_product(sequences[0], self._x.zero_point, concat([kernel.term for kernel in kernels]))
        if gates[0].norm is None:
            sums += concat([gate.bias.term for gate in gates]).int64()
        sums = saturated(rescaled(sums, self._factors(kernels, self._x)), np.int16)
        return run_steps(sums, [state.int64() for state in states], self._step)

    def _factors(self, matrices: Sequence[Operand], x: Operand) -> np.ndarray:
        pairs = zip(matrices, self._sum_scales.values(), strict=True)
        return for_each_row((matrix.scale * x.scale / scale for matrix, scale in pairs), matrices)

    def _step(self, from_input: Term, hidden: Term, cell: Term) -> list[Term]:
        gates = self._weights.gates
        kernels = [gate.recurrent_kernel for gate in gates.values()]
        from_hidden = matrix_product(hidden, self._hidden.zero_point, concat([kernel.term for kernel in kernels]))
        total = saturated(from_input + rescaled(from_hidden, self._factors(kernels, self._hidden)), np.int16)
        sums = split_by_gate(total, list(gates))

        def gate(name: str, cell: Term) -> Term:
            return (self._tanh if name == "cell" else self._sigmoid).take(self._argument(name, sums[name], cell))

        forget_gate = gate("forget", cell)
        input_gate = gate("input", cell) if "input" in gates else ONE - forget_gate
        admitted = divided(input_gate * gate("cell", cell), 2 ** (30 + self._cell_exponent))
        cell = _limited(
            divided(forget_gate * cell, 2**15) + admitted, self._op.option("cellClip"), self._cell.scale, np.int16
        )
        return [self._output(gate("output", cell) * self._cell_tanh.take(cell)), cell]

    def _argument(self, name: str, total: Term, cell: Term) -> Term:
        """Returns the argument of a gate's activation, given its sum of products."""
        gate = self._weights.gates[name]
        if gate.peephole is not None:
            factor = np.float32(2.0**self._cell_exponent * float(gate.peephole.scale) / float(self._sum_scales[name]))
            width = self._weights.output_units
            is_vectorized = (
                self._beside_cells(gate.peephole.term.constant(np.arange(width) < width - width % _LANES)) > 0
            )
            addend = rescaled(self._beside_cells(gate.peephole.term) * cell, factor, rounds_up=is_vectorized)
            total = saturated(total + addend, np.int16)
        return total if gate.norm is None else _normalized(total, gate.norm, gate.bias)

    def _beside_cells(self, peephole: Term) -> Term:
        """Lays out a peephole's values as the kernel pairs them with cells.

        It takes a row of cells to be as long as a row of outputs, so after a projection it skips some.
        """
        units, used = self._weights.units, self._weights.output_units
        if used == units:
            return peephole.int64()
        if used > units:
            raise ConversionError("it has peepholes, and more outputs than cells, which LiteRT's kernel misreads")
        rows = 1 if is_batch_major(self._op) else self._cell.term.count / units
        return peephole.int64()[:used].expand(rows, used).flat().pad(0, 0, rows * (units - used)).reshape(-1, units)

    def _output(self, gated: Term) -> Term:
        """Returns the levels of the hidden state, given the Q0.30 product of the output gate and the cell's tanh."""
        scale, zero_point = single_scale(self._unprojected), self._unprojected.zero_point
        hidden = rescaled(gated, np.float32(2.0**-30 / np.float64(scale)))
        projection, bias = self._weights.projection, self._weights.projection_bias
        if projection is None:
            return saturated(hidden + zero_point, np.int8)
        # Before a projection, the kernel gives the zero point the opposite sign.
        levels = saturated(hidden - zero_point, np.int8)
        sums = matrix_product(levels, 0, projection.term) + projection.term.int64().sum(1) * zero_point
        sums = sums if bias is None else sums + bias.term.int64()
        output = rescaled(sums, projection.scale * scale / self._hidden.scale) + self._hidden.zero_point
        return _limited(output, self._op.option("projClip"), single_scale(self._op.outputs[0]), np.int8)


def _check_kind(op: Op, x: Operand, cell: Operand) -> None:
    if x.tensor.type != "INT8" or op.type.startswith("BI"):
        raise ConversionError(f"LiteRT has no kernel for it on {x.tensor.type}")
    if len(op.intermediates) != len(_INTERMEDIATES):
        raise ConversionError("of the integer kernels only 8x8_16 converts, which has five intermediates")
    if not 2**-15.001 < cell.scale < 2**-8.999:
        raise ConversionError("the scale of its cell must be a power of two from 2^-15 to 2^-9")


def _limited(x: Term, limit: float, scale: np.float32, dtype: type[np.signedinteger]) -> Term:
    """Clamps levels to a limit on their real numbers. One of less than a step is none."""
    steps = int(np.minimum(np.float32(limit) / scale, np.iinfo(dtype).max)) if limit > 0 else 0
    return node("Clip", x, -steps, steps) if steps else saturated(x, dtype)


def _normalized(x: Term, weights: Operand, bias: Operand) -> Term:
    """Returns the layer normalisation of int16 values, in Q3.12."""
    units = weights.size(0)
    mean = x.sum(1, keepdims=True) * _NORM_STEPS / units
    variance = ((x * x).sum(1, keepdims=True) * (_NORM_STEPS**2 // units) - mean * mean) / _NORM_STEPS**2
    variance = where(variance < 1, max(1, int(10000 * weights.scale)), variance)
    weighted = divided_by_root(x * _NORM_STEPS - mean, variance) * weights.term.int64() + bias.term.int64()
    return saturated(rescaled(divided(weighted, _NORM_STEPS), weights.scale / _GATE_SCALE), np.int16)
