"""Random values in float64, from ONNX's uniform and normal ones."""

from __future__ import annotations

import math

import numpy as np

from yobx.builder.lowering import gamma, special
from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.searching import argsort, bisect, search_sorted
from yobx.builder.lowering.terms import Term, minimum, node, where


def classes_at(logits: Term, quantiles: Term) -> Term:
    """For each row of float64 logits, the classes at a row of quantiles. One whose logit is not finite is left out."""
    logits = where(abs(logits) < math.inf, logits, -math.inf)
    totals = (logits - logits.max(1, keepdims=True)).exp().cumsum(1)
    return search_sorted(totals, quantiles * totals[:, -1:], right=True)


def within_two_deviations(quantiles: Term) -> Term:
    """The quantile function of the standard normal distribution, truncated at -2 and 2."""
    tail = math.erfc(math.sqrt(2)) / 2
    return special.ndtri(tail + (1 - 2 * tail) * quantiles).clip(-2, 2)


class Draws:
    """With a seed, each new onnxruntime session repeats the same values."""

    def __init__(self, seed: int | None = None) -> None:
        self._seeds = None if seed is None else np.random.default_rng(seed)

    def _draw(self, op_type: str, like: Term) -> Term:
        return node(op_type, like, seed=None if self._seeds is None else float(self._seeds.integers(1, 2**24)))

    def uniform(self, shape: Term) -> Term:
        """From 0, and below 1."""
        return self._draw("RandomUniformLike", shape.constant(0, np.float64).expand(shape))

    def normal(self, shape: Term) -> Term:
        return self._draw("RandomNormalLike", shape.constant(0, np.float64).expand(shape))

    def bits(self, shape: Term) -> Term:
        """An int64 with all of its bits random."""
        high, low = ((self.uniform(shape) * 2.0**32).int64() for _ in range(2))
        return high * 2**32 + low

    def integers(self, shape: Term, low: Term, high: Term) -> Term:
        """From `low`, and below `high`."""
        width = (high.int64() - low.int64()).cast(np.uint64)
        return low.int64() + (self.bits(shape).cast(np.uint64) % width).int64()

    def truncated_normal(self, shape: Term) -> Term:
        """Within two standard deviations."""
        return within_two_deviations(self.uniform(shape))

    def permutation(self, count: Term) -> Term:
        return argsort(self.uniform(count[None]))

    def categorical(self, logits: Term, count: Term) -> Term:
        """`count` classes for each row."""
        return classes_at(logits, self.uniform(logits.zeros(logits.size(0), count).shape))

    def gamma(self, alpha: Term) -> Term:
        """By Marsaglia and Tsang's rejection."""
        d = where(alpha < 1, alpha + 1, alpha) - 1 / 3

        def attempt(i: Term, values: Term, is_open: Term) -> list[Term]:
            x = self._draw("RandomNormalLike", values)
            v = (1 + x / (9 * d).sqrt()) ** 3.0
            is_accepted = self._draw("RandomUniformLike", values).log() < x * x / 2 + d - d * v + d * v.log()
            return [where(is_open & is_accepted, d * v, values), is_open & ~is_accepted]

        values, _ = loop(
            200, [d, (alpha > 0) & (alpha < math.inf)], attempt, as_long_as=lambda v, is_open: is_open.any()
        )
        return where(alpha < 1, values * self.uniform(alpha.shape) ** (1 / alpha), values)

    def poisson(self, rate: Term) -> Term:
        wanted, most = self.uniform(rate.shape), minimum(rate + 10 * rate.sqrt() + 40, 2.0**62).int64()
        return bisect(most * 0, most, lambda k: gamma.incomplete_gamma(k.float64() + 1, rate)[1] <= wanted)

    def binomial(self, count: Term, p: Term) -> Term:
        """Both have the result's shape."""
        wanted, most = self.uniform(p.shape), count.int64()
        return bisect(
            most * 0, most, lambda k: gamma.incomplete_beta(count - k.float64(), k.float64() + 1, 1 - p) <= wanted
        )
