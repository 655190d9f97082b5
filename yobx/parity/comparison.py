"""When two results count as equal."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from yobx._errors import ArgumentError
from yobx._text import format_shape
from yobx.builder.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    STRING,
    DType,
    as_bytes,
    as_dtype,
    dtype_name,
    is_float,
)

#: The error allowed, relative to a value plus the typical size of its neighbours.
_TOLERANCES = {FLOAT64: 1e-9, FLOAT32: 5e-5, FLOAT16: 1e-2, BFLOAT16: 5e-2}
#: A sum gathers many roundings, so two right programs differ by a multiple of what one rounding does.
_NOISE_FACTOR = 10


@dataclass(frozen=True)
class Tolerance:
    """`rtol` and `atol` are the user's, as in `numpy.allclose`. One that is None follows dtype and scale."""

    rtol: float | None = None
    atol: float | None = None
    #: The dtypes that the model computes in. A float32 result of float16 arithmetic is only as exact as float16.
    precisions: Collection[DType] = ()

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not 0 <= value < np.inf:  # With NaN or infinity, nothing could fail.
                raise ArgumentError(f"{name} must be a finite number that is not negative, and not {value}")

    @property
    def is_default(self) -> bool:
        return self.rtol is None and self.atol is None

    @property
    def epsilon(self) -> float:
        """The relative size of one rounding."""
        return max((float(ml_dtypes.finfo(dtype).eps) for dtype in self.precisions), default=0.0)

    def share(self, dtype: DType) -> float:
        """The default for a float of this dtype, relative to its size."""
        return max(_TOLERANCES[own] for own in (dtype, *self.precisions))

    def allowed(self, want: np.ndarray) -> np.ndarray | float:
        """The absolute error that each value may have."""
        if not is_float(want.dtype):
            return 0.0
        default = self.share(want.dtype)
        sizes = np.nan_to_num(np.abs(want.astype(np.float64)), nan=0.0, posinf=0.0)
        atol = default * _typical_size(sizes) if self.atol is None else self.atol
        return atol + (default if self.rtol is None else self.rtol) * sizes


@dataclass(frozen=True)
class Difference:
    """The largest absolute error, and what is wrong if anything is."""

    error: float = 0.0
    problem: str | None = None
    #: The largest finite magnitude among the expected values.
    scale: float = 0.0


def compare(got: np.ndarray, want: np.ndarray, allowed: np.ndarray | float) -> Difference:
    got_dtype, dtype = as_dtype(got.dtype), as_dtype(want.dtype)
    if got_dtype != dtype:
        return Difference(problem=f"dtype {dtype_name(got_dtype)}, expected {dtype_name(dtype)}")
    if got.shape != want.shape:
        return Difference(problem=f"shape {format_shape(got.shape)}, expected {format_shape(want.shape)}")
    if dtype == STRING:
        got, want = as_bytes(got), as_bytes(want)
    if not is_float(dtype):
        return Difference(problem=_describe(got, want, np.asarray(got != want, np.float64)))
    got, want = got.astype(np.float64), want.astype(np.float64)
    errors = _errors(got, want)
    problem = _describe(got, want, np.where(errors > allowed, errors, 0))
    scale = np.abs(want).max(initial=0, where=np.isfinite(want))
    return Difference(float(errors.max(initial=0)), problem, float(scale))


def deviation(got: Any, want: np.ndarray, tolerance: Tolerance) -> tuple[float, bool]:
    """The largest error as a share of the largest value, and whether the two agree.

    For what is no float it is the share of the elements that differ.
    """
    if not isinstance(got, np.ndarray) or got.shape != want.shape or as_dtype(got.dtype) != as_dtype(want.dtype):
        return np.inf, False
    if np.array_equal(got, want):
        return 0.0, True
    if not is_float(want.dtype):
        agrees = compare(got, want, 0.0).problem is None
        return 0.0 if agrees else float(np.mean(got != want)), agrees
    if want.dtype == np.float32 and tolerance.is_default and (found := _at_a_glance(got, want, tolerance)):
        return found
    exact = compare(got, want, tolerance.allowed(want))
    return exact.error / (exact.scale or 1), exact.problem is None


def _at_a_glance(got: np.ndarray, want: np.ndarray, tolerance: Tolerance) -> tuple[float, bool] | None:
    """Most results are far from the limit, and telling that takes a tenth of the time."""
    with np.errstate(all="ignore"):
        errors, sizes, share = np.abs(got - want), np.abs(want), tolerance.share(want.dtype)
        error, largest, rms = float(errors.max()), float(sizes.max()), float(np.sqrt(np.mean(sizes * sizes)))
    if not (np.isfinite(error) and 0 < rms < np.inf):
        return None
    if error > 2 * share * largest:
        return error / largest, False
    return (error / largest, True) if (errors <= share * (sizes + min(rms, 1))).all() else None


def rounding_noise(want: np.ndarray, variants: Sequence[np.ndarray], allowed: np.ndarray | float) -> np.ndarray | float:
    """The error that rounding explains, given the source's results when its last bits were changed."""
    moves = [_errors(variant, want) for variant in variants if is_float(want.dtype) and variant.shape == want.shape]
    if not moves:
        return 0.0
    noise = _NOISE_FACTOR * np.nan_to_num(np.max(moves, axis=0), posinf=0.0)
    # A few variants catch only some of the sensitive values, so each value gets a share of the worst one's room.
    return np.maximum(noise, 0.3 * np.max(noise, initial=0.0, where=noise > allowed))


def _errors(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Absolute errors: 0 between equal infinities or two NaNs, and infinite where only one side is such."""
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(same, 0, np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf))


def _typical_size(sizes: np.ndarray) -> float:
    """The root mean square, unless that comes from outliers such as the -1e9 of masked logits."""
    largest = float(sizes.max(initial=0))
    if not largest:
        return 1e-2  # All zeros: leave room for rounding, where values of about 1 cancelled.
    rms = largest * float(np.sqrt(np.mean(np.square(sizes / largest))))
    if rms <= 1:
        return rms
    return min(rms, max(1.0, 2 * float(np.quantile(np.unique(sizes[sizes > 0]), 0.5, method="lower"))))


def _describe(got: np.ndarray, want: np.ndarray, errors: np.ndarray) -> str | None:
    count = np.count_nonzero(errors)
    if not count:
        return None
    index = np.unravel_index(np.argmax(errors), errors.shape)
    found, expected = (f"{x:.7g}" if isinstance(x, float) else repr(x) for x in (got.item(index), want.item(index)))
    return f"{count} of {want.size} values differ; at {list(map(int, index))} it is {found}, expected {expected}"
