"""Rejection samplers on a Philox stream, which accept and reject the same candidates as TensorFlow's CPU kernels.

The gamma, Poisson and binomial samplers take float64 vectors with one element for each result. Each result reads its
own range of the stream's blocks, which its entry in `numbers` selects, so all results make their attempts together.
A result is "pending" until a candidate for it is accepted.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from yobx.builder.dtypes import FLOAT64
from yobx.lowering import arithmetic
from yobx.lowering.gamma import lgamma
from yobx.lowering.iteration import loop, scan
from yobx.lowering.philox import Philox
from yobx.lowering.seeded_draws import as_normal, as_uniform, correctly_rounded, values_per_block
from yobx.lowering.terms import Term, arange, call, concat, minimum, where

#: How many blocks of the stream are reserved for each result.
_BLOCKS_PER_RESULT = 256
_BLOCKS_PER_INVERSION = 42
#: Valid parameters never need this many attempts. The limit keeps a model from hanging where TensorFlow would.
_MAX_ATTEMPTS = 1000
#: From this mean on, Poisson and binomial values come from Hörmann's transformed rejection.
_LARGE_MEAN = 10
#: Marks a buffer as empty. No uniform or normal value is as large.
_EMPTY = 100.0
#: log(k!) minus Stirling's approximation, for each k that is too small for the asymptotic series.
_STIRLING_ERRORS = [
    math.lgamma(k + 1) - (k + 0.5) * math.log(k + 1) + (k + 1) - math.log(math.tau) / 2 for k in range(10)
]


def _repeat(attempt: Callable[..., Sequence[Term]], is_pending: Term, *state: Term) -> list[Term]:
    """Runs `is_pending, *state = attempt(i, is_pending, *state)` until no result is pending. Returns the state."""

    def any_pending(is_pending: Term, *state: Term) -> Term:
        return is_pending.any()

    return loop(_MAX_ATTEMPTS, [is_pending, *state], attempt, as_long_as=any_pending)[1:]


def _pairs(stream: Philox, offsets: Term, transform: Callable[..., Term] = as_uniform) -> tuple[Term, Term]:
    """Returns the two float64 values of each block, with the second one first, as the samplers read them."""
    values = transform(stream.blocks(offsets), FLOAT64)
    return values[1::2], values[0::2]


def _transformed_rejection(
    stream: Philox, starts: Term, is_pending: Term, propose: Callable[[Term, Term, Term], tuple[Term, Term]]
) -> Term:
    """Runs Hörmann's transformed rejection. `propose(u, margin, v)` returns a candidate and whether it is accepted.

    u is uniform around 0, `margin` is its distance from the nearer of -1/2 and 1/2, and v is uniform from 0 to 1.
    """

    def attempt(i: Term, is_pending: Term, values: Term) -> list[Term]:
        u, v = _pairs(stream, starts + i)
        candidates, is_accepted = propose(u - 0.5, 0.5 - abs(u - 0.5), v)
        return [is_pending & ~is_accepted, where(is_pending & is_accepted, candidates, values)]

    return _repeat(attempt, is_pending, starts.constant(math.nan, FLOAT64).expand(starts.shape))[0]


def gamma(stream: Philox, numbers: Term, alpha: Term) -> Term:
    """Draws by Marsaglia and Tsang's method.

    Normal and uniform values each have a buffer, which is refilled from the next block when it is empty.
    """
    d = alpha + where(alpha < 1, alpha.constant(2 / 3), -1 / 3)
    c = (1 / 3) / d.sqrt()

    def read(transform: Callable[..., Term], is_wanted: Term, offsets: Term, buffer: Term) -> tuple[Term, Term, Term]:
        """Returns a buffer's next value, and the new offsets and buffer once the wanted values are consumed."""
        first, second = _pairs(stream, offsets, transform)
        is_empty = buffer.equals(_EMPTY)
        refills = is_wanted & is_empty
        return (
            where(is_empty, first, buffer),
            offsets + refills.int64(),
            where(refills, second, is_wanted, _EMPTY, buffer),
        )

    def attempt(i: Term, is_pending: Term, values: Term, offsets: Term, normals: Term, uniforms: Term) -> list[Term]:
        x, offsets, normals = read(as_normal, is_pending, offsets, normals)
        root = 1 + c * x
        is_tried = is_pending & ~(root <= 0)
        v = root * root * root
        u, offsets, uniforms = read(as_uniform, is_tried, offsets, uniforms)
        is_squeezed = u < 1 - 0.0331 * (x * x) * (x * x)
        is_accepted = is_tried & (is_squeezed | (u.log() < 0.5 * x * x + d * (1 - v + v.log())))
        return [is_pending & ~is_accepted, where(is_accepted, d * v, values), offsets, normals, uniforms]

    empty = alpha.constant(_EMPTY).expand(alpha.shape)
    is_exponential = alpha.equals(1)
    values, offsets, _, uniforms = _repeat(attempt, ~is_exponential, d, numbers * _BLOCKS_PER_RESULT, empty, empty)
    u, _, _ = read(as_uniform, is_exponential, offsets, uniforms)
    return where(is_exponential, -call(arithmetic.log1p, -u), alpha < 1, values * u ** (1 / alpha), values)


def poisson(stream: Philox, numbers: Term, rate: Term, largest: float) -> Term:
    """Draws by Knuth's product for a small rate, and else by Hörmann's PTRS, which rejects values above `largest`."""
    starts = numbers * _BLOCKS_PER_RESULT
    is_small = rate < _LARGE_MEAN
    limit = where(is_small, (-rate).exp(), 1)

    def multiply(i: Term, is_pending: Term, counts: Term, product: Term) -> list[Term]:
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
    """Draws the number of successes, by inversion for a small mean and by rejection for a large one.

    `trials` and `chance` have the source's dtype, because the choice of method must round as the source's does.
    """
    is_mirrored = chance.float64() > 0.5
    smaller = where(is_mirrored, 1 - chance, chance)
    is_large = trials * smaller >= _LARGE_MEAN
    n, p = trials.float64(), smaller.float64()
    is_drawn = (n > 0) & (p > 0)
    large = _binomial_by_rejection(stream, numbers * _BLOCKS_PER_RESULT, is_drawn & is_large, n, p)
    small = _binomial_by_inversion(stream, numbers * _BLOCKS_PER_INVERSION, is_drawn & ~is_large, n, p)
    successes = where(p <= 0, 0, p.is_nan(), math.nan, is_large, large, small)
    return where(n <= 0, 0, is_mirrored, n - successes, successes)


def _binomial_by_inversion(stream: Philox, starts: Term, is_pending: Term, n: Term, p: Term) -> Term:
    """Counts how many geometric waiting times fit into n trials."""
    log_failure = call(arithmetic.log1p, -p)

    def wait(i: Term, is_pending: Term, counts: Term, total: Term) -> list[Term]:
        for u in _pairs(stream, starts + i):
            total = total + (u.log() / log_failure).ceil()
            is_pending = is_pending & (total <= n)
            counts = counts + is_pending.float64()
        return [is_pending, counts, total]

    return _repeat(wait, is_pending, n.zeros(n.shape), n.zeros(n.shape))[0]


def _binomial_by_rejection(stream: Philox, starts: Term, is_pending: Term, n: Term, p: Term) -> Term:
    """Draws by Hörmann's BTRS algorithm."""
    deviation = (n * p * (1 - p)).sqrt()
    odds = p / (1 - p)
    mode = ((n + 1) * p).floor()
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

    return _transformed_rejection(stream, starts, is_pending, propose)


def _stirling_error(k: Term) -> Term:
    """Returns log(k!) minus Stirling's approximation of it."""
    last = len(_STIRLING_ERRORS) - 1
    square = (k + 1) * (k + 1)
    is_listed = (k >= 0) & (k <= last)
    series = (1 / 12 - (1 / 360 - (1 / 1260) / square) / square) / (k + 1)
    return where(is_listed, k.constant(_STIRLING_ERRORS).take(where(is_listed, k, 0).int64()), series)


def bounded_normal(stream: Philox, count: Term, mean: Term, deviation: Term, low: Term, high: Term) -> Term:
    """Returns a row of `count` normal values between `low` and `high` for each element of the four vectors.

    A row starts in the stream where the previous row stopped, so the rows are drawn one after the other.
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
    """Returns `count` values, read from block `start` on, and the offset of the first block that is left unread.

    Candidates are normal if the bounds hold much of the distribution. Otherwise they are uniform or exponential,
    whichever Robert's "Simulation of truncated normal variables" (1995) finds more often accepted.
    """
    dtype, width = low.dtype, values_per_block(low.dtype)
    root = (low * low + 4).sqrt()
    is_normal = ((low < -1.3) & (high >= 0)) | ((high > 1.3) & (low <= 0))
    is_narrow = high - low < 2 * correctly_rounded(Term.exp, 0.5 + low * (low - root) / 4) / (low + root)
    is_uniform = ~is_normal & is_narrow
    rate = (low + root) / 2

    def draw_more(i: Term, values: Term, start: Term) -> list[Term]:
        missing = count - values.size(0)
        blocks = 2 * (missing / width + 2)
        words, slots = stream.blocks(start + arange(blocks)), arange(blocks * width)
        u = as_uniform(words, dtype)
        z = where(is_uniform, u * (high - low) + low, -correctly_rounded(Term.log, u) / rate + low)
        # The acceptance test reads a partner: one block later for a uniform candidate, and else the next value.
        partner_offset = where(is_uniform, slots.constant(width), 1)
        partners = u.take(minimum(slots + partner_offset, slots.size(0) - 1))
        is_candidate = (slots / partner_offset % 2).equals(0)
        excess = where(low < rate, rate - z, low - rate)
        exponent = where(is_uniform, where(low < 0, 0, low * low) - z * z, -excess * excess) / 2
        is_accepted = is_candidate & (partners <= correctly_rounded(Term.exp, exponent)) & (is_uniform | (z < high))
        z = where(is_normal, as_normal(words, dtype), z)
        taken = where(is_normal, (z >= low) & (z <= high), is_accepted).nonzero()[:missing]
        used = concat([[0], taken])[-1] / width + 1 + is_uniform.int64()
        return [concat([values, z.take(taken)]), start + where(taken.size(0) < missing, blocks, used)]

    def is_short(values: Term, start: Term) -> Term:
        return values.size(0) < count

    values, end = loop(_MAX_ATTEMPTS, [low.zeros(0), start], draw_more, as_long_as=is_short, resizes=True)
    return values.reshape(count), end
