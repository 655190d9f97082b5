"""NumPy versions of the operators that fold. Each is tested against onnxruntime, and follows it where they differ."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from yobx.builder.dtypes import STRING, as_dtype, is_float, is_integer
from yobx.builder.facts import Unknown
from yobx.builder.shape_rules import slice_indices

Array = np.ndarray


def evaluate(op_type: str, arrays: list[Array | None], attributes: dict[str, Any]) -> Array:
    """The result of one node. Raises Unknown for operands whose result is left to the runtime."""
    with np.errstate(all="ignore"):
        return np.asarray(EVALUATORS[op_type](*arrays, **attributes))


def _div(a: Array, b: Array) -> Array:
    return a / b if is_float(a.dtype) else (a - _mod(a, b, fmod=1)) // b


def _mod(a: Array, b: Array, fmod: int = 0) -> Array:
    if is_integer(b.dtype) and not b.all():
        raise Unknown
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _pow(a: Array, b: Array) -> Array:
    if not is_float(a.dtype) or a.dtype != b.dtype:
        raise Unknown
    return np.power(a, b)


def _cast(x: Array, to: int, **float8_options: Any) -> Array:
    dtype = as_dtype(to)
    if STRING in (x.dtype, dtype) or not (is_float(dtype) or dtype.kind in "iub"):
        raise Unknown
    if is_float(x.dtype) and is_integer(dtype):
        limits, wide = np.iinfo(dtype), x.astype(np.float64)
        if not ((wide > limits.min - 1) & (wide < limits.max + 1)).all():
            raise Unknown  # C++ leaves the result undefined.
    return x.astype(dtype)


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape.tolist())]
    if 0 in sizes and -1 in sizes:
        raise Unknown
    return x.reshape(sizes)


def _gather(x: Array, indices: Array, axis: int = 0) -> Array:
    if ((indices < -x.shape[axis]) | (indices >= x.shape[axis])).any():
        raise Unknown  # An error, but perhaps in a branch that never runs.
    return np.asarray(x[(slice(None),) * (axis % x.ndim) + (indices,)], x.dtype)


def _slice(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    index = [slice(None)] * x.ndim
    for position, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[position])
        taken = slice_indices(x.shape[axis], int(starts[position]), int(ends[position]), step)
        index[axis] = slice(taken.start, taken.stop if taken.stop >= 0 else None, step) if taken else slice(0)
    return x[tuple(index)]


def _range(start: Array, limit: Array, step: Array) -> Array:
    if not is_integer(start.dtype):
        raise Unknown
    return np.array(range(int(start), int(limit), int(step)), start.dtype)


def _reduction(ufunc: np.ufunc) -> Callable[..., Array]:
    def run(x: Array, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
        chosen = () if axes is None else tuple(np.ravel(axes).tolist())
        if not x.size or x.dtype.itemsize < 4 or (ufunc in (np.maximum, np.minimum) and np.isnan(x).any()):
            raise Unknown
        if is_integer(x.dtype) and ufunc.reduce(np.abs(x.astype(np.float64)), None) >= 2**31:
            raise Unknown  # onnxruntime reduces integers as doubles, and saturates.
        over = chosen if chosen or noop_with_empty_axes else None
        return np.asarray(ufunc.reduce(x, over, dtype=x.dtype, keepdims=bool(keepdims)))

    return run


def _axes(axes: Any) -> tuple[int, ...]:
    return () if axes is None else tuple(np.ravel(axes).tolist())


#: These only move elements, so they work on symbols too, and on weights they mostly give views.
MOVERS: dict[str, Callable[..., Any]] = {
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist()))),
    "Gather": _gather,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes) or None),
    "Tile": lambda x, repeats: np.tile(x, repeats.tolist()),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _axes(axes)),
}

EVALUATORS: dict[str, Callable[..., Any]] = {
    **MOVERS,
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": _cast,
    "Ceil": np.ceil,
    "ConstantOfShape": lambda shape, value=0.0: np.full(shape.tolist(), np.ravel(value)[0]),
    "Div": _div,
    "Equal": np.equal,
    "Exp": np.exp,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Max": lambda *xs: reduce(np.maximum, xs),
    "Min": lambda *xs: reduce(np.minimum, xs),
    "Mod": _mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": _pow,
    "Range": _range,
    "Reciprocal": np.reciprocal,
    "ReduceMax": _reduction(np.maximum),
    "ReduceMin": _reduction(np.minimum),
    "ReduceProd": _reduction(np.multiply),
    "ReduceSum": _reduction(np.add),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Trilu": lambda x, k=0, upper=1: (np.triu if upper else np.tril)(x, 0 if k is None else int(k)),
    "Where": np.where,
    "Xor": np.logical_xor,
}
