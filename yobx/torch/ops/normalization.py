"""Normalisation layers."""

from __future__ import annotations

from typing import Any

import ml_dtypes

from yobx.builder.dtypes import FLOAT64
from yobx.builder.lowering.terms import Term, node, product
from yobx.torch.ops.common import Number, along, aten, formula
from yobx.torch.ops.reductions import mean, moments
from yobx.torch.scope import Site


def _affine(at: Site, y: Term, weight: Term | None, bias: Term | None, axis: int | None = None) -> Term:
    """With `axis`, each is a vector along it."""
    weight, bias = (
        None if w is None else at.term(w if axis is None else along(w, axis, y.rank), y.dtype) for w in (weight, bias)
    )
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _standardised(x: Term, dims: list[int], eps: float) -> tuple[Term, Term, Term]:
    """With the mean and the reciprocal of the deviation, whose axes are kept."""
    variance, centre = moments(x, dims)
    factor = 1 / (variance + eps).sqrt()
    return (x - centre) * factor, centre, factor


def _wide(x: Term) -> Term:
    return x if x.dtype == FLOAT64 else x.float32()


@aten("native_layer_norm")
def layer_norm(
    at: Site, x: Term, shape: list[Number], weight: Term | None, bias: Term | None, eps: float
) -> list[Term]:
    x, first = at.term(x), x.rank - len(shape)
    y, centre, factor = _standardised(_wide(x), list(range(first, x.rank)), eps)
    # The kernel rejects an empty axis, and holds epsilon in float32.
    if x.dtype == FLOAT64 or not all(x.static_size(axis) for axis in range(first, x.rank)):
        return [_affine(at, y, weight, bias), centre, factor]
    weight = at.term(1).expand(*shape) if weight is None else at.term(weight)
    y = node("LayerNormalization", x, weight, None if bias is None else at.term(bias), axis=-len(shape), epsilon=eps)
    return [y, centre, factor]


@aten("layer_norm")
def plain_layer_norm(
    at: Site, x: Term, shape: list[Number], weight: Term | None, bias: Term | None, eps: float
) -> Term:
    return layer_norm(at, x, shape, weight, bias, eps)[0]


@formula("rms_norm")
def rms_norm(at: Site, x: Term, shape: list[Number], weight: Term | None, eps: float | None) -> Term:
    eps = float(ml_dtypes.finfo(x.dtype).eps) if eps is None else eps
    # In the form that onnxruntime fuses.
    return _affine(at, x / (mean(x**2.0, list(range(-len(shape), 0)), True) + eps).sqrt(), weight, None)


def _per_group(at: Site, x: Term, groups: Any, eps: float) -> tuple[Term, Term, Term]:
    rows = x.reshape(x.size(0), groups, x.size(1) / groups * product(x.sizes[2:]))
    y, centre, factor = _standardised(rows, [2], eps)
    if x.dtype != FLOAT64 and (count := rows.static_size(1)):
        y = node("InstanceNormalization", rows, x.constant(1).expand(count), x.constant(0).expand(count), epsilon=eps)
    return y.reshape(*x.sizes), centre[..., 0], factor[..., 0]


@formula("group_norm")
def group_norm(at: Site, x: Term, groups: int, weight: Term | None, bias: Term | None, eps: float) -> Term:
    return _affine(at, _per_group(at, x, groups, eps)[0], weight, bias, 1)


@formula("native_group_norm")
def group_norm_with_moments(
    at: Site, x: Term, weight: Any, bias: Any, batch: Any, channels: Any, area: Any, groups: int, eps: float
) -> list[Term]:
    y, centre, factor = _per_group(at, x, groups, eps)
    return [_affine(at, y, weight, bias, 1), centre, factor]


def _by_statistics(at: Site, x: Term, weight: Any, bias: Any, centre: Term, variance: Term, eps: float) -> Term:
    if x.dtype == FLOAT64 or x.rank < 2:
        return _affine(at, (x - along(centre, 1, x.rank)) / along((variance + eps).sqrt(), 1, x.rank), weight, bias, 1)
    weight, bias = (
        at.term(default).expand(centre.shape) if w is None else w for w, default in ((weight, 1), (bias, 0))
    )
    return node("BatchNormalization", *map(at.term, (x, weight, bias, centre, variance)), epsilon=eps)


@aten("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional")
def batch_norm(
    at: Site,
    x: Term,
    weight: Any,
    bias: Any,
    centre: Any,
    variance: Any,
    is_training: bool,
    momentum: Number,
    eps: float,
) -> list[Term]:
    """The result, the batch's mean and reciprocal deviation, and for the functional op the updated statistics."""
    if not is_training:
        results = [_by_statistics(at, x, weight, bias, centre, variance, eps), x.zeros(0), x.zeros(0), centre, variance]
    else:
        dims = [0, *range(2, x.rank)]
        y, own_centre, factor = _standardised(_wide(x), dims, eps)
        results = [_affine(at, y, weight, bias, 1), own_centre.flat(), factor.flat()]
        for old, new in ((centre, own_centre), (variance, moments(_wide(x), dims, 1)[0])) if centre is not None else ():
            results.append(old.cast(y.dtype) + at.term(momentum, y.dtype) * (new.flat() - old.cast(y.dtype)))
    return results if "functional" in str(at.node.target) else results[:3]


aten("batch_norm")(lambda *arguments: batch_norm(*arguments)[0])
aten("_native_batch_norm_legit.no_stats")(
    lambda at, x, weight, bias, *how: batch_norm(at, x, weight, bias, None, None, *how)
)


@aten("_native_batch_norm_legit_no_training _batch_norm_no_update")
def without_update(at: Site, x: Term, weight: Any, bias: Any, centre: Any, variance: Any, *how: Any) -> list[Term]:
    return batch_norm(at, x, weight, bias, centre, variance, False, *how)


@aten("_batch_norm_with_update_functional")
def with_update(at: Site, x: Term, weight: Any, bias: Any, centre: Any, variance: Any, *how: Any) -> list[Term]:
    results = batch_norm(at, x, weight, bias, centre, variance, True, *how)
    return [*results[:3], x.zeros(0), *results[3:]]


@formula("instance_norm")
def instance_norm(
    at: Site, x: Term, weight: Any, bias: Any, centre: Any, variance: Any, uses_own: bool, momentum: float, eps: float
) -> Term:
    if not uses_own:
        return _by_statistics(at, x, weight, bias, centre, variance, eps)
    if x.dtype == FLOAT64 or not x.static_size(1):
        return _affine(at, _standardised(x, list(range(2, x.rank)), eps)[0], weight, bias, 1)
    weight, bias = (at.term(default).expand(x.size(1)) if w is None else w for w, default in ((weight, 1), (bias, 0)))
    return node("InstanceNormalization", x, weight, bias, epsilon=eps)
