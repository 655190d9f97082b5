"""SVDF: a layer of low rank, whose state holds each filter's last few results."""

from __future__ import annotations

import numpy as np

from yobx._errors import ConversionError
from yobx.lowering.terms import Term, concat
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import on_levels
from yobx.tflite.ops.layer_ops import with_any_activation
from yobx.tflite.ops.recurrent.common import Operands, product, single_scale, with_next_states
from yobx.tflite.translation.fixed_point import matrix_product, rescaled, saturated


@on_levels("SVDF")
def convert_svdf(op: Op, *terms: Term | None) -> list[Term]:
    inputs = Operands(op, terms)
    x, filters, time_weights, bias, state = inputs[0], inputs[1], inputs[2], inputs.get(3), inputs.state(4)
    count, length, rank, batch = time_weights.size(0), time_weights.size(1), op.option("rank"), x.term.size(0)
    if rank < 1 or count % rank:
        raise ConversionError(f"its rank of {rank} does not divide its {count} filters")

    def advance(newest: Term, weights: Term) -> tuple[Term, Term]:
        """Returns the next state, and each unit's weighted sum over it."""
        memory = concat([state.term.cast(newest.dtype).reshape(batch, count, length)[..., 1:], newest[..., None]], -1)
        sums = (memory * weights).reshape(batch, count // rank, rank * length).sum(2)
        return memory.reshape(state.term.shape), sums if bias is None else sums + bias.term.cast(sums.dtype)

    if x.tensor.type == "FLOAT32":
        memory, sums = advance(product(op, x.term, [filters]), time_weights.real)
        return with_next_states(op, [with_any_activation(op, sums)], {state.tensor: memory})
    if (x.tensor.type, state.tensor.type) != ("INT8", "INT16"):
        raise ConversionError(f"LiteRT has no kernel for it on {x.tensor.type} with an {state.tensor.type} state")
    state_scale, result = np.float64(state.scale), op.outputs[0]
    newest = rescaled(
        matrix_product(x.term, x.zero_point, filters.term), np.float64(x.scale) * filters.scale / state_scale
    )
    memory, sums = advance(saturated(newest, np.int16), time_weights.term.int64())
    # The kernel's sum wraps around in 32 bits. It leaves the activation to the range of the result.
    y = rescaled(sums.cast(np.int32).int64(), state_scale * time_weights.scale / single_scale(result))
    return with_next_states(op, [saturated(y + result.zero_point, np.int8)], {state.tensor: memory})
