"""Counts the values of one activation over many runs, and chooses the range to which it is quantised."""

from __future__ import annotations

import numpy as np

from yobx.builder.dtypes import FLOAT32

#: A bin is the top of a float32: its sign, its exponent and four bits more. Such bins suit any range.
_DROPPED_BITS = 19
_BINS = 1 << (32 - _DROPPED_BITS)
#: Of a larger tensor, about this many values are counted in each run. Its extremes are always taken.
_COUNTED_VALUES = 1 << 16
#: The multiples of the observed range that are tried. No less is kept, since outliers often carry a network's signal.
_TRIED_SHARES = np.geomspace(0.4, 8, 61)
#: The extremes of this many examples show how heavy a tail is.
_TAIL_LENGTH = 8
#: The bounds of the bands of probability over which the growth of a range is averaged.
_BANDS = np.array([1, 0.5, 0.25, 0.1, 0.03, 0.01, 0.003])
#: Beyond this spread a tail has no variance.
_LARGEST_SPREAD = 0.5
_UNSEEN_SHARE = 1 / 3
_LEVELS = 255


class Histogram:
    def __init__(self) -> None:
        self._counts = np.zeros(_BINS)
        #: For the negative side and the positive one, the magnitudes that the most extreme examples reach.
        self._tails = np.zeros((2, _TAIL_LENGTH))
        self._rng = np.random.default_rng(0)

    def add(self, x: np.ndarray) -> None:
        examples, flat = x.reshape(len(x) if x.ndim else 1, -1), x.reshape(-1)
        extremes = np.hstack([self._tails, [-examples.min(1), examples.max(1)]])
        self._tails = -np.sort(-extremes, axis=1)[:, :_TAIL_LENGTH]
        drawn = flat if x.size <= _COUNTED_VALUES else flat[self._rng.integers(x.size, size=_COUNTED_VALUES)]
        self._counts += np.bincount(drawn.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS) * (x.size / drawn.size)

    def best_range(self, is_symmetric: bool, max_error: float) -> tuple[float, float]:
        """Returns the range whose clipping and rounding together give the least squared error on further inputs.

        No measurement shows what further inputs lose beyond these, so that may take only a part of `max_error`.
        """
        bins = np.flatnonzero(self._counts)
        values = ((bins << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)).astype(np.uint32).view(FLOAT32).astype(float)
        counts = self._counts[bins]
        lows, highs = self._tails[:, :1] * _TRIED_SHARES
        if is_symmetric:
            lows = highs = np.maximum(lows, highs)
        most_unseen = (_UNSEEN_SHARE * max_error) ** 2 * (np.square(values) @ counts)
        below = _clipping_errors(-values, counts, self._tails[0], lows, most_unseen)
        above = _clipping_errors(values, counts, self._tails[1], highs, most_unseen)
        steps = (lows[:, None] + highs) / _LEVELS
        errors = below[:, None] + above + np.minimum(np.square(steps)[..., None] / 12, np.square(values)) @ counts
        if is_symmetric:
            return -(limit := float(highs[np.argmin(np.diag(errors))])), limit
        low, high = np.unravel_index(np.argmin(errors), errors.shape)
        return -float(lows[low]), float(highs[high])


def _clipping_errors(
    values: np.ndarray, counts: np.ndarray, tail: np.ndarray, limits: np.ndarray, most_unseen: float
) -> np.ndarray:
    """Returns the squared error that is to be expected from clipping at each of the upper `limits`.

    As many further examples may reach higher than these did. For a tail that falls as a power, the ratio of the two
    maxima is log-logistic. Hill's estimator gives its spread, which is taken one standard error higher. The error is
    infinite at a limit where that growth adds more than `most_unseen`, except at the last.
    """
    tail = tail[tail > 0]
    spread = float(np.log(tail[:-1] / tail[-1]).mean()) * (1 + (len(tail) - 1) ** -0.5) if len(tail) > 1 else 0.0
    chances = np.sqrt(_BANDS[:-1] * _BANDS[1:])
    factors = np.maximum(1 / chances - 1, 1) ** min(spread, _LARGEST_SPREAD)
    grown = np.minimum(values, tail.max(initial=0)) * factors[:, None]
    by_band = np.square(np.maximum(grown - limits[:, None, None], 0)) @ counts
    expected = np.average(by_band, axis=1, weights=-np.diff(_BANDS))
    return np.where((expected - by_band[:, 0] > most_unseen) & (limits < limits[-1]), np.inf, expected)
