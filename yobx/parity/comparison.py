"""Compares two arrays, within a tolerance that depends on their dtype and scale."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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

#: The default error allowed, as a share of a value's magnitude plus the typical magnitude in its array.
_TOLERANCES = {FLOAT64: 1e-9, FLOAT32: 5e-5, FLOAT16: 1e-2, BFLOAT16: 5e-2}
#: A sum gathers many roundings, so two correct programs differ by a multiple of the effect of one rounding.
_NOISE_FACTOR = 10


@dataclass(frozen=True)
class Tolerance:
    """The user's `rtol` and `atol`, as in `numpy.allclose`. For None, the dtype and the scale of a result decide."""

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
        """The relative size of one rounding in the model's coarsest dtype."""
        return max((float(ml_dtypes.finfo(dtype).eps) for dtype in self.precisions), default=0.0)

    def default_rtol(self, dtype: DType) -> float:
        """Returns the relative tolerance of this float dtype, or of the model's coarsest dtype if that is larger."""
        return max(_TOLERANCES[each] for each in (dtype, *self.precisions))

    def allowed(self, want: np.ndarray) -> np.ndarray | float:
        """Returns the absolute error that each element of `want` may have."""
        if not is_float(want.dtype):
            return 0.0
        default = self.default_rtol(want.dtype)
        sizes = np.nan_to_num(np.abs(want.astype(np.float64)), nan=0.0, posinf=0.0)
        atol = default * _typical_size(sizes) if self.atol is None else self.atol
        return atol + (default if self.rtol is None else self.rtol) * sizes


@dataclass(frozen=True)
class Difference:
    """The result of a comparison: the largest absolute error, and a description if the arrays do not agree."""

    error: float = 0.0
    problem: str | None = None
    #: The largest finite magnitude among the expected values.
    scale: float = 0.0


class RelativeError(NamedTuple):
    error: float
    agrees: bool


def compare(got: np.ndarray, want: np.ndarray, allowed: np.ndarray | float) -> Difference:
    """Compares dtypes, shapes and values. Floats may differ by `allowed`, and all other values must be equal."""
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


def relative_error(got: Any, want: np.ndarray, tolerance: Tolerance) -> RelativeError:
    """Returns the largest error as a share of the largest expected value, and whether the two arrays agree.

    For other dtypes than floats, the error is the share of the elements that differ. It is infinite if `got` is not an
    array of the expected shape and dtype.
    """
    if not isinstance(got, np.ndarray) or got.shape != want.shape or as_dtype(got.dtype) != as_dtype(want.dtype):
        return RelativeError(np.inf, False)
    if np.array_equal(got, want):
        return RelativeError(0.0, True)
    if not is_float(want.dtype):
        agrees = compare(got, want, 0.0).problem is None
        return RelativeError(0.0 if agrees else float(np.mean(got != want)), agrees)
    if want.dtype == np.float32 and tolerance.is_default and (found := _quick_error(got, want, tolerance)):
        return found
    exact = compare(got, want, tolerance.allowed(want))
    return RelativeError(exact.error / (exact.scale or 1), exact.problem is None)


def _quick_error(got: np.ndarray, want: np.ndarray, tolerance: Tolerance) -> RelativeError | None:
    """Decides in a tenth of the time if the error is far from the tolerance, as most are. Otherwise returns None."""
    rtol = tolerance.default_rtol(want.dtype)
    with np.errstate(all="ignore"):
        errors, sizes = np.abs(got - want), np.abs(want)
        error, largest = float(errors.max()), float(sizes.max())
        rms = float(np.sqrt(np.mean(sizes * sizes)))
    if not (np.isfinite(error) and 0 < rms < np.inf):
        return None
    if error > 2 * rtol * largest:
        return RelativeError(error / largest, False)
    return RelativeError(error / largest, True) if (errors <= rtol * (sizes + min(rms, 1))).all() else None


def rounding_noise(want: np.ndarray, variants: Sequence[np.ndarray], allowed: np.ndarray | float) -> np.ndarray | float:
    """Returns the error that rounding explains. `variants` are the source's results from perturbed runs."""
    moves = [_errors(variant, want) for variant in variants if is_float(want.dtype) and variant.shape == want.shape]
    if not moves:
        return 0.0
    noise = _NOISE_FACTOR * np.nan_to_num(np.max(moves, axis=0), posinf=0.0)
    # A few variants reveal only some of the sensitive elements, so every element gets a share of the worst noise.
    return np.maximum(noise, 0.3 * np.max(noise, initial=0.0, where=noise > allowed))


def _errors(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Returns the absolute errors. Equal infinities and two NaNs give 0, and any other infinity or NaN gives inf."""
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(same, 0, np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf))


def _typical_size(sizes: np.ndarray) -> float:
    """Returns the root mean square, capped near the median so that outliers such as masked logits do not raise it."""
    largest = float(sizes.max(initial=0))
    if not largest:
        return 1e-2  # All zeros: leave room for rounding, where values of about 1 cancelled.
    rms = largest * float(np.sqrt(np.mean(np.square(sizes / largest))))
    if rms <= 1:
        return rms
    return min(rms, max(1.0, 2 * float(np.quantile(np.unique(sizes[sizes > 0]), 0.5, method="lower"))))


def _describe(got: np.ndarray, want: np.ndarray, errors: np.ndarray) -> str | None:
    """Describes the nonzero `errors` by their count and the worst of them. None if there are none."""
    count = np.count_nonzero(errors)
    if not count:
        return None
    index = np.unravel_index(np.argmax(errors), errors.shape)
    found, expected = (f"{x:.7g}" if isinstance(x, float) else repr(x) for x in (got.item(index), want.item(index)))
    return f"{count} of {want.size} values differ; at {list(map(int, index))} it is {found}, expected {expected}"
