"""Samples from probability distributions, computed in float64 from ONNX's uniform and normal random operators."""

from __future__ import annotations

import math
import zlib

import ml_dtypes
import numpy as np

from yobx.builder.dtypes import DType
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering import gamma, special
from yobx.lowering.iteration import loop
from yobx.lowering.sort_search import argsort, bisect, search_sorted
from yobx.lowering.terms import Term, minimum, node, where


def classes_at(logits: Term, quantiles: Term) -> Term:
    """Returns, for each row of float64 logits, the classes at the matching row of `quantiles`.

    A class whose logit is not finite is never chosen.
    """
    logits = where(abs(logits) < math.inf, logits, -math.inf)
    totals = (logits - logits.max(1, keepdims=True)).exp().cumsum(1)
    return search_sorted(totals, quantiles * totals[:, -1:], right=True)


def within_two_deviations(quantiles: Term) -> Term:
    """Returns the values at `quantiles` of the standard normal distribution, truncated at -2 and 2."""
    tail = math.erfc(math.sqrt(2)) / 2
    return special.ndtri(tail + (1 - 2 * tail) * quantiles).clip(-2, 2)


class Draws:
    """A source of random tensors.

    With a `seed`, each random node gets a seed of its own, and each new onnxruntime session repeats the same values.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._seeds = None if seed is None else np.random.default_rng(seed)

    def _draw(self, op_type: str, like: Term) -> Term:
        return node(op_type, like, seed=None if self._seeds is None else float(self._seeds.integers(1, 2**24)))

    def uniform(self, shape: Term) -> Term:
        """Returns values in [0, 1)."""
        return self._draw("RandomUniformLike", shape.constant(0, np.float64).expand(shape))

    def uniform_in(self, dtype: DType, shape: Term) -> Term:
        """Returns values in [0, 1), rounded down to the precision of `dtype`, so that a cast cannot make them 1."""
        levels = 2.0 ** ml_dtypes.finfo(dtype).nmant
        return (self.uniform(shape) * levels).floor() / levels

    def normal(self, shape: Term) -> Term:
        return self._draw("RandomNormalLike", shape.constant(0, np.float64).expand(shape))

    def bits(self, shape: Term) -> Term:
        """Returns int64 values in which all 64 bits are random."""
        high, low = ((self.uniform(shape) * 2.0**32).int64() for _ in range(2))
        return high * 2**32 + low

    def integers(self, shape: Term, low: Term, high: Term) -> Term:
        """Returns int64 values in [low, high)."""
        width = (high.int64() - low.int64()).cast(np.uint64)
        return low.int64() + (self.bits(shape).cast(np.uint64) % width).int64()

    def truncated_normal(self, shape: Term) -> Term:
        """Returns standard normal values that lie within two standard deviations."""
        return within_two_deviations(self.uniform(shape))

    def permutation(self, count: Term) -> Term:
        return argsort(self.uniform(count[None]))

    def categorical(self, logits: Term, count: Term) -> Term:
        """Draws `count` classes for each row of logits."""
        return classes_at(logits, self.uniform(logits.zeros(logits.size(0), count).shape))

    def gamma(self, alpha: Term) -> Term:
        """Draws one value for each shape parameter in `alpha`, by Marsaglia and Tsang's rejection method."""
        d = where(alpha < 1, alpha + 1, alpha) - 1 / 3

        def attempt(i: Term, values: Term, is_pending: Term) -> list[Term]:
            x = self._draw("RandomNormalLike", values)
            v = (1 + x / (9 * d).sqrt()) ** 3.0
            is_accepted = self._draw("RandomUniformLike", values).log() < x * x / 2 + d - d * v + d * v.log()
            return [where(is_pending & is_accepted, d * v, values), is_pending & ~is_accepted]

        def any_pending(values: Term, is_pending: Term) -> Term:
            return is_pending.any()

        values, _ = loop(200, [d, (alpha > 0) & (alpha < math.inf)], attempt, as_long_as=any_pending)
        return where(alpha < 1, values * self.uniform(alpha.shape) ** (1 / alpha), values)

    def poisson(self, rate: Term) -> Term:
        """Draws one value for each rate, by a binary search in the cumulative distribution function."""
        quantile = self.uniform(rate.shape)
        largest = minimum(rate + 10 * rate.sqrt() + 40, 2.0**62).int64()

        def is_too_small(k: Term) -> Term:
            _, cumulative = gamma.incomplete_gamma(k.float64() + 1, rate)
            return cumulative <= quantile

        return bisect(largest * 0, largest, is_too_small)

    def binomial(self, count: Term, p: Term) -> Term:
        """Draws the successes in `count` trials of probability `p`. Both must have the result's shape."""
        quantile = self.uniform(p.shape)
        largest = count.int64()

        def is_too_small(k: Term) -> Term:
            return gamma.incomplete_beta(count - k.float64(), k.float64() + 1, 1 - p) <= quantile

        return bisect(largest * 0, largest, is_too_small)


def draws_in_place_of(g: Builder, op_type: str, source: str, seeds: tuple[int, int]) -> Draws:
    """Returns the draws for a random op, and warns that they differ from the source's. Seeds of 0 mean no seed."""
    g.warn(f"{op_type} is random: the file draws other values than {source}, from the same distribution.")
    return Draws(zlib.crc32(repr(seeds).encode()) if any(seeds) else None)
