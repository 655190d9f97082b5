"""Normalisations, Det, and operators that search or fill a tensor, in float64."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from yobx.lowering import matrices
from yobx.lowering.terms import Term, arange, node, product


def _centred(x: Term, axes: Sequence[int]) -> tuple[Term, Term]:
    """Returns `x` minus its mean over `axes`, and its variance over them."""
    count = product([x.size(axis) for axis in axes]).float64()
    centred = x - x.sum(*axes, keepdims=True) / count
    return centred, (centred * centred).sum(*axes, keepdims=True) / count


def _instance_norm(x: Term, scale: Term, bias: Term, epsilon: float) -> Term:
    centred, variance = _centred(x, range(2, x.rank))
    per_channel = (..., *[None] * (x.rank - 2))
    return centred / (variance + epsilon).sqrt() * scale[per_channel] + bias[per_channel]


def _group_norm(x: Term, scale: Term, bias: Term, epsilon: float, num_groups: int, stash_type: int = 1) -> Term:
    """Takes `scale` and `bias` for each group, as before opset 21, or for each channel, as from then on."""
    groups = x.reshape(x.size(0), num_groups, x.size(1) / num_groups, product(x.sizes[2:]))
    centred, variance = _centred(groups, [2, 3])
    scale, bias = (values.reshape(num_groups, -1, 1) for values in (scale, bias))
    return (centred / (variance + epsilon).sqrt() * scale + bias).reshape(*x.sizes)


def _mean_variance_norm(x: Term, axes: Sequence[int] = (0, 2, 3)) -> Term:
    centred, variance = _centred(x, axes)
    return centred / (variance.sqrt() + 1e-9)


def _local_response_norm(x: Term, alpha: float, beta: float, bias: float, size: int) -> Term:
    squares = (x * x).pad(1, (size - 1) // 2, size // 2)
    neighbours = squares.take(arange(x.size(1))[:, None] + list(range(size)), 1).sum(2)
    return x / (bias + alpha / size * neighbours) ** beta


def _determinant(x: Term) -> Term:
    factors, _, sign = matrices.eliminate(x)
    return sign * matrices.diagonal(factors).prod(-1)


def _one_hot(indices: Term, depth: Term, values: Term, axis: int = -1) -> Term:
    return values.take(node("OneHot", indices.int64(), depth.int64(), np.array([0, 1], np.int64), axis=axis))


def _hardmax(x: Term, axis: int = -1) -> Term:
    return _one_hot(x.argmax(axis), x.size(axis), x.constant([0, 1]), axis)


def _multinomial(x: Term, **settings: float) -> Term:
    """Draws in float32. Only the differences between the logits matter, and float32 holds those well enough."""
    return node("Multinomial", (x - x.max(1, keepdims=True)).float32(), **settings)


LOWERINGS: dict[str, Callable[..., Term]] = {
    "CastLike": lambda x, like, **rounding: node("Cast", x, to=like.dtype, **rounding),
    "Det": _determinant,
    "GroupNormalization": _group_norm,
    "Hardmax": _hardmax,
    "InstanceNormalization": _instance_norm,
    "LRN": _local_response_norm,
    "Mean": lambda *terms: reduce(operator.add, terms) / len(terms),
    "MeanVarianceNormalization": _mean_variance_norm,
    "Multinomial": _multinomial,
    "NonZero": lambda x: node("NonZero", ~x.equals(0)),
    "OneHot": _one_hot,
}
