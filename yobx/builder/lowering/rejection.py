"""Rejection samplers on a Philox stream, which accept and reject the same candidates as TensorFlow's CPU kernels.

The gamma, Poisson and binomial samplers take float64 vectors with one element for each result. Each result has a
stretch of the stream to itself, which its entry in `numbers` selects, so all results make their attempts together.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from yobx.builder.dtypes import FLOAT64
from yobx.builder.lowering import arithmetic
from yobx.builder.lowering.gamma import lgamma
from yobx.builder.lowering.iteration import loop, scan
from yobx.builder.lowering.philox import Philox
from yobx.builder.lowering.seeded import as_normal, as_uniform, correctly_rounded, values_per_block
from yobx.builder.lowering.terms import Term, arange, call, concat, minimum, where

#: The blocks that each result has to itself.
_STRETCH = 256
_BINOMIAL_INVERSION_STRETCH = 42
#: No valid parameters need as many. The limit keeps a file from hanging on those for which TensorFlow does.
_MOST_ATTEMPTS = 1000
#: From this mean on, Poisson and binomial values come from Hörmann's transformed rejection.
_LARGE_MEAN = 10
#: Marks a buffer as empty. No uniform or normal value is as large.
_EMPTY = 100.0
#: What Stirling's formula lacks of log(k!), for the k that are too small for its series.
_STIRLING_ERRORS = [
    math.lgamma(k + 1) - (k + 0.5) * math.log(k + 1) + (k + 1) - math.log(math.tau) / 2 for k in range(10)
]


def _repeat(attempt: Callable[..., Sequence[Term]], is_open: Term, *state: Term) -> list[Term]:
    """Runs `is_open, *state = attempt(i, is_open, *state)` until no result is open, and gives the state."""
    return loop(_MOST_ATTEMPTS, [is_open, *state], attempt, as_long_as=lambda is_open, *state: is_open.any())[1:]


def _pairs(stream: Philox, offsets: Term, transform: Callable[..., Term] = as_uniform) -> tuple[Term, Term]:
    """The two float64 values of each block. These samplers read the second one first."""
    values = transform(stream.blocks(offsets), FLOAT64)
    return values[1::2], values[0::2]


def _transformed_rejection(
    stream: Philox, starts: Term, is_open: Term, propose: Callable[[Term, Term, Term], tuple[Term, Term]]
) -> Term:
    """Hörmann's scheme. `propose(u, margin, v)` gives a candidate and whether it is accepted.

    u is uniform around 0, `margin` is its distance from the nearer of -1/2 and 1/2, and v is uniform from 0 to 1.
    """

    def attempt(i: Term, is_open: Term, values: Term) -> list[Term]:
        u, v = _pairs(stream, starts + i)
        candidates, is_accepted = propose(u - 0.5, 0.5 - abs(u - 0.5), v)
        return [is_open & ~is_accepted, where(is_open & is_accepted, candidates, values)]

    return _repeat(attempt, is_open, starts.constant(math.nan, FLOAT64).expand(starts.shape))[0]


def gamma(stream: Philox, numbers: Term, alpha: Term) -> Term:
    """By Marsaglia and Tsang's method. Normal and uniform values each have a buffer that takes a block when empty."""
    d = alpha + where(alpha < 1, alpha.constant(2 / 3), -1 / 3)
    c = (1 / 3) / d.sqrt()

    def read(transform: Callable[..., Term], is_wanted: Term, offsets: Term, spare: Term) -> tuple[Term, Term, Term]:
        """The next value of a buffer, and the offsets and the buffer after the wanted values are taken."""
        first, second = _pairs(stream, offsets, transform)
        is_empty = spare.equals(_EMPTY)
        refills = is_wanted & is_empty
        return (
            where(is_empty, first, spare),
            offsets + refills.int64(),
            where(refills, second, is_wanted, _EMPTY, spare),
        )

    def attempt(i: Term, is_open: Term, values: Term, offsets: Term, normals: Term, uniforms: Term) -> list[Term]:
        x, offsets, normals = read(as_normal, is_open, offsets, normals)
        root = 1 + c * x
        is_tried, v = is_open & ~(root <= 0), root * root * root
        u, offsets, uniforms = read(as_uniform, is_tried, offsets, uniforms)
        is_squeezed = u < 1 - 0.0331 * (x * x) * (x * x)
        is_accepted = is_tried & (is_squeezed | (u.log() < 0.5 * x * x + d * (1 - v + v.log())))
        return [is_open & ~is_accepted, where(is_accepted, d * v, values), offsets, normals, uniforms]

    empty, is_exponential = alpha.constant(_EMPTY).expand(alpha.shape), alpha.equals(1)
    values, offsets, _, uniforms = _repeat(attempt, ~is_exponential, d, numbers * _STRETCH, empty, empty)
    u, _, _ = read(as_uniform, is_exponential, offsets, uniforms)
    return where(is_exponential, -call(arithmetic.log1p, -u), alpha < 1, values * u ** (1 / alpha), values)


def poisson(stream: Philox, numbers: Term, rate: Term, largest: float) -> Term:
    """By Knuth's product for a small rate, and Hörmann's PTRS for a large one. Values above `largest` are rejected."""
    starts, is_small = numbers * _STRETCH, rate < _LARGE_MEAN
    limit = where(is_small, (-rate).exp(), 1)

    def multiply(i: Term, is_open: Term, counts: Term, product: Term) -> list[Term]:
        for u in _pairs(stream, starts + i):
            product = product * u
            counts = counts + (product > limit).float64()
        return [product > limit, counts, product]

    b = 0.931 + 2.53 * rate.sqrt()
    a = -0.059 + 0.02483 * b

    def propose(u: Term, margin: Term, v: Term) -> tuple[Term, Term]:
        k = ((2 * a / margin + b) * u + rate + 0.43).floor()
        is_squeezed = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        is_hopeless = (k < 0) | ((margin < 0.013) & (v > margin))
        height = (v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)).log()
        is_under = height <= -rate + k * rate.log() - lgamma(k + 1)
        return k, (k <= largest) & (is_squeezed | (~is_hopeless & is_under))

    zeros = rate.zeros(rate.shape)
    small, _ = _repeat(multiply, is_small, zeros, zeros + 1)
    large = _transformed_rejection(stream, starts, ~is_small & (rate < math.inf), propose)
    return where(is_small, small, rate < math.inf, large, rate)


def binomial(stream: Philox, numbers: Term, trials: Term, chance: Term) -> Term:
    """`trials` and `chance` keep the source's dtype, in which the choice between the two methods is rounded."""
    is_mirrored = chance.float64() > 0.5
    smaller = where(is_mirrored, 1 - chance, chance)
    is_large, n, p = trials * smaller >= _LARGE_MEAN, trials.float64(), smaller.float64()
    is_drawn = (n > 0) & (p > 0)
    large = _binomial_by_rejection(stream, numbers * _STRETCH, is_drawn & is_large, n, p)
    small = _binomial_by_inversion(stream, numbers * _BINOMIAL_INVERSION_STRETCH, is_drawn & ~is_large, n, p)
    successes = where(p <= 0, 0, p.is_nan(), math.nan, is_large, large, small)
    return where(n <= 0, 0, is_mirrored, n - successes, successes)


def _binomial_by_inversion(stream: Philox, starts: Term, is_open: Term, n: Term, p: Term) -> Term:
    """Counts the geometric waits that fit into n trials."""
    log_failure = call(arithmetic.log1p, -p)

    def wait(i: Term, is_open: Term, counts: Term, total: Term) -> list[Term]:
        for u in _pairs(stream, starts + i):
            total = total + (u.log() / log_failure).ceil()
            is_open = is_open & (total <= n)
            counts = counts + is_open.float64()
        return [is_open, counts, total]

    return _repeat(wait, is_open, n.zeros(n.shape), n.zeros(n.shape))[0]


def _binomial_by_rejection(stream: Philox, starts: Term, is_open: Term, n: Term, p: Term) -> Term:
    """Hörmann's BTRS."""
    deviation, odds, mode = (n * p * (1 - p)).sqrt(), p / (1 - p), ((n + 1) * p).floor()
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    at_mode = (mode + 0.5) * ((mode + 1) / (odds * (n - mode + 1))).log()
    at_mode = at_mode + _stirling_error(mode) + _stirling_error(n - mode)

    def propose(u: Term, margin: Term, v: Term) -> tuple[Term, Term]:
        k = ((2 * a / margin + b) * u + (n * p + 0.5)).floor()
        is_squeezed = (margin >= 0.07) & (v <= 0.92 - 4.2 / b)
        height = (v * ((2.83 + 5.1 / b) * deviation) / (a / (margin * margin) + b)).log()
        at_k = (n + 1) * ((n - mode + 1) / (n - k + 1)).log() + (k + 0.5) * (odds * (n - k + 1) / (k + 1)).log()
        is_under = height <= at_mode + at_k - _stirling_error(k) - _stirling_error(n - k)
        return k, is_squeezed | ((k >= 0) & (k <= n) & is_under)

    return _transformed_rejection(stream, starts, is_open, propose)


def _stirling_error(k: Term) -> Term:
    last, square = len(_STIRLING_ERRORS) - 1, (k + 1) * (k + 1)
    is_listed = (k >= 0) & (k <= last)
    series = (1 / 12 - (1 / 360 - (1 / 1260) / square) / square) / (k + 1)
    return where(is_listed, k.constant(_STIRLING_ERRORS).take(where(is_listed, k, 0).int64()), series)


def bounded_normal(stream: Philox, count: Term, mean: Term, deviation: Term, low: Term, high: Term) -> Term:
    """A row of `count` normal values between `low` and `high`, for each element of the four vectors.

    A row starts in the stream where the one before it stopped, so the rows are drawn one after the other.
    """
    is_mirrored = low.equals(-math.inf) | (high < mean)
    deviation = where(is_mirrored, -deviation, deviation)
    bounds = [(where(is_mirrored, one, other) - mean) / deviation for one, other in ((high, low), (low, high))]

    def draw_row(row: list[Term], start: Term) -> tuple[list[Term], list[Term]]:
        values, end = _standard_normal_between(stream, start, count, *row)
        return [end], [values]

    _, (rows,) = scan(bounds, [count.constant(0)], draw_row)
    return rows.reshape(mean.size(0), count) * deviation[:, None] + mean[:, None]


def _standard_normal_between(stream: Philox, start: Term, count: Term, low: Term, high: Term) -> tuple[Term, Term]:
    """Gives the values, and the offset of the first block that they leave unread.

    Candidates are normal if the bounds hold much of the distribution. Otherwise they are uniform or exponential,
    whichever Robert's "Simulation of truncated normal variables" (1995) finds more often accepted.
    """
    dtype, width = low.dtype, values_per_block(low.dtype)
    root = (low * low + 4).sqrt()
    is_normal = ((low < -1.3) & (high >= 0)) | ((high > 1.3) & (low <= 0))
    is_narrow = high - low < 2 * correctly_rounded(Term.exp, 0.5 + low * (low - root) / 4) / (low + root)
    is_uniform, rate = ~is_normal & is_narrow, (low + root) / 2

    def draw_more(i: Term, values: Term, start: Term) -> list[Term]:
        missing = count - values.size(0)
        blocks = 2 * (missing / width + 2)
        words, slots = stream.blocks(start + arange(blocks)), arange(blocks * width)
        u = as_uniform(words, dtype)
        z = where(is_uniform, u * (high - low) + low, -correctly_rounded(Term.log, u) / rate + low)
        # A uniform candidate is judged by its partner in the next block, and an exponential one by the next value.
        reach = where(is_uniform, slots.constant(width), 1)
        partners, is_candidate = u.take(minimum(slots + reach, slots.size(0) - 1)), (slots / reach % 2).equals(0)
        excess = where(low < rate, rate - z, low - rate)
        exponent = where(is_uniform, where(low < 0, 0, low * low) - z * z, -excess * excess) / 2
        is_accepted = is_candidate & (partners <= correctly_rounded(Term.exp, exponent)) & (is_uniform | (z < high))
        z = where(is_normal, as_normal(words, dtype), z)
        taken = where(is_normal, (z >= low) & (z <= high), is_accepted).nonzero()[:missing]
        used = concat([[0], taken])[-1] / width + 1 + is_uniform.int64()
        return [concat([values, z.take(taken)]), start + where(taken.size(0) < missing, blocks, used)]

    def is_short(values: Term, start: Term) -> Term:
        return values.size(0) < count

    values, end = loop(_MOST_ATTEMPTS, [low.zeros(0), start], draw_more, as_long_as=is_short, resizes=True)
    return values.reshape(count), end
