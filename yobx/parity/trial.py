"""One run of a source and its file on the same inputs, kept for the diagnosis to examine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yobx._text import format_shape
from yobx.builder.dtypes import is_float
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample
from yobx.parity.comparison import Tolerance, relative_error
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.port_pairs import Pairing

#: A change explains an error if it leaves no more than this share of the error.
EXPLAINED_SHARE = 0.1


@dataclass(frozen=True)
class Trial:
    """One sample, the file's results on it, and everything that is needed to run both sides again."""

    source: RunnableModel
    file: OnnxFile
    pairing: Pairing
    tolerance: Tolerance
    #: The time limit for a run of the file.
    seconds: float | None
    sample: Sample
    #: The file's results in the order of `sample.expected`, or None if its run failed.
    results: list[np.ndarray] | None
    #: The indices of the results that differ.
    failing: list[int]
    #: Whether the file's run failed by running out of time.
    timed_out: bool = False

    @property
    def input_shapes(self) -> str:
        """The inputs as a message names them, such as `x[2, 3], y[2]`."""
        pairs = zip(self.source.signature.inputs, self.sample.feed, strict=True)
        return ", ".join(f"{port.name}{format_shape(x.shape)}" for port, x in pairs) or "no inputs"

    @property
    def default_tolerance(self) -> Tolerance:
        """The tolerance without the user's `rtol` and `atol`."""
        return Tolerance(precisions=self.tolerance.precisions)

    @property
    def feed_size(self) -> int:
        return sum(x.size for x in self.sample.feed)

    def worst_row(self) -> list[np.ndarray] | None:
        """Returns the feed cut down to the row of its batch that differs most.

        Returns None unless both sides have a dynamic batch axis, and the feed has one batch size of 2 or more.
        """
        pairs = zip(self.source.signature.inputs, self.pairing.inputs, strict=True)
        has_batch = [all(port.shape and not isinstance(port.shape[0], int) for port in pair) for pair in pairs]
        sizes = {len(x) for x, is_batched in zip(self.sample.feed, has_batch, strict=True) if is_batched}
        if len(sizes) != 1 or (count := sizes.pop()) < 2:
            return None
        row = 0
        if self.failing and self.results is not None:
            got, want = self.results[self.failing[0]], self.sample.expected[self.failing[0]]
            if got.shape == want.shape and want.shape[:1] == (count,):
                row = max(range(count), key=lambda i: self._distance(got[i : i + 1], want[i : i + 1])[0])
        return [
            x[row : row + 1] if is_batched else x for x, is_batched in zip(self.sample.feed, has_batch, strict=True)
        ]

    def resembles_file(self, results: Sequence[Any]) -> bool:
        """Whether another graph's results are wrong in the same way as the file's, or about as right as the file's.

        If the file's run failed, the other graph must have failed too.
        """
        if self.results is None:
            return any(y is not None and not isinstance(y, np.ndarray) for y in results)
        return self._are_near(results, self.results, 0.5 if self.failing else 1 / EXPLAINED_SHARE)

    def is_wrong(self, results: Sequence[Any] | None) -> bool:
        """Whether another graph's results have a good part of the file's error. None stands for a run that failed."""
        return results is None or not self._are_near(results, self.sample.expected, EXPLAINED_SHARE)

    def _are_near(self, results: Sequence[Any], targets: Sequence[np.ndarray], share: float) -> bool:
        """Whether the results are within the tolerance of the targets, or within this share of the file's own error.

        If some outputs of the file differ, only those count. A result that is None is skipped.
        """
        for index in self.failing or range(len(targets)):
            if results[index] is not None:
                error, agrees = self._distance(results[index], targets[index])
                of_file = self._distance(self.results[index], self.sample.expected[index])[0] if self.results else 0
                if not agrees and not error < share * of_file < np.inf:
                    return False
        return True

    def _distance(self, got: Any, want: np.ndarray) -> tuple[float, bool]:
        """Returns `relative_error`, made absolute for floats so that distances to different arrays can be compared."""
        error, agrees = relative_error(got, want, self.tolerance)
        scale = float(np.abs(want).max(initial=0, where=np.isfinite(want))) if is_float(want.dtype) else 1
        return error * (scale or 1), agrees
