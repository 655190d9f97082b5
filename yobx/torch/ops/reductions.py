"""Reductions, moments, norms and cumulative ops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from yobx.builder.dtypes import BOOL, INT64, highest, is_float, lowest
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering import arithmetic, reductions
from yobx.lowering.iteration import accumulate
from yobx.lowering.terms import Term, arange, call, maximum, minimum, node, product, where
from yobx.torch.ops.common import Number, along, at_least_1d, aten, axes_of, formula, numeric, squeezed
from yobx.torch.translation.scope import OpContext


def _reduce(lowering: Callable[..., str], x: Term, dims: Any, keepdim: bool) -> Term:
    """Applies `lowering(g, x, axes, keepdims)` over PyTorch's `dims`, where None and an empty list mean all axes."""
    return call(lowering, x, x.constant(axes_of(x, dims), INT64), keepdim)


def _reduce_extreme(op_type: str, x: Term, dims: Any, keepdim: bool) -> Term:
    def lowering(g: Builder, x: str, axes: str, keepdims: bool) -> str:
        return reductions.reduce_extreme(g, op_type, x, axes, keepdims)

    return _reduce(lowering, x, dims, keepdim)


def total(x: Term, dims: Any = None, keepdim: bool = False) -> Term:
    return _reduce(reductions.reduce_sum, x, dims, keepdim)


def mean(x: Term, dims: Any = None, keepdim: bool = False) -> Term:
    return _reduce(reductions.reduce_mean, x, dims, keepdim)


def product_of(x: Term, dims: Any = None, keepdim: bool = False) -> Term:
    return _reduce(reductions.reduce_prod, x, dims, keepdim)


def largest(x: Term, dims: Any = None, keepdim: bool = False) -> Term:
    return _reduce_extreme("ReduceMax", x, dims, keepdim)


def smallest(x: Term, dims: Any = None, keepdim: bool = False) -> Term:
    return _reduce_extreme("ReduceMin", x, dims, keepdim)


def _summable(at: OpContext, x: Term) -> Term:
    """Casts `x` to the result's dtype, and then to int64 if that dtype is bool."""
    return at.term(x).int64() if at.dtype == BOOL else at.term(x)


@formula("sum.default,dim_IntList")
def reduce_sum(at: OpContext, x: Term, dims: Any = None, keepdim: bool = False) -> Term:
    return total(_summable(at, x), dims, keepdim)


@formula("nansum")
def reduce_sum_without_nan(at: OpContext, x: Term, dims: Any, keepdim: bool) -> Term:
    if is_float(x.dtype):
        x = where(x.is_nan(), 0, x)
    return reduce_sum(at, x, dims, keepdim)


@formula("prod.default,dim_int")
def reduce_product(at: OpContext, x: Term, dim: int | None = None, keepdim: bool = False) -> Term:
    return product_of(_summable(at, x), dim, keepdim)


@formula("mean.default,dim")
def reduce_mean(at: OpContext, x: Term, dims: Any = None, keepdim: bool = False) -> Term:
    return mean(at.term(x), dims, keepdim)


@aten("amax max")
def reduce_max(at: OpContext, x: Term, dims: Any = None, keepdim: bool = False) -> Term:
    return largest(numeric(x), dims, keepdim)


@aten("amin min")
def reduce_min(at: OpContext, x: Term, dims: Any = None, keepdim: bool = False) -> Term:
    return smallest(numeric(x), dims, keepdim)


@aten("aminmax")
def reduce_min_and_max(at: OpContext, x: Term, dim: int | None, keepdim: bool) -> list[Term]:
    return [reduce_min(at, x, dim, keepdim), reduce_max(at, x, dim, keepdim)]


def _reduce_booleans(lowering: Callable[..., str], x: Term, dims: Any, keepdim: bool) -> Term:
    """Reduces `x` as booleans. Unlike the other reductions, `any` and `all` reduce no axis if `dims` is empty."""
    mask = x.cast(BOOL)
    return mask if dims == [] else _reduce(lowering, mask, dims, keepdim)


@aten("any.default,dim,dims")
def reduce_any(at: OpContext, x: Term, dims: Any = None, keepdim: bool = False) -> Term:
    return _reduce_booleans(reductions.reduce_any, x, dims, keepdim)


@aten("all.default,dim,dims")
def reduce_all(at: OpContext, x: Term, dims: Any = None, keepdim: bool = False) -> Term:
    return _reduce_booleans(reductions.reduce_all, x, dims, keepdim)


@aten("count_nonzero.default,dim_IntList")
def count_nonzero(at: OpContext, x: Term, dims: Any) -> Term:
    mask = x.cast(BOOL)
    return mask.int64().sum(*axes_of(mask, dims)) if mask.rank else mask


def _index_of_extreme(op_type: str, x: Term, axis: int) -> Term:
    """Applies ArgMax or ArgMin, and keeps the axis. If there is a NaN, the result is the index of the first NaN."""
    first = node(op_type, numeric(x), axis=axis)
    if not is_float(x.dtype):
        return first
    is_nan = numeric(x.is_nan())
    return where(is_nan.max(axis, keepdims=True) > 0, is_nan.argmax(axis, keepdims=True), first)


def _extreme_with_index(op_type: str, x: Term, dim: int | None, keepdim: bool) -> list[Term]:
    """Returns the extreme values along `dim` and their indices. If `dim` is None, `x` is flattened first."""
    rows = x.flat() if dim is None else at_least_1d(x)
    axis = (dim or 0) % rows.rank
    indices = _index_of_extreme(op_type, rows, axis)
    results = [rows.pick(indices, axis), indices]
    if dim is None or not x.rank:
        shape = [1] * x.rank if keepdim else []
        return [y.reshape(*shape) for y in results]
    return results if keepdim else [squeezed(y, [axis]) for y in results]


aten("max.dim")(lambda at, x, dim, keepdim: _extreme_with_index("ArgMax", x, dim, keepdim))
aten("min.dim")(lambda at, x, dim, keepdim: _extreme_with_index("ArgMin", x, dim, keepdim))
aten("argmax")(lambda at, x, dim, keepdim: _extreme_with_index("ArgMax", x, dim, keepdim)[1])
aten("argmin")(lambda at, x, dim, keepdim: _extreme_with_index("ArgMin", x, dim, keepdim)[1])


def moments(x: Term, dims: Any, correction: Number = 0) -> tuple[Term, Term]:
    """Returns the variance and the mean, with the reduced axes kept. The variance divides by n - `correction`."""
    centre = mean(x, dims, keepdim=True)
    count = product([x.size(axis) for axis in axes_of(x, dims)])
    count, correction = (n.cast(x.dtype) if isinstance(n, Term) else x.constant(n) for n in (count, correction))
    return total((x - centre) * (x - centre), dims, keepdim=True) / maximum(count - correction, 0), centre


@formula("var_mean.default,dim,correction")
def var_mean(at: OpContext, x: Term, dims: Any = None, correction: Any = None, keepdim: bool = False) -> list[Term]:
    """Returns the variance and the mean. Two overloads pass the flag `unbiased`, which is a correction of 0 or 1."""
    if isinstance(dims, bool):  # The default overload takes only that flag.
        dims, correction = None, dims
    results = moments(x, dims, 1 if correction is None else correction)
    return [y if keepdim else squeezed(y, axes_of(x, dims)) for y in results]


@formula("std_mean.default,dim,correction")
def std_mean(at: OpContext, x: Term, dims: Any = None, correction: Any = None, keepdim: bool = False) -> list[Term]:
    variance, centre = var_mean(at, x, dims, correction, keepdim)
    return [variance.sqrt(), centre]


@formula("var.default,dim,correction")
def var(at: OpContext, x: Term, dims: Any = None, correction: Any = None, keepdim: bool = False) -> Term:
    return var_mean(at, x, dims, correction, keepdim)[0]


@formula("std.default,dim,correction")
def std(at: OpContext, x: Term, dims: Any = None, correction: Any = None, keepdim: bool = False) -> Term:
    return std_mean(at, x, dims, correction, keepdim)[0]


@formula("logsumexp special_logsumexp")
def log_sum_exp(at: OpContext, x: Term, dims: Any, keepdim: bool) -> Term:
    x = at.term(x)
    peak = largest(x, dims, keepdim=True)
    peak = where(peak.is_inf(), 0, peak)
    y = total((x - peak).exp(), dims, keepdim=True).log() + peak
    return y if keepdim else squeezed(y, axes_of(x, dims))


def norm(x: Term, order: float | None, dims: Any = None, keepdim: bool = False) -> Term:
    """Returns the vector norm of this order, by default 2. The order 0 counts the elements that are not zero."""
    if order is None or order == 2:
        return total(x * x, dims, keepdim).sqrt()
    if math.isinf(order):
        extreme = largest if order > 0 else smallest
        return maximum(extreme(abs(x), dims, keepdim), 0)
    if order == 0:
        return total(x.cast(BOOL).cast(x.dtype), dims, keepdim)
    if order == 1:
        return total(abs(x), dims, keepdim)
    return total(abs(x) ** float(order), dims, keepdim) ** (1 / order)


@formula("linalg_vector_norm norm.Scalar,ScalarOpt_dim,ScalarOpt_dtype,ScalarOpt_dim_dtype")
def vector_norm(at: OpContext, x: Term, order: float | None, dims: Any = None, keepdim: bool = False) -> Term:
    return norm(at.term(x), order, dims, keepdim)


formula("dist")(lambda at, x, y, order: norm(at.term(x) - at.term(y), order))


def _distances(differences: Term, order: float) -> Term:
    """Returns the norm along the last axis. Unlike in `norm`, a NaN carries through to the result for the order 0."""
    return norm(differences, order, -1) if order else total(minimum(abs(differences).ceil(), 1), -1)


@formula("cdist _cdist_forward")
def cross_distances(at: OpContext, x: Term, y: Term, order: float) -> Term:
    return _distances(x[..., None, :] - y[..., None, :, :], order)


@formula("pdist _pdist_forward")
def pairwise_distances(at: OpContext, x: Term, order: float) -> Term:
    pairs = node("NonZero", arange(x.size(0))[:, None] < arange(x.size(0)))
    return _distances(x.take(pairs[0]) - x.take(pairs[1]), order)


@formula("cumsum")
def running_sum(at: OpContext, x: Term, dim: int) -> Term:
    x = _summable(at, x)
    if not x.rank:
        return x
    return (x.float64() if is_float(x.dtype) else x).cumsum(dim)  # PyTorch adds in float64 too.


def _running(x: Term, dim: int, combine: Callable[[Term, Term], Term], identity: Any) -> Term:
    """Accumulates along `dim` with `combine`, starting from `identity`. A scalar is its own result."""
    return accumulate(x, dim, combine, identity, False, False) if x.rank else x


@formula("cumprod")
def running_product(at: OpContext, x: Term, dim: int) -> Term:
    x = _summable(at, x)
    return _running(x.float64() if is_float(x.dtype) else x, dim, operator.mul, 1)


@formula("logcumsumexp _logcumsumexp")
def running_log_sum_exp(at: OpContext, x: Term, dim: int) -> Term:
    return _running(x, dim, partial(call, arithmetic.log_add_exp), -math.inf)


def _running_extreme(x: Term, dim: int, combine: Callable[..., Term], identity_for: Callable[..., Any]) -> list[Term]:
    """Returns the running maximum or minimum, and the last index that holds each. `identity_for` takes the dtype."""
    if not x.rank:
        return [x, x.constant(0, INT64)]
    x = numeric(x)
    values = _running(x, dim, combine, identity_for(x.dtype))
    holds_extreme = x.equals(values)
    if is_float(x.dtype):
        holds_extreme = holds_extreme | x.is_nan()
    candidates = where(holds_extreme, along(arange(x.size(dim)), dim, x.rank), 0)
    return [values, _running(candidates, dim, maximum, 0)]


formula("cummax")(lambda at, x, dim: _running_extreme(x, dim, maximum, lowest))
formula("cummin")(lambda at, x, dim: _running_extreme(x, dim, minimum, highest))
