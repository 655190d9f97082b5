"""The three RNN ops, with float or hybrid weights."""

from __future__ import annotations

from yobx._errors import ConversionError
from yobx.builder.dtypes import is_float
from yobx.lowering.terms import Term, concat
from yobx.tflite.graph import Op
from yobx.tflite.op_kinds import quantizes_its_input
from yobx.tflite.ops.common import activation_of, on_levels
from yobx.tflite.ops.layer_ops import with_any_activation
from yobx.tflite.ops.recurrent.common import (
    Direction,
    Operand,
    Operands,
    Run,
    inputs_by_direction,
    product,
    run_directions,
    run_node,
    run_steps,
)

#: The activations that every runtime's RNN has.
_ONNX_ACTIVATIONS = {"TANH": "Tanh", "RELU": "Relu"}


@on_levels("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def convert_rnn(op: Op, *terms: Term | None) -> list[Term]:
    inputs = Operands(op, terms)
    return run_directions(op, [_direction(op, inputs, [inputs[0]], first=1)])


@on_levels("BIDIRECTIONAL_SEQUENCE_RNN")
def convert_bidirectional_rnn(op: Op, *terms: Term | None) -> list[Term]:
    if op.option("timeMajor") and quantizes_its_input(op):
        raise ConversionError("it is time-major and has quantised weights, so LiteRT runs it once for every step")
    inputs = Operands(op, terms)
    has_weights = inputs.get(10) is not None
    # The batch-major kernel ignores an auxiliary input that has no weights.
    auxiliary = inputs.get(9) if has_weights or op.option("timeMajor") else None
    forward, backward = inputs_by_direction(inputs[0], auxiliary, has_weights)
    directions = [
        _direction(op, inputs, forward, first=1, auxiliary=10),
        _direction(op, inputs, backward, first=5, auxiliary=11),
    ]
    return run_directions(op, directions)


def _direction(op: Op, inputs: Operands, sources: list[Operand], first: int, auxiliary: int = 0) -> Direction:
    """`first` is the position of the direction's four operands, and `auxiliary` that of its auxiliary weights."""
    kernels = [inputs[position] for position in (first, auxiliary)[: len(sources)]]
    recurrent_kernel, bias, hidden = inputs[first + 1], inputs[first + 2], inputs.state(first + 3)
    if sources[0].tensor.type != "FLOAT32":
        raise ConversionError(f"LiteRT has no kernel for it on {sources[0].tensor.type}")

    def step(sums: Term, hidden: Term) -> list[Term]:
        return [with_any_activation(op, sums + product(op, hidden, [recurrent_kernel]))]

    def run(sequences: list[Term], states: list[Term]) -> Run:
        if is_float(recurrent_kernel.term.dtype) and (activation := _ONNX_ACTIVATIONS.get(activation_of(op))):
            weights = [concat([kernel.term for kernel in kernels], 1), recurrent_kernel.term, bias.term]
            return run_node("RNN", concat(sequences, -1), states, weights, activations=[activation])
        products = (product(op, x, [kernel]) for x, kernel in zip(sequences, kernels, strict=True))
        return run_steps(sum(products, bias.term), states, step)

    return Direction(run, sources, [(hidden, kernels[0].size(0))])
