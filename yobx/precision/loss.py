"""Measures how far one output of a lossy file is from the source's, over several runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from yobx.builder.dtypes import as_dtype, is_float, is_integer
from yobx.parity.comparison import Tolerance, absolute_errors, compare
from yobx.parity.report import OutputReport

#: Fewer values may have a norm near zero by chance.
_FEWEST_VALUES = 32
#: A value from this size on, which the file gives exactly, is the fill of a mask. Its norm would hide any error.
_MASK_FILL = 1e4


class _Run(NamedTuple):
    #: The squared norms of the error, of the source's result and of the file's, and the product of the two results.
    sums: np.ndarray
    size: int


def _suffice(runs: list[_Run]) -> bool:
    """Whether the runs have enough values, not all zero, for an error to be measured on them alone."""
    return sum(run.size for run in runs) >= _FEWEST_VALUES and any(run.sums[1] for run in runs)


class OutputLoss:
    """The error of one output: the L2 norm of the difference, as a share of the output's norm.

    For ids and flags it is the share of values that differ.
    """

    def __init__(self, tolerance: Tolerance) -> None:
        """If the user has set the `tolerance`, each element must be within it."""
        self._tolerance = tolerance
        self._runs: dict[Hashable, list[_Run]] = defaultdict(list)
        self._is_numeric = True
        self._rows = self._same_tops = 0
        self.largest_error = self.largest_value = 0.0
        #: Describes a run whose result has another shape or dtype, or other infinities and NaNs.
        self.problem: str | None = None
        self.outside_tolerance: str | None = None

    def add(self, got: np.ndarray, want: np.ndarray, kind: Hashable) -> float:
        """Returns the error of this run. The runs of one `kind` are averaged, and the worst kind counts."""
        if is_float(want.dtype) and is_float(as_dtype(got.dtype)):  # Some tools lower a file's outputs too.
            got, want = got.astype(float), want.astype(float)
        errors = None if got.shape != want.shape else absolute_errors(got, want)
        if errors is None or as_dtype(got.dtype) != as_dtype(want.dtype) or np.isinf(errors).any():
            self.problem = self.problem or compare(got, want, np.finfo(float).max).problem
            return np.inf
        if not self._tolerance.is_default:
            self.outside_tolerance = self.outside_tolerance or compare(got, want, self._tolerance.allowed(want)).problem
        # Narrow integers are pixels or samples of sound.
        self._is_numeric = is_float(want.dtype) or (is_integer(want.dtype) and want.dtype.itemsize <= 2)
        if self._is_numeric:
            sums = self._numeric_sums(got.astype(float), want.astype(float), errors)
        else:
            sums = np.array([np.count_nonzero(errors), want.size, 0, 0], float)
        self._runs[kind if self._is_numeric else None].append(_Run(sums, want.size))
        return self._share(sums)

    def _numeric_sums(self, got: np.ndarray, want: np.ndarray, errors: np.ndarray) -> np.ndarray:
        counted = np.isfinite(want) & ((errors > 0) | (np.abs(want) < _MASK_FILL))
        if _may_be_scores(want):
            self._rows += len(want)
            self._same_tops += int(np.count_nonzero(want[np.arange(len(want)), got.argmax(1)] == want.max(1)))
        got, want = got[counted], want[counted]
        self.largest_error = max(self.largest_error, float(errors.max(initial=0)))
        self.largest_value = max(self.largest_value, float(np.abs(want).max(initial=0)))
        return np.array([np.square(errors).sum(), want @ want, got @ got, got @ want])

    @property
    def error(self) -> float:
        return np.inf if self.problem else self._share(self._worst_sums())

    def fill_in(self, report: OutputReport) -> None:
        report.relative_error, report.max_error, report.scale = self.error, self.largest_error, self.largest_value
        report.top1_agreement = self._same_tops / self._rows if self._rows else None
        if self._is_numeric and not self.problem:
            _, of_source, of_file, product = self._worst_sums()
            norms = np.sqrt(of_source * of_file)
            report.cosine = float(min(product / norms, 1) if norms else of_source == of_file)

    def _worst_sums(self) -> np.ndarray:
        """Returns the sums of the worst kind of runs. A kind with too few values, or only zeros, joins another kind."""
        kinds = sorted(self._runs.values(), key=lambda runs: not _suffice(runs))
        alone = [runs for runs in kinds[1:] if _suffice(runs)]
        first = [run for runs in kinds[1:] if not _suffice(runs) for run in runs] + (kinds[0] if kinds else [])
        return max(map(self._averaged, [first, *alone]), key=self._share)

    def _averaged(self, runs: list[_Run]) -> np.ndarray:
        """Scales each run to the same norm, so that one with large results does not hide the others."""
        alone = [run for run in runs if self._is_numeric and _suffice([run])]
        others = [run for run in runs if not (self._is_numeric and _suffice([run]))]
        scaled = sum((run.sums / run.sums[1] for run in alone), np.zeros(4))
        pooled = sum((run.sums for run in others), np.zeros(4))
        if not alone:
            return pooled
        typical_norm = np.mean([run.sums[1] / run.size for run in alone]) * sum(run.size for run in others)
        return scaled + pooled * len(others) / ((pooled[1] if _suffice(others) else typical_norm) or 1)

    def _share(self, sums: np.ndarray) -> float:
        share = sums[0] / sums[1] if sums[1] else float(sums[0] > 0)
        return float(np.sqrt(share) if self._is_numeric else share)


def _may_be_scores(y: np.ndarray) -> bool:
    """Whether a result may be a classifier's. Rows of norm 1 that hold negative values are embeddings."""
    if y.ndim != 2 or y.shape[1] < 2:
        return False
    return bool((y >= 0).all()) or not np.allclose(np.linalg.norm(y, axis=1), 1, atol=1e-3)
