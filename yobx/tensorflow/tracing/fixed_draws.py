"""Stand-ins for TensorFlow's random ops that give fixed results."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import tensorflow as tf

from yobx.frontend.fixed_draws import FixedDraws

#: Computes an op's results from its inputs.
Kernel: TypeAlias = Callable[[list[tf.Tensor]], list[tf.Tensor]]


def stand_in(op: tf.Operation, draws: FixedDraws) -> tuple[Kernel, int] | None:
    """Returns the kernel for a random op, and how many of the op's inputs it takes. None if the op has none."""
    if draws.as_converted and op.type.startswith("Stateless"):
        return None
    values = {
        "RandomUniform": draws.quantile,
        "RandomStandardNormal": draws.normal,
        "RandomNormal": draws.normal,
        "TruncatedNormal": draws.truncated_normal,
    }
    if (name := op.type.removeprefix("Stateless").removesuffix("V2")) in values:
        return (lambda x: [tf.fill(x[0], tf.constant(values[name], op.outputs[0].dtype))]), 1
    if draws.as_converted and op.type == "RandomShuffle":
        return list, 1
    if draws.as_converted and op.type == "Multinomial":
        return partial(_classes_at, draws.quantile, op.outputs[0].dtype), 2
    return None


def _classes_at(quantile: float, dtype: tf.DType, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    logits, count = inputs
    totals = tf.cumsum(tf.nn.softmax(tf.cast(logits, tf.float64)), 1)
    return [tf.tile(tf.reduce_sum(tf.cast(totals <= quantile, dtype), 1, keepdims=True), [1, count])]
