"""The run of a verification that is worth looking into."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yobx._text import format_shape
from yobx.builder.dtypes import is_float
from yobx.parity.comparison import Tolerance, deviation
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.pairing import Pairing
from yobx.parity.reference import Reference, Sample

#: A change explains an error if it leaves no more than this share of it.
EXPLAINED = 0.1


@dataclass(frozen=True)
class Trial:
    reference: Reference
    file: OnnxFile
    pairing: Pairing
    tolerance: Tolerance
    seconds: float | None
    sample: Sample
    #: What the file gave, or None if its run failed, and the positions of the results that differ.
    results: list[np.ndarray] | None
    failing: list[int]
    #: Whether the file's run failed by running out of time.
    is_endless: bool = False

    @property
    def where(self) -> str:
        pairs = zip(self.reference.inputs, self.sample.feed, strict=True)
        return ", ".join(f"{port.name}{format_shape(x.shape)}" for port, x in pairs) or "no inputs"

    @property
    def default_tolerance(self) -> Tolerance:
        return Tolerance(precisions=self.tolerance.precisions)

    def worst_row(self) -> list[np.ndarray] | None:
        """The feed with only that row of its batch that differs most. None unless both sides take any batch."""
        pairs = zip(self.reference.inputs, self.pairing.inputs, strict=True)
        is_batch = [all(port.shape and not isinstance(port.shape[0], int) for port in pair) for pair in pairs]
        sizes = {len(x) for x, is_cut in zip(self.sample.feed, is_batch, strict=True) if is_cut}
        if len(sizes) != 1 or (count := sizes.pop()) < 2:
            return None
        row = 0
        if self.failing and self.results is not None:
            got, want = self.results[self.failing[0]], self.sample.expected[self.failing[0]]
            if got.shape == want.shape and want.shape[:1] == (count,):
                row = max(range(count), key=lambda i: self._distance(got[i : i + 1], want[i : i + 1])[0])
        return [x[row : row + 1] if is_cut else x for x, is_cut in zip(self.sample.feed, is_batch, strict=True)]

    def resembles(self, results: Sequence[Any]) -> bool:
        """Whether another graph is as wrong as the file, and in the same way; or as right, where rounding is all."""
        if self.results is None:
            return any(y is not None and not isinstance(y, np.ndarray) for y in results)
        return self._are_near(results, self.results, 0.5 if self.failing else 1 / EXPLAINED)

    def is_wrong(self, results: Sequence[Any] | None) -> bool:
        """Whether another graph has a good part of the file's error. None stands for a run that failed."""
        return results is None or not self._are_near(results, self.sample.expected, EXPLAINED)

    def _are_near(self, results: Sequence[Any], targets: Sequence[np.ndarray], share: float) -> bool:
        """Within the tolerance, or within this share of the file's own error."""
        for position in self.failing or range(len(targets)):
            if results[position] is not None:
                error, agrees = self._distance(results[position], targets[position])
                own = self._distance(self.results[position], self.sample.expected[position])[0] if self.results else 0
                if not agrees and not error < share * own < np.inf:
                    return False
        return True

    def _distance(self, got: Any, want: np.ndarray) -> tuple[float, bool]:
        """For floats it is absolute, so that distances to different arrays compare."""
        error, agrees = deviation(got, want, self.tolerance)
        scale = float(np.abs(want).max(initial=0, where=np.isfinite(want))) if is_float(want.dtype) else 1
        return error * (scale or 1), agrees
