"""What the recurrent ops share: operands with their scales, products with weights, directions and states.

A cell sees a sequence as [time, batch, features], and a state as [batch, units].
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import is_float
from yobx.lowering import recurrent
from yobx.lowering.iteration import scan
from yobx.lowering.terms import Term, concat, names, nodes
from yobx.tflite.graph import Op, Tensor
from yobx.tflite.ops.hybrid import rounded_rows, weight_levels, weight_scale

#: The output of every step, and the last states.
Run: TypeAlias = tuple[Term, list[Term]]


@dataclass(frozen=True)
class Operand:
    """An input of the op, as it is stored."""

    term: Term
    tensor: Tensor

    @property
    def scale(self) -> np.float32:
        return single_scale(self.tensor)

    @property
    def zero_point(self) -> int:
        return self.tensor.zero_point

    @property
    def real(self) -> Term:
        """The numbers that a float or a hybrid kernel reads from these weights."""
        return self.term if is_float(self.term.dtype) else weight_levels(self.term) * self.scale

    def size(self, axis: int) -> int:
        if (size := self.term.static_size(axis)) is None:
            raise ConversionError(f"the shape of {self.tensor.name!r} must be known at conversion time")
        return size


class Operands:
    """The op's inputs by position. Old files leave out those at the end."""

    def __init__(self, op: Op, terms: Sequence[Term | None]) -> None:
        pairs = enumerate(zip(terms, op.inputs, strict=True))
        self._given = {position: Operand(x, tensor) for position, (x, tensor) in pairs if x is not None}

    def get(self, position: int) -> Operand | None:
        return self._given.get(position)

    def __getitem__(self, position: int) -> Operand:
        if position not in self._given:
            raise ConversionError(f"it lacks its input {position}, without which LiteRT does not run it")
        return self._given[position]

    def state(self, position: int) -> Operand:
        """Returns an input that the kernel overwrites. TFLite's converter breaks this one for 16x8 quantisation."""
        if not (state := self[position]).tensor.is_variable:
            raise ConversionError(f"its state {state.tensor.name!r} is no variable, so LiteRT does not run it")
        return state


@dataclass(frozen=True)
class Direction:
    #: Takes the sequences and the first states.
    run: Callable[[list[Term], list[Term]], Run]
    #: The input, and then the auxiliary input if there is one.
    inputs: list[Operand]
    #: Each state with its number of units.
    states: list[tuple[Operand, int]]


def single_scale(tensor: Tensor) -> np.float32:
    """Returns the tensor's one scale, or 0 if it has none. It refuses a scale for each channel."""
    if (scales := weight_scale(tensor)).size > 1:
        raise ConversionError(f"{tensor.name!r} has a scale for each channel, which LiteRT's kernel does not read")
    return np.float32(scales[0])


def for_each_row(values: Iterable[np.floating], matrices: Sequence[Operand]) -> np.ndarray:
    """Repeats each value for the rows of its matrix."""
    return np.repeat(list(values), [matrix.size(0) for matrix in matrices])


def product(op: Op, x: Term, matrices: Sequence[Operand]) -> Term:
    """Returns the floats `x @ matrix.T` for all matrices, side by side. A vector stands for a diagonal matrix."""
    if any(matrix.term.rank == 1 for matrix in matrices):
        return concat([x * y.real if y.term.rank == 1 else product(op, x, [y]) for y in matrices], -1)
    weights = concat([matrix.term for matrix in matrices]).T
    if is_float(weights.dtype):
        return x @ weights
    levels, step = rounded_rows(x, [-1], op.option("asymmetricQuantizeInputs"))
    return (levels @ weight_levels(weights)) * (step * for_each_row((y.scale for y in matrices), matrices))


def split_by_gate(sums: Term, gates: Sequence[str]) -> dict[str, Term]:
    return dict(zip(gates, nodes("Split", len(gates), sums, axis=1, num_outputs=len(gates)), strict=True))


def run_steps(sequence: Term, states: list[Term], step: Callable[..., list[Term]]) -> Run:
    """Repeats `states = step(row, *states)` for each row of the sequence. The first state is the step's output."""
    if sequence.static_size(0) == 1:
        states = step(sequence[0], *states)
        return states[0][None], states

    def scanned(rows: list[Term], *before: Term) -> tuple[list[Term], list[Term]]:
        after = step(rows[0], *before)
        return after, after[:1]

    finals, (outputs,) = scan([sequence], states, scanned)
    return outputs.reshape(sequence.size(0), states[0].shape), finals


def run_node(op_type: str, x: Term, states: list[Term], weights: Sequence[Term], **attributes: object) -> Run:
    """Adds an LSTM or an RNN. `weights` has the kernel, the recurrent kernel and the bias, each for all gates."""
    kernel, recurrent_kernel, bias = weights
    units, biases = recurrent_kernel.static_size(1) or 0, names([bias, bias.zeros(bias.shape)])
    cell = recurrent.Cell(op_type, units, [kernel.name], [recurrent_kernel.name], biases, attributes)
    y, finals = recurrent.run_cell(x.g, cell, x.name, names(states))
    return Term(x.g, y), [Term(x.g, final) for final in finals]


def is_batch_major(op: Op) -> bool:
    return "SEQUENCE" in op.type and not op.option("timeMajor")


def inputs_by_direction(x: Operand, auxiliary: Operand | None, has_weights: bool) -> list[list[Operand]]:
    """Returns the inputs of the forward and of the backward direction.

    Both read an auxiliary input that has weights. One without weights is the backward direction's only input.
    """
    if auxiliary is None:
        return [[x], [x]]
    if has_weights and auxiliary.size(-1) != x.size(-1):
        raise ConversionError("its auxiliary input has another width than its input, which LiteRT's kernels misread")
    return [[x, auxiliary]] * 2 if has_weights else [[x], [auxiliary]]


def run_directions(op: Op, directions: Sequence[Direction]) -> list[Term]:
    """Returns the op's results. A second direction runs backwards. An input of two axes is a single step."""
    outputs, next_states = [], {}
    is_one_step, time_axis = directions[0].inputs[0].term.rank == 2, int(is_batch_major(op))
    for direction, step in zip(directions, (None, -1), strict=False):
        inputs = [x.term for x in direction.inputs]
        sequences = [x[None] if is_one_step else x.move(time_axis, 0).cut(0, step=step) for x in inputs]
        starts = [state.term.reshape(sequences[0].size(1), units) for state, units in direction.states]
        y, finals = direction.run(sequences, starts)
        outputs.append(y[0] if is_one_step else y.cut(0, step=step).move(0, time_axis))
        for (state, _), final in zip(direction.states, finals, strict=True):
            next_states[state.tensor] = final.reshape(state.term.shape)
    return with_next_states(op, [concat(outputs, -1)] if op.option("mergeOutputs") else outputs, next_states)


def with_next_states(op: Op, outputs: list[Term], next_states: Mapping[Tensor, Term]) -> list[Term]:
    """Returns a term for each of `op.results`."""
    variables = op.results[len(op.outputs) :]
    if len(outputs) != len(op.outputs):
        raise ConversionError(f"it has {len(op.outputs)} outputs, and LiteRT runs it only with {len(outputs)}")
    if not all(tensor in next_states for tensor in variables):
        raise ConversionError("one of its inputs is marked as a variable, and is no state")
    return [*outputs, *(next_states[tensor] for tensor in variables)]
