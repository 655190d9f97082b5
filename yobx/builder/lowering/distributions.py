"""Random values in float64, from ONNX's uniform and normal ones."""

from __future__ import annotations

import math

import numpy as np

from yobx.builder.lowering import arithmetic, gamma, special
from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.searching import argsort, bisect, search_sorted
from yobx.builder.lowering.terms import Term, call, minimum, node, where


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

    def truncated_normal(self, shape: Term, low: Term, high: Term) -> Term:
        # The distribution function is exact only in its lower tail, so the upper one is mirrored.
        sign = where(low > 0, low.constant(-1), 1)
        first, last = (call(arithmetic.erfc, -sign * bound / math.sqrt(2)) / 2 for bound in (low, high))
        return (sign * special.ndtri(first + (last - first) * self.uniform(shape))).clip(low, high)

    def permutation(self, count: Term) -> Term:
        return argsort(self.uniform(count[None]))

    def categorical(self, logits: Term, count: Term) -> Term:
        """`count` classes for each row. One whose logit is not finite is never drawn."""
        logits = where(abs(logits) < math.inf, logits, -math.inf)
        totals = (logits - logits.max(1, keepdims=True)).exp().cumsum(1)
        wanted = self.uniform(logits.zeros(logits.size(0), count).shape) * totals[:, -1:]
        return search_sorted(totals, wanted, right=True)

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
