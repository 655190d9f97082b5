"""Compares two arrays, within a tolerance that depends on their dtype and scale."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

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
    is_integer,
)

#: The default error allowed, as a share of a value's magnitude plus the typical magnitude in its array.
_TOLERANCES = {FLOAT64: 1e-9, FLOAT32: 5e-5, FLOAT16: 1e-2, BFLOAT16: 5e-2}
#: A sum gathers many roundings, so two correct programs differ by a multiple of the effect of one rounding.
_NOISE_FACTOR = 10
#: A row or column sets its own scale if its values are this many times smaller than the whole array's.
_SMALL_SLICE = 10
_EARLIER_ROWS = 8

#: The absolute error that each element of an array may have.
Allowed: TypeAlias = np.ndarray | float


@dataclass(frozen=True)
class Tolerance:
    """The user's `rtol` and `atol`, as in `numpy.allclose`. For None, the dtype and the scale of a result decide."""

    rtol: float | None = None
    atol: float | None = None
    #: The dtypes that the model computes in. A float32 result of float16 arithmetic is only as exact as float16.
    precisions: Collection[DType] = ()
    #: Whether a result may come from an op such as Sigmoid, whose small results are no more exact than its large ones.
    approximates: bool = True

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < np.inf):
                raise ArgumentError(f"{name} must be a finite number that is not negative, and not {value!r}")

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

    def allowed(self, want: np.ndarray, earlier: np.ndarray | None = None) -> Allowed:
        """Returns the error that each element may have. `earlier` is the same value in another run."""
        return self._allowed(want, lambda sizes: self._local_scale(sizes, earlier))

    def allowed_overall(self, want: np.ndarray) -> Allowed:
        """Returns the error that each element may have if one scale serves for the whole array."""
        return self._allowed(want, _typical_size)

    def _allowed(self, want: np.ndarray, scale_of: Callable[[np.ndarray], Allowed]) -> Allowed:
        if not is_float(want.dtype):
            has_tolerance = is_integer(want.dtype) and not self.is_default
            return (self.atol or 0.0) + (self.rtol or 0.0) * _magnitudes(want) if has_tolerance else 0.0
        default, sizes, limits = self.default_rtol(want.dtype), _magnitudes(want), ml_dtypes.finfo(want.dtype)
        # Some kernels flush subnormal numbers to zero. float16's are too large for that, and are kept.
        least = float(limits.smallest_subnormal if want.dtype == FLOAT16 else limits.smallest_normal)
        atol = default * scale_of(sizes) + least if self.atol is None else self.atol
        return atol + (default if self.rtol is None else self.rtol) * sizes

    def _local_scale(self, sizes: np.ndarray, earlier: np.ndarray | None) -> Allowed:
        """Returns the array's typical size, lowered for each row, column or channel whose values are far smaller."""
        overall = _typical_size(sizes)
        is_one_row = sizes.ndim > 0 and 1 < sizes.size == sizes.shape[-1]
        if is_one_row and earlier is not None and earlier.shape[-1:] == sizes.shape[-1:]:
            rows = np.vstack([sizes.ravel(), _magnitudes(earlier.reshape(-1, sizes.size)[:_EARLIER_ROWS])])
            scale = np.broadcast_to(_slice_scales(rows, overall), rows.shape)[0].reshape(sizes.shape)
        else:
            scale = _slice_scales(sizes, overall)
        return np.maximum(scale, min(overall, 1) / _SMALL_SLICE) if self.approximates else scale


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


def compare(got: np.ndarray, want: np.ndarray, allowed: Allowed) -> Difference:
    """Compares dtypes, shapes and values. Numbers may differ by `allowed`."""
    got_dtype, dtype = as_dtype(got.dtype), as_dtype(want.dtype)
    if got_dtype != dtype:
        return Difference(problem=f"dtype {dtype_name(got_dtype)}, expected {dtype_name(dtype)}")
    if got.shape != want.shape:
        return Difference(problem=f"shape {format_shape(got.shape)}, expected {format_shape(want.shape)}")
    if dtype == STRING:
        got, want = as_bytes(got), as_bytes(want)
    elif is_float(dtype):
        got, want = got.astype(np.float64), want.astype(np.float64)
    errors = absolute_errors(got, want)
    problem = _describe(got, want, np.where(errors > allowed, errors, 0))
    if not is_float(dtype):
        if is_integer(dtype) and errors.any():
            return Difference(float(errors.max()), problem, float(_magnitudes(want).max()))
        return Difference(problem=problem)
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
        agrees = compare(got, want, tolerance.allowed(want)).problem is None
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
    agrees = (errors <= rtol * (sizes + min(rms, 1) / _SMALL_SLICE)).all()
    return RelativeError(error / largest, True) if agrees else None


def rounding_noise(want: np.ndarray, variants: Sequence[np.ndarray], allowed: Allowed) -> Allowed:
    """Returns the error that rounding explains. `variants` are the source's results from perturbed runs."""
    moves = [
        absolute_errors(variant, want) for variant in variants if is_float(want.dtype) and variant.shape == want.shape
    ]
    if not moves:
        return 0.0
    noise = _NOISE_FACTOR * np.nan_to_num(np.max(moves, axis=0), posinf=0.0)
    # A few variants reveal only some of the sensitive elements, so every element gets a share of the worst noise.
    return np.maximum(noise, 0.3 * np.max(noise, initial=0.0, where=noise > allowed))


def absolute_errors(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Equal infinities and two NaNs give 0, and any other infinity or NaN gives inf. Texts that differ give 1."""
    if is_integer(want.dtype) and got.dtype == want.dtype:  # float64 cannot tell large neighbours apart.
        larger, smaller = (np.atleast_1d(pick(got, want)).astype(np.uint64) for pick in (np.maximum, np.minimum))
        return (larger - smaller).astype(np.float64).reshape(want.shape)
    if as_dtype(want.dtype) == STRING:
        return np.asarray(as_bytes(got) != as_bytes(want), np.float64)
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(same, 0, np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf))


def _magnitudes(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num(np.abs(x.astype(np.float64)), nan=0.0, posinf=0.0))


def _slice_scales(sizes: np.ndarray, overall: float) -> Allowed:
    """Returns for each element the least scale of the slices that hold it, where a slice fixes one axis's index."""
    scale: Allowed = overall
    squares, is_nonzero = np.square(np.minimum(sizes / overall, 1e100)), sizes > 0
    for axis in (axis for axis, size in enumerate(sizes.shape) if 1 < size < sizes.size):
        others = tuple(other for other in range(sizes.ndim) if other != axis)
        counts = is_nonzero.sum(others, keepdims=True)
        rms = overall * np.sqrt(squares.sum(others, keepdims=True) / np.maximum(counts, 1))
        is_small = (counts > 1) & (_SMALL_SLICE * rms < overall)  # One value may be small by chance.
        if is_small.any():
            scale = np.minimum(scale, np.where(is_small, _SMALL_SLICE * rms, overall))
    return scale


def _typical_size(sizes: np.ndarray) -> float:
    """Returns the root mean square, capped near the median so that outliers such as masked logits do not raise it."""
    largest = float(sizes.max(initial=0))
    if not largest:
        return 1e-2  # All zeros: leave room for rounding, where values of about 1 cancelled.
    rms = largest * float(np.sqrt(np.mean(np.square(sizes / largest))))
    if rms <= 1:
        return rms
    return min(rms, max(1.0, 2 * float(np.quantile(np.unique(sizes[sizes > 0]), 0.5, method="lower"))))


def _text(item: Any, digits: int) -> str:
    return f"{item:.{digits}g}" if isinstance(item, float) else repr(item)


def _describe(got: np.ndarray, want: np.ndarray, errors: np.ndarray) -> str | None:
    """Describes the nonzero `errors` by their count and the worst of them. None if there are none."""
    count = np.count_nonzero(errors)
    if not count:
        return None
    index = np.unravel_index(np.argmax(errors), errors.shape)
    items = got.item(index), want.item(index)
    digits = next((n for n in (7, 9) if len({_text(x, n) for x in items}) > 1), 17)
    found, expected = (_text(x, digits) for x in items)
    return f"{count} of {want.size} values differ; at {list(map(int, index))} it is {found}, expected {expected}"
