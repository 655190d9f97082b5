"""Counts the values of one activation over many runs, and chooses the range to which it is quantised."""

from __future__ import annotations

import numpy as np

from yobx.builder.dtypes import FLOAT32

#: A value's bin is the top of its float32: the sign, the exponent and four bits more. Such bins suit any range.
_DROPPED_BITS = 19
_BINS = 1 << (32 - _DROPPED_BITS)
#: Of a larger tensor, about this many values are counted in each run. Its extremes are always taken.
_COUNTED_VALUES = 1 << 16
#: The multiples of the observed range that are tried. None is smaller, since outliers often carry a network's signal.
_TRIED_SHARES = 2 ** (np.arange(-18, 43) / 14)
#: The extremes of this many examples show how heavy a tail is.
_TAIL_LENGTH = 8
#: The bounds of the bands of probability over which the growth of a range is averaged.
_BANDS = np.array([1, 0.5, 0.25, 0.1, 0.03, 0.01, 0.003])
#: Beyond this spread a tail has no variance.
_LARGEST_SPREAD = 0.5
#: The share of `max_error` that clipping may cost on inputs that were not seen.
_UNSEEN_SHARE = 1 / 3
#: In an example of up to this many values, one outlier decides the result, so its expected error counts in full. In a
#: larger example it is only held to `_UNSEEN_SHARE`.
_LARGEST_VECTOR = 4096
_LEVELS = 255


class Histogram:
    def __init__(self) -> None:
        self._counts = np.zeros(_BINS)
        self._below, self._above = _Tail(sign=-1), _Tail(sign=1)

    def add(self, x: np.ndarray) -> None:
        self._counts += _counts_of(x)
        examples = x.reshape(len(x) if x.ndim else 1, -1)
        self._below.add(examples, -examples.min(1))
        self._above.add(examples, examples.max(1))

    def best_range(self, is_symmetric: bool, max_error: float) -> tuple[float, float]:
        """Returns the range whose clipping and rounding together give the least squared error on further inputs.

        No measurement shows what further inputs lose beyond these, so that may take only a part of `max_error`.
        """
        values, counts = _occupied(self._counts)
        lows, highs = (tail.extremes[0] * _TRIED_SHARES for tail in (self._below, self._above))
        if is_symmetric:
            lows = highs = np.maximum(lows, highs)
        most_unseen = (_UNSEEN_SHARE * max_error) ** 2 * (np.square(values) @ counts)
        below = self._below.clipping_errors(self._counts, lows, most_unseen)
        above = self._above.clipping_errors(self._counts, highs, most_unseen)
        steps = (lows[:, None] + highs) / _LEVELS
        errors = below[:, None] + above + np.minimum(np.square(steps)[..., None] / 12, np.square(values)) @ counts
        if is_symmetric:
            return -(limit := float(highs[np.argmin(np.diag(errors))])), limit
        low, high = np.unravel_index(np.argmin(errors), errors.shape)
        return -float(lows[low]), float(highs[high])


class _Tail:
    """The examples that reach furthest to one side of zero."""

    def __init__(self, sign: int) -> None:
        self._sign = sign
        #: The magnitudes that they reach, from the largest down, and the histogram of the first.
        self.extremes = np.zeros(_TAIL_LENGTH)
        self._furthest = np.zeros(_BINS)

    def add(self, examples: np.ndarray, extremes: np.ndarray) -> None:
        if extremes.max() > self.extremes[0]:
            self._furthest = _counts_of(examples[extremes.argmax()])
        self.extremes = -np.sort(-np.append(self.extremes, extremes))[:_TAIL_LENGTH]

    def clipping_errors(self, counts: np.ndarray, limits: np.ndarray, most_unseen: float) -> np.ndarray:
        """Returns the squared error that is to be expected from clipping at each of the `limits`.

        The furthest of as many further examples may reach further. For a tail that falls as a power, the ratio of the
        two extremes is log-logistic. Hill's estimator gives its spread, which is taken one standard error higher.
        The error is infinite at a limit where that growth adds more than `most_unseen`, except at the last.
        """
        tail = self.extremes[self.extremes > 0]
        spread = float(np.log(tail[:-1] / tail[-1]).mean()) * (1 + (len(tail) - 1) ** -0.5) if len(tail) > 1 else 0.0
        factors = np.maximum(1 / np.sqrt(_BANDS[:-1] * _BANDS[1:]) - 1, 1) ** min(spread, _LARGEST_SPREAD)
        grown = np.array([self._clipped(self._furthest, limits, factor) for factor in factors])
        unseen = -np.diff(_BANDS) @ (grown - grown[0])
        errors = self._clipped(counts, limits) + unseen * (self._furthest.sum() <= _LARGEST_VECTOR)
        return np.where((unseen > most_unseen) & (limits < limits[-1]), np.inf, errors)

    def _clipped(self, histogram: np.ndarray, limits: np.ndarray, factor: float = 1) -> np.ndarray:
        values, counts = _occupied(histogram)
        magnitudes = np.minimum(self._sign * values, self.extremes[0]) * factor
        return np.square(np.maximum(magnitudes - limits[:, None], 0)) @ counts


def _counts_of(x: np.ndarray) -> np.ndarray:
    flat = x.reshape(-1)
    drawn = flat if x.size <= _COUNTED_VALUES else flat[np.random.default_rng(0).integers(x.size, size=_COUNTED_VALUES)]
    return np.bincount(drawn.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS) * (x.size / drawn.size)


def _occupied(histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the centre and the count of each bin that has values."""
    bins = np.flatnonzero(histogram)
    centres = ((bins << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)).astype(np.uint32).view(FLOAT32)
    return centres.astype(float), histogram[bins]
