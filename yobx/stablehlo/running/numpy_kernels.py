"""The ops that NumPy runs in XLA's place, which saves compiling them. Each moves data, or is exactly rounded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from yobx.stablehlo.graph import Op

_COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def _shape(op: Op, given: np.ndarray | None) -> tuple[Any, ...]:
    return op.outputs[0].shape if given is None else tuple(given.tolist())


def _spread(x: np.ndarray, axes: list[int], shape: tuple[int, ...]) -> np.ndarray:
    ordered = x.transpose(np.argsort(axes).astype(int))
    return np.broadcast_to(np.expand_dims(ordered, [axis for axis in range(len(shape)) if axis not in axes]), shape)


def _iota(op: Op, given: np.ndarray | None = None) -> np.ndarray:
    axis, shape = op.attributes["iota_dimension"], _shape(op, given)
    return _spread(np.arange(shape[axis]).astype(op.outputs[0].dtype), [axis], shape)


def _slice(op: Op, x: np.ndarray, *bounds: np.ndarray) -> np.ndarray | None:
    starts, ends, steps = bounds or [op.attributes[name] for name in ("start_indices", "limit_indices", "strides")]
    return x[tuple(map(slice, starts, ends, steps))]


def _convert(op: Op, x: np.ndarray) -> np.ndarray | None:
    dtype = op.outputs[0].dtype
    return (
        x.astype(dtype) if x.dtype.kind in "biu" or (dtype is not None and dtype.kind == x.dtype.kind == "f") else None
    )


def _by_nonzero(function: Any) -> Callable[..., np.ndarray | None]:
    return lambda op, x, y: function(x, y) if y.all() else None


def _on_unsigned(function: Any) -> Callable[..., np.ndarray]:
    return lambda x, y: function(x.astype(f"u{x.itemsize}"), y.astype(f"u{x.itemsize}")).astype(x.dtype)


#: A kernel returns None to leave a case to XLA.
KERNELS: dict[str, Callable[..., Any]] = {
    **{
        name: lambda op, *operands, function=function: function(*operands)
        for name, function in {
            "abs": np.abs,
            "add": np.add,
            "and": np.bitwise_and,
            "maximum": np.maximum,
            "minimum": np.minimum,
            "multiply": np.multiply,
            "negate": np.negative,
            "not": np.invert,
            "or": np.bitwise_or,
            "select": np.where,
            "shift_left": _on_unsigned(np.left_shift),
            "shift_right_logical": _on_unsigned(np.right_shift),
            "sqrt": np.sqrt,
            "subtract": np.subtract,
            "xor": np.bitwise_xor,
        }.items()
    },
    **dict.fromkeys(
        ("broadcast_in_dim", "dynamic_broadcast_in_dim"),
        lambda op, x, shape=None: _spread(x, op.attributes["broadcast_dimensions"], _shape(op, shape)),
    ),
    **dict.fromkeys(("reshape", "dynamic_reshape"), lambda op, x, shape=None: x.reshape(_shape(op, shape))),
    **dict.fromkeys(("iota", "dynamic_iota"), _iota),
    **dict.fromkeys(("slice", "real_dynamic_slice"), _slice),
    "compare": lambda op, x, y: (
        None
        if op.attributes.get("compare_type") == "TOTALORDER"
        else _COMPARISONS[op.attributes["comparison_direction"]](x, y)
    ),
    "concatenate": lambda op, *parts: np.concatenate(parts, op.attributes["dimension"]),
    "convert": _convert,
    "divide": lambda op, x, y: x / y if x.dtype.kind == "f" else None,
    "get_dimension_size": lambda op, x: np.int32(x.shape[op.attributes["dimension"]]),
    "jnp.floor_divide": _by_nonzero(np.floor_divide),
    "jnp.remainder": _by_nonzero(np.remainder),
    "reverse": lambda op, x: np.flip(x, op.attributes["dimensions"]),
    "transpose": lambda op, x: x.transpose(op.attributes["permutation"]),
}
