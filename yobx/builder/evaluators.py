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

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from yobx.builder.dtypes import STRING, as_dtype, is_float, is_integer
from yobx.builder.facts import Unknown
from yobx.builder.index_evaluators import INDEX_EVALUATORS, without_nan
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
    # Runtimes round a range of floats in different ways, unless every sum is exact.
    if not is_integer(start.dtype) and not all(x % 1 == 0 and abs(x) < 2**22 for x in (start, limit, step)):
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


def _in_float64(function: Callable[..., Any]) -> Callable[..., Array]:
    """Returns an evaluator for floats alone. Its result is rounded once, so it is as accurate as any runtime's."""

    def run(x: Array, *others: Array | None, **attributes: Any) -> Array:
        if not is_float(x.dtype) or not x.size:
            raise Unknown
        wide = (y.astype(np.float64) if y is not None and is_float(y.dtype) else y for y in (x, *others))
        return function(*wide, **attributes)

    return run


def _gemm(a: Array, b: Array, c: Array | None = None, alpha: float = 1, beta: float = 1, **transposed: int) -> Array:
    product = alpha * ((a.T if transposed.get("transA") else a) @ (b.T if transposed.get("transB") else b))
    return product if c is None or not beta else product + beta * c


def _mean(x: Array, *axes: Any, **attributes: Any) -> Array:
    total = _reduce(np.add, x, *axes, **attributes)
    return total / (x.size // total.size)


def _softmax(x: Array, axis: int = -1) -> Array:
    if not np.isfinite(x).all():
        raise Unknown
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _cumulative_sum(x: Array, axis: Array, exclusive: int = 0, reverse: int = 0) -> Array:
    rows = np.moveaxis(x, axis.item(), 0)[:: -1 if reverse else 1]
    if exclusive:
        rows = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])
    return np.moveaxis(
        np.cumsum(rows, 0, np.float64 if is_float(x.dtype) else x.dtype)[:: -1 if reverse else 1], 0, axis.item()
    )


def _clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    if (low is None or high is None) and np.isinf(x).any():
        raise Unknown  # A bound that is left out is the largest finite number.
    x = without_nan(x) if low is None else np.where(without_nan(x) < without_nan(low), low, x)
    return x if high is None else np.where(x > without_nan(high), high, x)


def _is_inf(x: Array, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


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
    **INDEX_EVALUATORS,
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Cast": _cast,
    "Ceil": np.ceil,
    "Clip": _clip,
    "ConstantOfShape": _constant_of_shape,
    "Cos": _in_float64(np.cos),
    "CumSum": _cumulative_sum,
    "Div": _div,
    "Equal": np.equal,
    "Erf": _in_float64(np.vectorize(math.erf)),
    "Exp": np.exp,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Floor": np.floor,
    "Gemm": _in_float64(_gemm),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "IsInf": _is_inf,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "MatMul": _in_float64(np.matmul),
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
    "ReduceL2": _in_float64(lambda x, *axes, **attributes: np.sqrt(_reduce(np.add, x * x, *axes, **attributes))),
    "ReduceMax": _reduction(np.maximum),
    "ReduceMean": _in_float64(_mean),
    "ReduceMin": _reduction(np.minimum),
    "ReduceProd": _reduction(np.multiply),
    "ReduceSum": _reduction(np.add),
    "Relu": lambda x: np.where(without_nan(x) < 0, x.dtype.type(0), x),
    "Round": np.rint,
    "Sigmoid": _in_float64(lambda x: 1 / (1 + np.exp(-x))),
    "Sign": lambda x: np.sign(without_nan(x)),
    "Sin": _in_float64(np.sin),
    "Softmax": _in_float64(_softmax),
    "Softplus": _in_float64(lambda x: np.logaddexp(x, 0)),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tanh": _in_float64(np.tanh),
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
