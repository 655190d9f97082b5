"""Reductions, moments, norms and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from yobx.builder.dtypes import BOOL, INT64, highest, is_float, lowest
from yobx.builder.lowering import arithmetic, reductions
from yobx.builder.lowering.iteration import accumulate
from yobx.builder.lowering.terms import Term, arange, call, maximum, minimum, node, product, where
from yobx.torch.ops.common import Number, along, aten, axes_of, formula, numeric, ranked, squeezed
from yobx.torch.scope import Site


def _reduction(function: Callable[..., str], *settings: str) -> Callable[..., Term]:
    def reduce(x: Term, dims: Any = None, keepdim: bool = False) -> Term:
        return call(lambda g, *inputs: function(g, *settings, *inputs, keepdim), x, x.constant(axes_of(x, dims), INT64))

    return reduce


total, mean, multiplied = map(_reduction, (reductions.reduce_sum, reductions.reduce_mean, reductions.reduce_prod))
anywhere, everywhere = _reduction(reductions.reduce_any), _reduction(reductions.reduce_all)
largest, smallest = (_reduction(reductions.reduce_extreme, op_type) for op_type in ("ReduceMax", "ReduceMin"))


def _summable(at: Site, x: Term) -> Term:
    return at.term(x).int64() if at.dtype == BOOL else at.term(x)


formula("sum.default,dim_IntList")(lambda at, x, *how: total(_summable(at, x), *how))
formula("prod.default,dim_int")(lambda at, x, *how: multiplied(_summable(at, x), *how))
formula("mean.default,dim")(lambda at, x, *how: mean(at.term(x), *how))
formula("nansum")(lambda at, x, *how: total(_summable(at, where(x.is_nan(), 0, x) if is_float(x.dtype) else x), *how))
aten("amax max")(lambda at, x, *how: largest(numeric(x), *how))
aten("amin min")(lambda at, x, *how: smallest(numeric(x), *how))
aten("aminmax")(lambda at, x, *how: [smallest(numeric(x), *how), largest(numeric(x), *how)])
aten("count_nonzero.default,dim_IntList")(lambda at, x, dims: _count(x.cast(BOOL), dims))
# Unlike the others, these two reduce nothing for an empty list.
aten("any.default,dim,dims")(lambda at, x, *how: x.cast(BOOL) if how[:1] == ([],) else anywhere(x.cast(BOOL), *how))
aten("all.default,dim,dims")(lambda at, x, *how: x.cast(BOOL) if how[:1] == ([],) else everywhere(x.cast(BOOL), *how))


def _count(mask: Term, dims: Any) -> Term:
    return mask.int64().sum(*axes_of(mask, dims)) if mask.rank else mask


def _position(op_type: str, x: Term, axis: int) -> Term:
    """Of the first extreme element, or of the first NaN. The axis is kept."""
    first = node(op_type, numeric(x), axis=axis)
    if not is_float(x.dtype):
        return first
    is_nan = numeric(x.is_nan())
    return where(is_nan.max(axis, keepdims=True) > 0, is_nan.argmax(axis, keepdims=True), first)


def _extreme(op_type: str) -> Callable[..., list[Term]]:
    def convert(at: Site, x: Term, dim: int | None, keepdim: bool) -> list[Term]:
        rows = x.flat() if dim is None else ranked(x)
        axis = (dim or 0) % rows.rank
        places = _position(op_type, rows, axis)
        results = [rows.pick(places, axis), places]
        if dim is None or not x.rank:
            return [y.reshape(*[1] * (x.rank if keepdim else 0)) for y in results]
        return results if keepdim else [squeezed(y, [axis]) for y in results]

    return convert


for _name in ("Max", "Min"):
    aten(f"{_name.lower()}.dim")(_convert := _extreme(f"Arg{_name}"))
    aten(f"arg{_name.lower()}")(lambda at, *arguments, convert=_convert: convert(at, *arguments)[1])


def moments(x: Term, dims: Any, correction: Number = 0) -> tuple[Term, Term]:
    """The variance and the mean, with the reduced axes kept."""
    centre = mean(x, dims, True)
    count = product([x.size(axis) for axis in axes_of(x, dims)])
    count, correction = (n.cast(x.dtype) if isinstance(n, Term) else x.constant(n) for n in (count, correction))
    return total((x - centre) * (x - centre), dims, True) / maximum(count - correction, 0), centre


def _variance(at: Site, x: Term, dims: Any = None, correction: Any = None, keepdim: bool = False) -> list[Term]:
    dims, correction = (None, dims) if isinstance(dims, bool) else (dims, correction)
    results = moments(x, dims, 1 if correction is None else correction)
    return [y if keepdim else squeezed(y, axes_of(x, dims)) for y in results]


def _deviation(at: Site, *arguments: Any) -> list[Term]:
    variance, centre = _variance(at, *arguments)
    return [variance.sqrt(), centre]


formula("var_mean.default,dim,correction")(_variance)
formula("std_mean.default,dim,correction")(_deviation)
formula("var.default,dim,correction")(lambda *arguments: _variance(*arguments)[0])
formula("std.default,dim,correction")(lambda *arguments: _deviation(*arguments)[0])


@formula("logsumexp special_logsumexp")
def log_sum_exp(at: Site, x: Term, dims: Any, keepdim: bool) -> Term:
    x = at.term(x)
    peak = largest(x, dims, True)
    peak = where(peak.is_inf(), 0, peak)
    y = total((x - peak).exp(), dims, True).log() + peak
    return y if keepdim else squeezed(y, axes_of(x, dims))


def norm(x: Term, order: float | None, dims: Any = None, keepdim: bool = False) -> Term:
    if order is None or order == 2:
        return total(x * x, dims, keepdim).sqrt()
    if math.isinf(order):
        return maximum((largest if order > 0 else smallest)(abs(x), dims, keepdim), 0)
    if order in (0, 1):
        return total(abs(x) if order else x.cast(BOOL).cast(x.dtype), dims, keepdim)
    return total(abs(x) ** float(order), dims, keepdim) ** (1 / order)


formula("linalg_vector_norm norm.Scalar,ScalarOpt_dim,ScalarOpt_dtype,ScalarOpt_dim_dtype")(
    lambda at, x, *how: norm(at.term(x), *how)
)
formula("dist")(lambda at, x, y, order: norm(at.term(x) - at.term(y), order))


def _distances(differences: Term, order: float) -> Term:
    return norm(differences, order, -1) if order else total(minimum(abs(differences).ceil(), 1), -1)


formula("cdist _cdist_forward")(lambda at, x, y, order: _distances(x[..., None, :] - y[..., None, :, :], order))


@formula("pdist _pdist_forward")
def pairwise_distances(at: Site, x: Term, order: float) -> Term:
    pairs = node("NonZero", arange(x.size(0))[:, None] < arange(x.size(0)))
    return _distances(x.take(pairs[0]) - x.take(pairs[1]), order)


@formula("cumsum")
def running_sum(at: Site, x: Term, dim: int) -> Term:
    x = _summable(at, x)
    return (x.float64() if is_float(x.dtype) else x).cumsum(dim) if x.rank else x  # PyTorch adds in float64 too.


def _running(x: Term, dim: int, combine: Callable[[Term, Term], Term], identity: Any) -> Term:
    return accumulate(x, dim, combine, identity, False, False) if x.rank else x


@formula("cumprod")
def running_product(at: Site, x: Term, dim: int) -> Term:
    x = _summable(at, x)
    return _running(x.float64() if is_float(x.dtype) else x, dim, lambda a, b: a * b, 1)


formula("logcumsumexp _logcumsumexp")(
    lambda at, x, dim: _running(x, dim, lambda a, b: call(arithmetic.log_add_exp, a, b), -math.inf)
)


def _running_extreme(x: Term, dim: int, combine: Callable[..., Term], start: Callable[..., Any]) -> list[Term]:
    """With the last place that holds each extreme."""
    if not x.rank:
        return [x, x.constant(0, INT64)]
    x = numeric(x)
    values = _running(x, dim, combine, start(x.dtype))
    is_new = x.equals(values) | x.is_nan() if is_float(x.dtype) else x.equals(values)
    return [values, _running(where(is_new, along(arange(x.size(dim)), dim, x.rank), 0), dim, maximum, 0)]


formula("cummax")(lambda at, x, dim: _running_extreme(x, dim, maximum, lowest))
formula("cummin")(lambda at, x, dim: _running_extreme(x, dim, minimum, highest))
