"""Ops that scale and shift each channel."""

from __future__ import annotations

import tensorflow as tf

from yobx.builder.axes import known_rank
from yobx.lowering.reductions import reduce_mean, reduced_count
from yobx.lowering.response_norm import response_norm
from yobx.lowering.terms import Term
from yobx.tensorflow.ops.common import Builder, Op, State, attribute, formula, operands
from yobx.tensorflow.registry import built_in


def _per_channel(g: Builder, op: tf.Operation, x: str, values: str) -> str:
    """Reshapes `values`, a vector with one value for each channel of `x`, so that it broadcasts with `x`."""
    trailing_axes = known_rank(g, x) - 2 if attribute(op, "data_format", "").startswith("NC") else 0
    return g.op.Unsqueeze(values, list(range(1, 1 + trailing_axes))) if trailing_axes else values


@built_in("BiasAdd", "BiasAddV1")
def convert_bias_add(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, bias = operands(sts, op)
    return g.op.Add(x, _per_channel(g, op, x, bias))


@built_in("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def convert_batch_norm(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> tuple[str, ...]:
    x, scale, offset, mean, variance = operands(sts, op)
    wide = g.op.Cast(x, to=g.get_type(scale))
    running, epsilon = (mean, variance), op.get_attr("epsilon")
    # The mean is subtracted before scaling, which keeps the precision of values that lie close to a large mean.
    if op.get_attr("is_training"):
        rank = known_rank(g, x)
        channels = 1 if attribute(op, "data_format").startswith("NC") else rank - 1
        other_axes = g.constant([axis for axis in range(rank) if axis != channels])
        broadcast_mean = reduce_mean(g, wide, other_axes, True)
        centred = g.op.Sub(wide, broadcast_mean)
        broadcast_variance = reduce_mean(g, g.op.Mul(centred, centred), other_axes, True)
        mean, variance = g.op.Squeeze(broadcast_mean, other_axes), g.op.Squeeze(broadcast_variance, other_axes)
        count = g.op.Cast(reduced_count(g, x, other_axes), to=g.get_type(scale))
        unbiased = g.op.Mul(variance, g.op.Div(count, g.op.Max(g.op.Sub(count, 1), 1)))
        running = _moving_average(g, op, running[0], mean), _moving_average(g, op, running[1], unbiased)
    else:
        centred = g.op.Sub(wide, _per_channel(g, op, x, mean))
        broadcast_variance = _per_channel(g, op, x, variance)
    factor = g.op.Div(_per_channel(g, op, x, scale), g.op.Sqrt(g.op.Add(broadcast_variance, epsilon)))
    scaled = g.op.Mul(centred, factor)
    y = g.op.Cast(g.op.Add(scaled, _per_channel(g, op, x, offset)), to=g.get_type(x))
    # V3 has a sixth output, which only its gradient takes.
    reserve_space = [g.constant(0, g.get_type(scale))] * (len(outputs) - 5)
    return y, *running, mean, variance, *reserve_space


def _moving_average(g: Builder, op: tf.Operation, old: str, new: str) -> str:
    weight = op.get_attr("exponential_avg_factor")
    return new if weight == 1 else g.op.Add(g.op.Mul(old, 1 - weight), g.op.Mul(new, weight))


@formula("LRN")
def convert_response_norm(op: Op, x: Term) -> Term:
    return response_norm(x, *map(op.get_attr, ("depth_radius", "bias", "alpha", "beta")))
