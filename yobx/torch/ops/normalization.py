"""Converters for normalisation layers.

ONNX's normalisation operators hold epsilon in a float32 attribute, so float64 inputs get the explicit formula.
`centre` is a mean, and `factor` is the reciprocal of a standard deviation.
"""

from __future__ import annotations

from typing import Any

import ml_dtypes

from yobx.builder.dtypes import FLOAT16, FLOAT32, FLOAT64
from yobx.lowering.terms import Term, node, product
from yobx.torch.ops.common import Number, along, aten, formula
from yobx.torch.ops.reductions import mean, moments
from yobx.torch.translation.scope import OpContext


def _affine(at: OpContext, y: Term, weight: Term | None, bias: Term | None, axis: int | None = None) -> Term:
    """Returns `y * weight + bias`, where either may be None. If `axis` is given, both are vectors along that axis."""

    def aligned(parameter: Term | None) -> Term | None:
        if parameter is None:
            return None
        return at.term(parameter if axis is None else along(parameter, axis, y.rank), y.dtype)

    weight, bias = aligned(weight), aligned(bias)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _standardised(x: Term, dims: list[int], eps: float) -> tuple[Term, Term, Term]:
    """Returns `x` standardised over `dims`, its mean and its reciprocal deviation. The last two keep those axes."""
    variance, centre = moments(x, dims)
    factor = 1 / (variance + eps).sqrt()
    return (x - centre) * factor, centre, factor


def _at_least_float32(x: Term) -> Term:
    return x if x.dtype == FLOAT64 else x.float32()


@aten("native_layer_norm")
def layer_norm(
    at: OpContext, x: Term, shape: list[Number], weight: Term | None, bias: Term | None, eps: float
) -> list[Term]:
    x, first = at.term(x), x.rank - len(shape)
    y, centre, factor = _standardised(_at_least_float32(x), list(range(first, x.rank)), eps)
    # onnxruntime's LayerNormalization kernel rejects an empty axis, so we choose the formula if an axis may be empty.
    if x.dtype == FLOAT64 or not all(x.static_size(axis) for axis in range(first, x.rank)):
        return [_affine(at, y, weight, bias), centre, factor]
    weight = at.term(1).expand(*shape) if weight is None else at.term(weight)
    y = node("LayerNormalization", x, weight, None if bias is None else at.term(bias), axis=-len(shape), epsilon=eps)
    return [y, centre, factor]


@aten("layer_norm")
def plain_layer_norm(
    at: OpContext, x: Term, shape: list[Number], weight: Term | None, bias: Term | None, eps: float
) -> Term:
    return layer_norm(at, x, shape, weight, bias, eps)[0]


@formula("rms_norm")
def rms_norm(at: OpContext, x: Term, shape: list[Number], weight: Term | None, eps: float | None) -> Term:
    eps = float(ml_dtypes.finfo(x.dtype).eps) if eps is None else eps
    # Of the equivalent formulas, we choose the one that onnxruntime fuses into a single kernel.
    return _affine(at, x / (mean(x**2.0, list(range(-len(shape), 0)), True) + eps).sqrt(), weight, None)


def _per_group(x: Term, groups: Any, eps: float) -> tuple[Term, Term, Term]:
    """Returns `x` standardised per group of channels, and each group's mean and reciprocal deviation."""
    rows = x.reshape(x.size(0), groups, x.size(1) / groups * product(x.sizes[2:]))
    y, centre, factor = _standardised(rows, [2], eps)
    if x.dtype != FLOAT64 and (count := rows.static_size(1)):
        y = node("InstanceNormalization", rows, x.constant(1).expand(count), x.constant(0).expand(count), epsilon=eps)
    return y.reshape(*x.sizes), centre[..., 0], factor[..., 0]


@formula("group_norm")
def group_norm(at: OpContext, x: Term, groups: int, weight: Term | None, bias: Term | None, eps: float) -> Term:
    return _affine(at, _per_group(x, groups, eps)[0], weight, bias, 1)


@formula("native_group_norm")
def group_norm_with_moments(
    at: OpContext, x: Term, weight: Any, bias: Any, batch: Any, channels: Any, area: Any, groups: int, eps: float
) -> list[Term]:
    y, centre, factor = _per_group(x, groups, eps)
    return [_affine(at, y, weight, bias, 1), centre, factor]


def _with_running_statistics(
    at: OpContext, x: Term, weight: Any, bias: Any, centre: Term, variance: Term, eps: float
) -> Term:
    """Normalises each channel with the given mean and variance, as batch normalisation does at inference."""
    if x.dtype == FLOAT64 or x.rank < 2:
        return _affine(at, (x - along(centre, 1, x.rank)) / along((variance + eps).sqrt(), 1, x.rank), weight, bias, 1)
    weight = at.term(1).expand(centre.shape) if weight is None else weight
    bias = at.term(0).expand(centre.shape) if bias is None else bias
    operands = x, weight, bias, centre, variance
    # Under autocast the statistics stay float32, and a variance may be out of float16's range.
    dtype = FLOAT32 if at.dtype == FLOAT16 and variance.dtype == FLOAT32 else at.dtype
    return at.term(node("BatchNormalization", *(operand.cast(dtype) for operand in operands), epsilon=eps))


@aten("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional")
def batch_norm(
    at: OpContext,
    x: Term,
    weight: Any,
    bias: Any,
    centre: Any,
    variance: Any,
    is_training: bool,
    momentum: Number,
    eps: float,
) -> list[Term]:
    """Returns the result, and the batch's mean and reciprocal deviation, which are empty at inference.

    `centre` and `variance` are the running statistics. A functional op also returns their updated values.
    """
    if not is_training:
        results = [
            _with_running_statistics(at, x, weight, bias, centre, variance, eps),
            x.zeros(0),
            x.zeros(0),
            centre,
            variance,
        ]
    else:
        dims = [0, *range(2, x.rank)]
        y, batch_centre, factor = _standardised(_at_least_float32(x), dims, eps)
        results = [_affine(at, y, weight, bias, 1), batch_centre.flat(), factor.flat()]
        if centre is not None:
            unbiased_variance = moments(_at_least_float32(x), dims, correction=1)[0]
            for old, new in ((centre, batch_centre), (variance, unbiased_variance)):
                results.append(old.cast(y.dtype) + at.term(momentum, y.dtype) * (new.flat() - old.cast(y.dtype)))
    return results if "functional" in str(at.node.target) else results[:3]


@aten("batch_norm")
def plain_batch_norm(
    at: OpContext,
    x: Term,
    weight: Any,
    bias: Any,
    centre: Any,
    variance: Any,
    is_training: bool,
    momentum: Number,
    eps: float,
) -> Term:
    return batch_norm(at, x, weight, bias, centre, variance, is_training, momentum, eps)[0]


@aten("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(
    at: OpContext, x: Term, weight: Any, bias: Any, is_training: bool, momentum: Number, eps: float
) -> list[Term]:
    return batch_norm(at, x, weight, bias, None, None, is_training, momentum, eps)


@aten("_native_batch_norm_legit_no_training _batch_norm_no_update")
def batch_norm_without_update(
    at: OpContext, x: Term, weight: Any, bias: Any, centre: Any, variance: Any, momentum: Number, eps: float
) -> list[Term]:
    return batch_norm(at, x, weight, bias, centre, variance, is_training=False, momentum=momentum, eps=eps)


@aten("_batch_norm_with_update_functional")
def batch_norm_with_update(
    at: OpContext, x: Term, weight: Any, bias: Any, centre: Any, variance: Any, momentum: Number, eps: float
) -> list[Term]:
    results = batch_norm(at, x, weight, bias, centre, variance, is_training=True, momentum=momentum, eps=eps)
    return [*results[:3], x.zeros(0), *results[3:]]  # The fourth result is cuDNN's reserve buffer.


@formula("instance_norm")
def instance_norm(
    at: OpContext,
    x: Term,
    weight: Any,
    bias: Any,
    centre: Any,
    variance: Any,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Term:
    if not use_input_stats:
        return _with_running_statistics(at, x, weight, bias, centre, variance, eps)
    if x.dtype == FLOAT64 or not x.static_size(1):
        return _affine(at, _standardised(x, list(range(2, x.rank)), eps)[0], weight, bias, 1)
    weight = at.term(1).expand(x.size(1)) if weight is None else weight
    bias = at.term(0).expand(x.size(1)) if bias is None else bias
    return node("InstanceNormalization", x, weight, bias, epsilon=eps)
