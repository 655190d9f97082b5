"""Random ops. They use ONNX's generators, so a file draws from PyTorch's distribution, but draws other values."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes

from yobx.builder.dtypes import BOOL, FLOAT64
from yobx.lowering.distributions import Draws, draws_in_place_of
from yobx.lowering.terms import Term, nodes, product, vector, where
from yobx.torch.ops.common import Number, aten, formula
from yobx.torch.registry import op_name
from yobx.torch.translation.scope import OpContext


def _draws(at: OpContext) -> Draws:
    """Returns a source of random values, and warns the user that they differ from PyTorch's."""
    name = op_name(at.node.target).split(".")[1]
    return draws_in_place_of(at.g, name, "PyTorch", seeds=(0, 0))


def _shape(at: OpContext, like: Any) -> Term:
    """Returns the shape that `like` describes, which is either a tensor or a list of sizes."""
    return like.shape if isinstance(like, Term) else at.size(0).expand(*like).shape


def _float64(at: OpContext, value: Any) -> Term:
    return at.term(value, FLOAT64)


@aten("rand.default,generator rand_like.default,generator uniform uniform_")
def uniform(at: OpContext, like: Any, low: float = 0, high: float = 1) -> Term:
    # The draw is rounded down to the dtype's precision here, since the final cast could round it up to 1.
    steps = 2.0 ** (ml_dtypes.finfo(at.dtype).nmant + 1)
    return low + (high - low) * ((_draws(at).uniform(_shape(at, like)) * steps).floor() / steps)


@aten("randn.default,generator randn_like.default,generator normal_ normal_functional")
def normal(at: OpContext, like: Any, mean: Any = 0, deviation: Any = 1) -> Term:
    return _float64(at, mean) + _float64(at, deviation) * _draws(at).normal(_shape(at, like))


@aten("normal.Tensor_float,float_Tensor,Tensor_Tensor,float_float")
def normal_around(at: OpContext, mean: Any, deviation: Any, sizes: Any = None) -> Term:
    """Draws values of shape `sizes`, or else of the shape that `mean` and `deviation` broadcast to."""
    like = _float64(at, mean) + _float64(at, deviation) if sizes is None else sizes
    return normal(at, like, mean, deviation)


@aten("randint_like.low_dtype,low_generator_dtype")
def integers_between(at: OpContext, like: Any, low: Number, high: Number) -> Term:
    return _draws(at).integers(_shape(at, like), at.size(low), at.size(high))


aten("randint_like.default,Tensor,generator,Tensor_generator")(lambda at, x, high: integers_between(at, x, 0, high))
aten("randint.default,generator")(lambda at, high, sizes: integers_between(at, sizes, 0, high))
aten("randint.low,low_generator")(lambda at, low, high, sizes: integers_between(at, sizes, low, high))
aten("randperm.default,generator")(lambda at, count: _draws(at).permutation(at.size(count)))
aten("log_normal")(lambda at, x, mean, deviation: normal(at, x, mean, deviation).exp())
aten("poisson")(lambda at, rate: _draws(at).poisson(rate.float64()))
aten("_standard_gamma")(lambda at, alpha: _draws(at).gamma(alpha.float64()))


@aten("exponential")
def exponential(at: OpContext, x: Term, rate: float | Term) -> Term:
    return -(1 - _draws(at).uniform(x.shape)).log() / rate


@aten("geometric")
def geometric(at: OpContext, x: Term, p: float) -> Term:
    failures = ((1 - _draws(at).uniform(x.shape)).log() / _float64(at, 1 - p).log()).floor()
    return failures + 1


@aten("binomial")
def binomial(at: OpContext, count: Term, p: Term) -> Term:
    return _draws(at).binomial(count.float64().expand(p.shape), p.float64().expand(count.shape))


@aten("bernoulli.default,p,Tensor bernoulli_.float")
def bernoulli(at: OpContext, x: Term, p: Any = None) -> Term:
    return _draws(at).uniform(x.shape) < _float64(at, x if p is None else p)


@aten("cauchy")
def cauchy(at: OpContext, x: Term, mean: float, width: float) -> Term:
    angle = math.pi * (_draws(at).uniform(x.shape) - 0.5)
    return mean + width * angle.sin() / angle.cos()


@aten("multinomial")
def multinomial(at: OpContext, weights: Term, count: Number, replacement: bool) -> Term:
    rows = weights.float64().reshape(product(weights.sizes[:-1]), weights.size(-1))
    count = at.size(count)
    if replacement:
        return _draws(at).categorical(rows.log(), count).reshape(*weights.sizes[:-1], count)
    # Each class waits for an exponential time, with its weight as the rate. The first `count` to arrive are drawn.
    times = exponential(at, rows, rate=rows)
    _, classes = nodes("TopK", 2, where(rows > 0, times, math.inf), vector(count), largest=0)
    return classes.reshape(*weights.sizes[:-1], count)


def dropped(at: OpContext, x: Term, rate: float, sizes: list[Any] | None = None) -> list[Term]:
    """Returns `x` after dropout, and the mask of kept elements. `sizes`, if given, is the mask's shape."""
    if not rate:
        return [x, at.term(True, BOOL).expand(x.shape)]
    is_kept = _draws(at).uniform(_shape(at, sizes or x)) < 1 - rate
    scale = 1 / (1 - rate) if rate < 1 else 0
    return [x * (is_kept.cast(x.dtype) * scale), is_kept]


@aten("native_dropout")
def dropout_with_mask(at: OpContext, x: Term, rate: float, is_training: bool | None) -> list[Term]:
    return dropped(at, x, 0 if is_training is False else rate)  # None means training.


@aten("dropout")
def dropout(at: OpContext, x: Term, rate: float, is_training: bool) -> Term:
    return dropped(at, x, rate if is_training else 0)[0]


@aten("feature_dropout")
def channel_dropout(at: OpContext, x: Term, rate: float, is_training: bool) -> Term:
    mask_sizes = [*x.sizes[:2], *[1] * (x.rank - 2)]
    return dropped(at, x, rate if is_training else 0, mask_sizes)[0]


@formula("rrelu")
def random_leaky_relu(at: OpContext, x: Term, low: float, high: float, is_training: bool) -> Term:
    is_positive = x > 0
    slope = uniform(at, x, low, high) if is_training else (low + high) / 2
    return where(is_positive, x, x * at.term(slope))
