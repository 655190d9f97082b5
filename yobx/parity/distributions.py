"""Tests whether two sets of random results come from the same distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from yobx.parity.comparison import Difference, Tolerance

#: The chance that a right file fails one test.
_FALSE_ALARMS = 1e-9
_MAX_ELEMENTS = 4096
#: The distances at which elements are tested for sharing a draw.
_LAGS = range(1, 33)


def compare_distributions(got: Sequence[np.ndarray], want: Sequence[np.ndarray], tolerance: Tolerance) -> Difference:
    """Applies the Kolmogorov-Smirnov test to the elements, and to each result's mean, spread and correlations.

    `got` and `want` have the same number of results, from runs on the same inputs. If the shape is random too, the
    sizes are compared.
    """
    results = [*got, *want]
    if len({y.shape for y in results}) > 1:
        table = np.array([y.shape for y in results], np.float64)
    elif results[0].dtype.kind == "O":
        texts = [[x.decode(errors="replace") if isinstance(x, bytes) else x for x in y.flat] for y in results]
        table = np.unique(texts, return_inverse=True)[1].reshape(len(results), -1).astype(np.float64)
    else:
        table = np.array(
            [np.nan_to_num(y.ravel().astype(np.float64), nan=1e30, posinf=2e30, neginf=-2e30) for y in results]
        )
    if not table.size:
        return Difference()
    table = table[:, :_MAX_ELEMENTS]
    slack = 10 * tolerance.default_rtol(np.dtype(np.float32)) * (np.abs(np.median(table, 0)) + np.median(np.abs(table)))
    # Each element in units of its own spread. Their mean and spread show a fault that is small in each of them.
    scores = np.tanh((table - np.median(table, 0)) / (table.std(0) + slack + 1e-30))
    columns = [*zip(table.T, slack, strict=True), (scores.mean(1), 0.1), (np.abs(scores).mean(1), 0.02)]
    lags = (lag for lag in _LAGS if lag < scores.shape[1])
    columns += (((scores[:, lag:] * scores[:, :-lag]).mean(1), 0.02) for lag in lags)
    distance = max(_distance(column[: len(got)], column[len(got) :], margin) for column, margin in columns)
    if distance <= math.sqrt(math.log(2 * len(columns) / _FALSE_ALARMS) / len(got)):
        return Difference()
    return Difference(problem=f"over {len(got)} runs its values have another distribution (KS distance {distance:.2f})")


def _distance(one: np.ndarray, other: np.ndarray, margin: float) -> float:
    """Returns the largest gap between two empirical distribution functions, beyond a shift by `margin`."""
    one, other = np.sort(one), np.sort(other)
    gaps = (
        np.searchsorted(a, a, "right") - np.searchsorted(b, a + margin, "right")
        for a, b in ((one, other), (other, one))
    )
    return max(float(gap.max()) for gap in gaps) / len(one)
