"""NumPy implementations of the operators that the builder folds.

A fold must give the answer that the node would have given when run. `onnx.reference` does not always: on a backward
Slice that starts before the first element, for example, it differs from the specification and from onnxruntime. So an
operator folds only if it has an evaluator here, and each evaluator is tested against onnxruntime, on which yobx checks
the files that it writes.

Where the specification leaves a result undefined, or runtimes may differ, an evaluator raises `Unknown` and the node
stays in the graph. Slice is the exception. It reads its bounds as onnxruntime does (see `slice_indices`), so that a
Slice gives the same result whether or not it was folded.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from yobx.builder.dtypes import STRING, as_dtype, is_float, is_integer
from yobx.builder.facts import Unknown
from yobx.builder.marks import Mark
from yobx.builder.shape_rules import slice_indices

Array = np.ndarray


def evaluate(op_type: str, arrays: list[Array | None], attributes: dict[str, Any], marks: Mark = Mark.NONE) -> Array:
    """Computes the result of one node, or raises `Unknown` if the result must be left to the runtime."""
    is_exact = Mark.EXACT_INTEGERS in marks and op_type in _EXACT_INTEGER_EVALUATORS
    evaluator = _EXACT_INTEGER_EVALUATORS[op_type] if is_exact else EVALUATORS[op_type]
    with np.errstate(all="ignore"):
        return np.asarray(evaluator(*arrays, **attributes))


def _div(a: Array, b: Array) -> Array:
    """Divides as ONNX does, which rounds an integer quotient towards zero."""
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
            raise Unknown  # The cast of a float that is out of range is undefined.
    return x.astype(dtype)


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape.tolist())]
    if 0 in sizes and -1 in sizes:
        raise Unknown
    return x.reshape(sizes)


def _gather(x: Array, indices: Array, axis: int = 0) -> Array:
    if ((indices < -x.shape[axis]) | (indices >= x.shape[axis])).any():
        raise Unknown  # This is an error, but the node may be in a branch that never runs.
    index: list[slice | Array] = [slice(None)] * x.ndim
    index[axis] = indices
    return np.asarray(x[tuple(index)], x.dtype)


def _slice(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    index = [slice(None)] * x.ndim
    for position, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[position])
        taken = slice_indices(x.shape[axis], int(starts[position]), int(ends[position]), step)
        stop = taken.stop if taken.stop >= 0 else None  # NumPy would count a stop of -1 from the end.
        index[axis] = slice(taken.start, stop, step) if taken else slice(0)
    return x[tuple(index)]


def _range(start: Array, limit: Array, step: Array) -> Array:
    if not is_integer(start.dtype):
        raise Unknown
    return np.array(range(int(start), int(limit), int(step)), start.dtype)


def _expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist())))


def _constant_of_shape(shape: Array, value: Array | float = 0.0) -> Array:
    return np.full(shape.tolist(), np.ravel(value)[0])


def _trilu(x: Array, k: Array | None = None, upper: int = 1) -> Array:
    diagonal = 0 if k is None else int(k)
    return np.triu(x, diagonal) if upper else np.tril(x, diagonal)


def _integer_pow(a: Array, b: Array) -> Array:
    if (b < 0).any():
        raise Unknown
    return np.power(a, b)


def _reduce(ufunc: np.ufunc, x: Array, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    chosen = _axes(axes)
    over = chosen if chosen or noop_with_empty_axes else None
    return np.asarray(ufunc.reduce(x, over, dtype=x.dtype, keepdims=bool(keepdims)))


def _reduction(ufunc: np.ufunc) -> Callable[..., Array]:
    """Returns an evaluator for a reduction, which folds only the operands on which runtimes agree.

    It declines an empty operand, a dtype of under 32 bits, a NaN in a minimum or maximum, and integers whose result
    may overflow int32.
    """

    def run(x: Array, *axes: Any, **attributes: Any) -> Array:
        if not x.size or x.dtype.itemsize < 4 or (ufunc in (np.maximum, np.minimum) and np.isnan(x).any()):
            raise Unknown
        if is_integer(x.dtype) and ufunc.reduce(np.abs(x.astype(np.float64)), None) >= 2**31:
            raise Unknown
        return _reduce(ufunc, x, *axes, **attributes)

    return run


def _axes(axes: Any) -> tuple[int, ...]:
    return () if axes is None else tuple(np.ravel(axes).tolist())


#: The operators that only move elements. They work on arrays of symbols too, and most of them return a view.
DATA_MOVEMENT: dict[str, Callable[..., Any]] = {
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "Expand": _expand,
    "Gather": _gather,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes) or None),
    "Tile": lambda x, repeats: np.tile(x, repeats.tolist()),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _axes(axes)),
}

EVALUATORS: dict[str, Callable[..., Any]] = {
    **DATA_MOVEMENT,
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": _cast,
    "Ceil": np.ceil,
    "ConstantOfShape": _constant_of_shape,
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
    "Trilu": _trilu,
    "Where": np.where,
    "Xor": np.logical_xor,
}

#: The evaluators for nodes marked `EXACT_INTEGERS`, whose results the source defines even when they overflow.
_EXACT_INTEGER_EVALUATORS: dict[str, Callable[..., Any]] = {
    "Pow": _integer_pow,
    "ReduceProd": partial(_reduce, np.multiply),
    "ReduceSum": partial(_reduce, np.add),
}
