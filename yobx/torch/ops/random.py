"""Random ops. They draw from ONNX's generators."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes

from yobx.builder.dtypes import BOOL, FLOAT64
from yobx.builder.lowering.distributions import Draws
from yobx.builder.lowering.terms import Term, nodes, product, vector, where
from yobx.torch.ops.common import Number, aten, formula
from yobx.torch.registry import op_name
from yobx.torch.scope import Site


def _draws(at: Site) -> Draws:
    name = op_name(at.node.target).split(".")[1]
    at.g.warn(f"{name} is random: the file draws other values than PyTorch, from the same distribution.")
    return Draws()


def _shape(at: Site, like: Any) -> Term:
    return like.shape if isinstance(like, Term) else at.size(0).expand(*like).shape


def _wide(at: Site, value: Any) -> Term:
    return at.term(value, FLOAT64)


@aten("rand.default,generator rand_like.default,generator uniform uniform_")
def uniform(at: Site, like: Any, low: float = 0, high: float = 1) -> Term:
    # On the dtype's own grid, since rounding could reach 1.
    steps = 2.0 ** (ml_dtypes.finfo(at.dtype).nmant + 1)
    return low + (high - low) * ((_draws(at).uniform(_shape(at, like)) * steps).floor() / steps)


@aten("randn.default,generator randn_like.default,generator normal_ normal_functional")
def normal(at: Site, like: Any, centre: Any = 0, deviation: Any = 1) -> Term:
    return _wide(at, centre) + _wide(at, deviation) * _draws(at).normal(_shape(at, like))


@aten("normal.Tensor_float,float_Tensor,Tensor_Tensor,float_float")
def normal_around(at: Site, centre: Any, deviation: Any, sizes: Any = None) -> Term:
    return normal(at, _wide(at, centre) + _wide(at, deviation) if sizes is None else sizes, centre, deviation)


def _integers(at: Site, like: Any, *bounds: Any) -> Term:
    low, high = (0, *bounds)[-2:]
    return _draws(at).integers(_shape(at, like), at.size(low), at.size(high))


aten("randint.default,generator,low,low_generator")(
    lambda at, *arguments: _integers(at, arguments[-1], *arguments[:-1])
)
aten("randint_like.default,Tensor,low_dtype,generator,Tensor_generator,low_generator_dtype")(_integers)
aten("randperm.default,generator")(lambda at, count: _draws(at).permutation(at.size(count)))
aten("exponential")(lambda at, x, rate: -(1 - _draws(at).uniform(x.shape)).log() / rate)
aten("geometric")(lambda at, x, p: ((1 - _draws(at).uniform(x.shape)).log() / _wide(at, 1 - p).log()).floor() + 1)
aten("log_normal")(lambda at, x, centre, deviation: normal(at, x, centre, deviation).exp())
aten("poisson")(lambda at, rate: _draws(at).poisson(rate.float64()))
aten("binomial")(
    lambda at, count, p: _draws(at).binomial(count.float64().expand(p.shape), p.float64().expand(count.shape))
)
aten("_standard_gamma")(lambda at, alpha: _draws(at).gamma(alpha.float64()))


@aten("bernoulli.default,p,Tensor bernoulli_.float")
def bernoulli(at: Site, x: Term, p: Any = None) -> Term:
    return _draws(at).uniform(x.shape) < _wide(at, x if p is None else p)


@aten("cauchy")
def cauchy(at: Site, x: Term, centre: float, width: float) -> Term:
    angle = math.pi * (_draws(at).uniform(x.shape) - 0.5)
    return centre + width * angle.sin() / angle.cos()


@aten("multinomial")
def multinomial(at: Site, weights: Term, count: Number, replacement: bool) -> Term:
    rows, count = weights.float64().reshape(product(weights.sizes[:-1]), weights.size(-1)), at.size(count)
    if replacement:
        return _draws(at).categorical(rows.log(), count).reshape(*weights.sizes[:-1], count)
    # The first to arrive, where each class waits an exponential time with its weight as the rate.
    times = -(1 - _draws(at).uniform(rows.shape)).log() / rows
    return nodes("TopK", 2, where(rows > 0, times, math.inf), vector(count), largest=0)[1].reshape(
        *weights.sizes[:-1], count
    )


def dropped(at: Site, x: Term, rate: float, sizes: list[Any] | None = None) -> list[Term]:
    """With the mask of the elements that were kept."""
    if not rate:
        return [x, at.term(True, BOOL).expand(x.shape)]
    is_kept = _draws(at).uniform(_shape(at, sizes or x)) >= rate
    return [x * (is_kept.cast(x.dtype) * (1 / (1 - rate) if rate < 1 else 0)), is_kept]


def _per_channel(x: Term) -> list[Any]:
    return [*x.sizes[:2], *[1] * (x.rank - 2)]


aten("native_dropout")(lambda at, x, rate, is_training: dropped(at, x, 0 if is_training is False else rate))
aten("dropout")(lambda at, x, rate, is_training: dropped(at, x, rate * is_training)[0])
aten("feature_dropout")(lambda at, x, rate, is_training: dropped(at, x, rate * is_training, _per_channel(x))[0])


@formula("rrelu")
def random_leaky_relu(at: Site, x: Term, low: float, high: float, is_training: bool) -> Term:
    return where(x > 0, x, x * at.term(uniform(at, x, low, high) if is_training else (low + high) / 2))
