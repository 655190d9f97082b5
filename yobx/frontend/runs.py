"""One run of a source model, and the ways in which a run can fail."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import is_float


class SourceError(Exception):
    """The source does not accept these inputs."""


class SourceTimeout(SourceError):
    """The source did not finish on these inputs in the time that it was given."""


class SourceCannotRun(ConversionError):
    """The source's framework cannot run it on any inputs, so nothing can be compared with it."""


@dataclass(frozen=True)
class Sample:
    """The inputs of one run of the source, and what the source returned."""

    feed: list[np.ndarray]
    state: list[np.ndarray]
    #: The outputs, followed by the next state.
    expected: list[np.ndarray]
    #: Whether the inputs are far larger, smaller or longer than typical ones, so that rounding may swamp a result.
    is_extreme: bool = False

    @property
    def next_state(self) -> list[np.ndarray]:
        return self.expected[len(self.expected) - len(self.state) :]

    @property
    def is_meaningful(self) -> bool:
        """Whether a wrong file could fail on this sample: some output has values, and none is all NaN or infinite."""
        filled = [y for y in self.expected if y.size]
        return bool(filled) and all(np.isfinite(y).any() for y in filled if is_float(y.dtype))

    @property
    def is_ordinary(self) -> bool:
        """Whether the inputs are finite and not empty, and no output holds NaN."""
        finite = all(x.size and (not is_float(x.dtype) or np.isfinite(x).all()) for x in self.feed)
        return finite and not any(np.isnan(y).any() for y in self.expected if is_float(y.dtype))


def perturbed(array: np.ndarray, epsilon: float, rng: np.random.Generator) -> np.ndarray:
    """Scales each float by up to `1 ± epsilon`, as if it had been rounded another way.

    Whole numbers stay as they are, since no rounding made them.
    """
    if not is_float(array.dtype):
        return array
    change = np.asarray(rng.random(array.shape, np.float32))
    change -= 0.5
    change *= 2 * epsilon
    with np.errstate(invalid="ignore"):
        result = np.asarray(array * change)
        result += array
        np.copyto(result, array, where=array == np.floor(array))
    return result.astype(array.dtype, copy=False)
