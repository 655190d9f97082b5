"""Changes to a drawn array that aim at one thing that the model does with it. Each is an `Edit` once it is bound."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from yobx.builder.dtypes import is_integer
from yobx.parity.inputs.input_profile import IdRanges
from yobx.parity.inputs.random_values import at_column, saturating_cast


def scaled(factor: float, ids: IdRanges, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scales all but the columns of `ids`. Integers do not become multiples of the factor."""
    numbers = x.astype(np.float64) + (rng.random(x.shape) if is_integer(x.dtype) else 0)
    result = saturating_cast(numbers * factor, x.dtype)
    for column in ids:
        result[at_column(column)] = x[at_column(column)]
    return result


def around(levels: Sequence[float], ids: IdRanges, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Puts most elements on a level or at some distance to either side, except where that is outside `ids`."""
    centres = rng.choice(levels, x.shape)
    distances = np.where(centres == 0, 1, np.abs(centres)) * 10 ** rng.uniform(-3, 0, x.shape)
    if is_integer(x.dtype) or ids:
        distances = np.where(rng.random(x.shape) < 0.5, 1, np.ceil(distances))
    near = saturating_cast(centres + distances * rng.choice([-1, 0, 1], x.shape, p=[0.4, 0.2, 0.4]), x.dtype)
    is_changed = np.asarray(rng.random(x.shape) < 0.75)
    for column, (low, high) in ids.items():
        is_changed[at_column(column)] &= (low <= near[at_column(column)]) & (near[at_column(column)] <= high)
    return np.where(is_changed, near, x)


def all_near(level: float, side: float, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Puts all elements to one `side` of a level, at a distance that is relative to it, so that their mean is there."""
    distance = side * (abs(level) or 1) * rng.uniform(0.5, 1, x.shape)
    return saturating_cast(
        level + (np.sign(side) * np.ceil(np.abs(distance)) if is_integer(x.dtype) else distance), x.dtype
    )


def padded(sentinel: float, is_at_end: bool, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fills whole steps of each row with a padding value: the last ones, or any. Each row keeps a step."""
    shape = x.shape[:2] if is_at_end or x.ndim < 4 else x.shape[:-1]
    if not shape or not x.size:
        return saturating_cast(np.full(x.shape, sentinel), x.dtype)
    steps, lengths = np.arange(shape[-1]), rng.integers(1, max(shape[-1], 2), (*shape[:-1], 1))
    is_padding = steps >= lengths if is_at_end else (rng.random(shape) < 0.5) & (steps != lengths)
    return np.where(is_padding.reshape(shape + (1,) * (x.ndim - len(shape))), saturating_cast(sentinel, x.dtype), x)


def blank_rows(sentinel: float, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fills every second row with a padding value."""
    x = x.copy()
    np.atleast_1d(x)[::2] = saturating_cast(sentinel, x.dtype)
    return x


def sprinkled(value: float, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Puts a value into one place, and into a fifth of the others."""
    is_changed = np.asarray(rng.random(x.shape) < 0.2)
    is_changed.flat[:1] = True
    return np.where(is_changed, saturating_cast(value, x.dtype), x)


def filled(value: float, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.full_like(x, saturating_cast(value, x.dtype))


def wide_integers(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws positive integers of any number of digits that the dtype holds, up to those of a time stamp in ms."""
    return saturating_cast(10 ** rng.uniform(0, min(13, np.log10(np.iinfo(x.dtype).max)), x.shape), x.dtype)


def next_of(pools: Mapping[int | None, np.ndarray], run: int, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fills each column with the part of its pool of ids or keys that falls to this `run`."""
    x = x.copy()
    for column, pool in pools.items():
        place = x[at_column(column)]
        place[...] = pool[(run * place.size + np.arange(place.size)) % len(pool)].reshape(place.shape)
    return x


def flags(share: float, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Makes this share of the elements true, in any places."""
    return np.asarray(rng.random(x.shape) < share).astype(x.dtype)
