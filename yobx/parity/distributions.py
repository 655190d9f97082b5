"""Tests whether two sets of random results come from the same distribution."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from yobx.builder.dtypes import FLOAT32, STRING, as_bytes
from yobx.parity.comparison import Difference, Tolerance

#: The chance that a right file fails one test.
_FALSE_ALARMS = 1e-9
#: How many elements of each output are tested alone, and how many in pairs.
_MAX_ELEMENTS, _MAX_PAIRED = 1024, 128


def compare_distributions(
    got: Mapping[int, Sequence[np.ndarray]], want: Mapping[int, Sequence[np.ndarray]], tolerance: Tolerance
) -> dict[int, Difference]:
    """Returns a `Difference` for each output whose distribution in the file is not that in the source.

    `got` and `want` have the results of each output in equally many runs on the same inputs. The Kolmogorov-Smirnov
    test is applied to each element, and to the mean and spread of each result. A second test counts how often two
    elements are high together, which shows whether they share a draw.
    """
    differences: dict[int, Difference] = {}
    are_high: list[np.ndarray] = []
    for index, results in got.items():
        runs, table = len(results), _as_table([*results, *want[index]])[:, :_MAX_ELEMENTS]
        # A source that seeds itself in each call repeats one draw, which does not show its distribution.
        if not table.size or (np.ptp(table[:runs], 0).any() and not np.ptp(table[runs:], 0).any()):
            continue
        centre = np.median(table, 0)
        # Zeros do not count towards the size of a rounding error, since a dropout makes most values zero.
        sizes = np.ma.masked_equal(np.abs(table), 0)
        slack = 10 * tolerance.default_rtol(FLOAT32) * np.ma.filled(np.ma.median(sizes, 0) + np.ma.median(sizes), 0)
        # Each element in units of its own spread. Their mean and spread show a fault that is small in each of them.
        scores = np.tanh((table - centre) / (table.std(0) + slack + 1e-30))
        columns = [*zip(table.T, slack, strict=True), (scores.mean(1), 0.1), (np.abs(scores).mean(1), 0.02)]
        distance = max(_distance(column[:runs], column[runs:], margin) for column, margin in columns)
        own = (scores > scores.mean(0))[:, table.std(0) > slack][:, :_MAX_PAIRED]
        are_high.append(own)
        if distance > _limit(len(columns), runs):
            problem = f"over {runs} runs its values have another distribution (KS distance {distance:.2f})"
            differences[index] = Difference(problem=problem)
        elif _differ_in_correlation(own, np.hstack(are_high), runs):
            differences[index] = Difference(problem=f"over {runs} runs, other elements share a draw than in the source")
    return differences


def _as_table(results: Sequence[np.ndarray]) -> np.ndarray:
    """Returns a row of finite numbers for each result. If the shape is random too, the row holds the sizes."""
    if len({y.shape for y in results}) > 1:
        return np.array([y.shape for y in results], np.float64)
    if results[0].dtype == STRING:
        _, numbers = np.unique([as_bytes(y).ravel() for y in results], return_inverse=True)
        return numbers.reshape(len(results), -1).astype(np.float64)
    table = np.array([y.ravel()[:_MAX_ELEMENTS] for y in results], np.float64)
    return np.nan_to_num(table, nan=1e30, posinf=2e30, neginf=-2e30)


def _limit(tests: int, runs: int) -> float:
    """Returns the gap between two frequencies that chance gives in none of this many tests, by Hoeffding's bound."""
    return math.sqrt(math.log(2 * tests / _FALSE_ALARMS) / runs)


def _distance(one: np.ndarray, other: np.ndarray, margin: float) -> float:
    """Returns the largest gap between two empirical distribution functions, beyond a shift by `margin`."""
    one, other = np.sort(one), np.sort(other)
    pairs = (one, other), (other, one)
    gaps = (np.searchsorted(a, a, "right") - np.searchsorted(b, a + margin, "right") for a, b in pairs)
    return max(float(gap.max()) for gap in gaps) / len(one)


def _differ_in_correlation(some: np.ndarray, others: np.ndarray, runs: int) -> bool:
    """Whether some two flags are equal far more often in the first `runs` rows than in the rest, or far less often."""
    a, b = some - 0.5, others - 0.5
    gaps = 2 * np.abs(a[:runs].T @ b[:runs] - a[runs:].T @ b[runs:]) / runs
    return bool(gaps.size) and bool(gaps.max() > _limit(gaps.size, runs))
