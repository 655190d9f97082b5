"""An LSTM on floats, with float or hybrid weights.

A plain one is ONNX's LSTM, except for the limit on its cell, which is 10 in every file from Keras. ONNX's `clip` limits
other values. So the node runs without a limit, and an If runs the steps again in a Loop unless it can prove that no
cell came near the limit:

    LSTM  ->  If(|output| < output gate * tanh(limit), for each unit and step)  ->  the node's results, or the Loop's

The node hides its cells, but each output is `output gate * tanh(cell)`, and that gate follows from the outputs before.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from yobx.builder.dtypes import is_float
from yobx.lowering.control_flow import join_branches
from yobx.lowering.terms import Term, concat, names, node
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import activation_of
from yobx.tflite.ops.layer_ops import with_any_activation
from yobx.tflite.ops.recurrent.common import Run, product, run_node, run_steps, split_by_gate
from yobx.tflite.ops.recurrent.lstm_weights import LstmWeights

#: From here on, tanh is 1 in float32.
_TANH_SATURATES = 9.1
#: The margins of the proof. They cover the rounding of a gate's sum, and the error of a runtime's Sigmoid and Tanh.
_RELATIVE_MARGIN, _ABSOLUTE_MARGIN = 1e-4, 1e-6
_NORM_EPSILON = 1e-8
_ONNX_GATES = ("input", "output", "forget", "cell")


def run_float_lstm(op: Op, weights: LstmWeights, sequences: list[Term], states: list[Term]) -> Run:
    if not _is_plain(op, weights):
        return _run_by_steps(op, weights, sequences, states)
    x, limit, stacked = concat(sequences, -1), op.option("cellClip"), _stacked_for_onnx(weights)
    y, (hidden, cell) = run_node("LSTM", x, states, stacked)
    # A single step's output is the same with a limit at which tanh is flat, and no later step reads the cell.
    if limit <= 0 or (x.static_size(0) == 1 and limit >= _TANH_SATURATES):
        return y, [hidden, _clipped(cell, limit)]

    def run_with_limit(x: Term, *starts: Term) -> Run:
        kernel, recurrent_kernel, bias = stacked

        def step(sums: Term, hidden: Term, cell: Term) -> list[Term]:
            return _step(op, weights, split_by_gate(sums + hidden @ recurrent_kernel.T, _ONNX_GATES), cell)

        return run_steps(x @ kernel.T + bias, list(starts), step)

    is_within_limit = _cells_stay_below(limit, x, states[0], y, stacked)
    return _unless(is_within_limit, (y, [hidden, cell]), run_with_limit, [x, *states])


def _is_plain(op: Op, weights: LstmWeights) -> bool:
    return (
        activation_of(op) == "TANH"
        and weights.projection is None
        and all(gate.peephole is None and gate.norm is None for gate in weights.gates.values())
        and all(gate.recurrent_kernel.term.rank == 2 for gate in weights.gates.values())
        and is_float(weights.gates["output"].kernels[0].term.dtype)
    )


def _stacked_for_onnx(weights: LstmWeights) -> list[Term]:
    """Returns the kernel, recurrent kernel and bias. A coupled input gate is a forget gate with negated weights."""
    parts = {
        name: [concat([x.term for x in gate.kernels], 1), gate.recurrent_kernel.term, gate.bias.term]
        for name, gate in weights.gates.items()
    }
    coupled = [] if "input" in parts else [[-x for x in parts["forget"]]]
    return [concat(same_role) for same_role in zip(*coupled, *parts.values(), strict=True)]


def _cells_stay_below(limit: float, x: Term, first_hidden: Term, y: Term, stacked: list[Term]) -> Term:
    """Returns a scalar that is true only if no cell reached the limit. It may be false from a cell of 5 on."""
    units = y.static_size(2) or 0
    kernel, recurrent_kernel, bias = (part[units : 2 * units] for part in stacked)
    before = concat([first_hidden[None], y])[:-1]
    one_over_gate = 1 + (-(x @ kernel.T + before @ recurrent_kernel.T + bias)).exp()
    is_below = (abs(y) + _ABSOLUTE_MARGIN) * one_over_gate < math.tanh(limit) * (1 - _RELATIVE_MARGIN)
    return ~(~is_below).any()


def _unless(is_right: Term, usual: Run, run_again: Callable[..., Run], operands: list[Term]) -> Run:
    """Adds an If that gives `usual` if that is right, and else `run_again(*operands)`."""
    g = is_right.g
    keeping, repeating = g.make_subgraph(), g.make_subgraph()
    y, finals = run_again(*(Term(repeating, x.name, x.depth + 1) for x in operands))
    pairs = list(zip(names([usual[0], *usual[1]]), names([y, *finals]), strict=True))
    joined = join_branches(g, is_right.name, keeping, repeating, pairs)
    for pair in pairs:
        g.annotate(joined[pair], shape=g.get_shape(pair[0]))
    y, *finals = (Term(g, joined[pair]) for pair in pairs)
    return y, finals


def _run_by_steps(op: Op, weights: LstmWeights, sequences: list[Term], states: list[Term]) -> Run:
    gates = list(weights.gates.values())
    # The sums grow in the kernel's order, so that hybrid weights mostly round the next step's input as it does.
    sums = None if gates[0].norm else concat([gate.bias.term for gate in gates])
    for number, x in enumerate(sequences):
        addend = product(op, x, [gate.kernels[number] for gate in gates])
        sums = addend if sums is None else sums + addend

    def step(sums: Term, hidden: Term, cell: Term) -> list[Term]:
        sums += product(op, hidden, [gate.recurrent_kernel for gate in gates])
        return _step(op, weights, split_by_gate(sums, list(weights.gates)), cell)

    assert sums is not None
    return run_steps(sums, states, step)


def _step(op: Op, weights: LstmWeights, sums: dict[str, Term], cell: Term) -> list[Term]:
    """Returns the next hidden state and cell, given each gate's sum of products."""

    def argument(name: str, cell: Term) -> Term:
        gate = weights.gates[name]
        total = sums[name] if gate.peephole is None else sums[name] + gate.peephole.real * cell
        if gate.norm is None:
            return total
        return node("LayerNormalization", total, gate.norm.term, gate.bias.term, epsilon=_NORM_EPSILON)

    forget_gate = node("Sigmoid", argument("forget", cell))
    input_gate = node("Sigmoid", argument("input", cell)) if "input" in weights.gates else 1 - forget_gate
    candidate = with_any_activation(op, argument("cell", cell))
    cell = _clipped(forget_gate * cell + input_gate * candidate, op.option("cellClip"))
    # With no activation to apply, the kernel never copies the cell into its scratch space, where the candidate lies.
    shown = candidate if activation_of(op) == "NONE" else with_any_activation(op, cell)
    hidden = node("Sigmoid", argument("output", cell)) * shown
    if weights.projection is None:
        return [hidden, cell]
    hidden = product(op, hidden, [weights.projection])
    hidden = hidden if weights.projection_bias is None else hidden + weights.projection_bias.term
    return [_clipped(hidden, op.option("projClip")), cell]


def _clipped(x: Term, limit: float) -> Term:
    return node("Clip", x, -limit, limit) if limit > 0 else x
