"""Converters for elementwise arithmetic, comparisons and selection."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import tensorflow as tf

from yobx.builder.dtypes import STRING, is_float
from yobx.lowering import arithmetic
from yobx.lowering.arithmetic import in_float32_or_wider
from yobx.lowering.arrays import select
from yobx.tensorflow.ops.common import Builder, State, attribute, operands, register_table
from yobx.tensorflow.registry import built_in

#: Ops that convert to the ONNX operator of the same name.
_SAME_NAME = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Div", "Erf", "Exp", "Floor"),
    *("Greater", "Less", "Log", "Mul", "Neg", "Sign", "Sin", "Sinh", "Sqrt", "Sub", "Tan", "Tanh"),
)


def _add(g: Builder, x: str, y: str) -> str:
    return g.op.StringConcat(x, y) if g.get_type(x) == STRING else g.op.Add(x, y)


def _add_all(g: Builder, *xs: str) -> str:
    return reduce(g.op.Add, xs)


def _square(g: Builder, x: str) -> str:
    return g.op.Mul(x, x)


def _round(g: Builder, x: str) -> str:
    return g.op.Round(x) if is_float(g.get_type(x)) else x


def _reciprocal(g: Builder, x: str) -> str:
    return g.op.Reciprocal(x) if is_float(g.get_type(x)) else g.op.Div(1, x)


def _rounded_once(function: Callable[[Builder, str], str]) -> Callable[[Builder, str], str]:
    """Wraps `function` so that it computes half precision in float32, and rounds only its result."""
    return lambda g, x: in_float32_or_wider(g, function, x)


register_table(
    {
        **{name: name for name in _SAME_NAME},
        "AccumulateNV2": _add_all,
        "Add": _add,
        "AddN": _add_all,
        "AddV2": _add,
        "ClipByValue": lambda g, x, low, high: g.op.Max(g.op.Min(x, high), low),
        "DivNoNan": lambda g, x, y: g.op.Where(g.op.Equal(y, 0), 0, g.op.Div(x, y)),
        "Erfc": _rounded_once(arithmetic.erfc),
        "Expm1": _rounded_once(arithmetic.expm1),
        "FloorDiv": arithmetic.floor_div,
        "FloorMod": arithmetic.floor_mod,
        "GreaterEqual": "GreaterOrEqual",
        "Inv": _reciprocal,
        "IsFinite": lambda g, x: g.op.Less(g.op.Abs(x), float("inf")),
        "IsInf": "IsInf",
        "IsNan": "IsNaN",
        "LessEqual": "LessOrEqual",
        "Log1p": _rounded_once(arithmetic.log1p),
        "LogicalAnd": "And",
        "LogicalNot": "Not",
        "LogicalOr": "Or",
        "Maximum": "Max",
        "Minimum": "Min",
        "Mod": arithmetic.truncate_mod,
        "MulNoNan": lambda g, x, y: g.op.Where(g.op.Equal(y, 0), 0, g.op.Mul(x, y)),
        "Pow": arithmetic.power,
        "RealDiv": "Div",
        "Reciprocal": _reciprocal,
        "Rint": _round,
        "Round": _round,
        "Rsqrt": _rounded_once(lambda g, x: g.op.Reciprocal(g.op.Sqrt(x))),
        "SelectV2": "Where",
        "Square": _square,
        "SquaredDifference": lambda g, x, y: _square(g, g.op.Sub(x, y)),
        "TruncateDiv": arithmetic.truncate_div,
        "TruncateMod": arithmetic.truncate_mod,
    }
)


@built_in("Equal", "NotEqual")
def convert_equal(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    x, y = operands(sts, op)
    if not attribute(op, "incompatible_shape_error", True) and not _surely_broadcast(g, x, y):
        g.warn("`==` and `!=` on shapes that do not broadcast give a scalar in TensorFlow, and an error in the file.")
    equal = g.op.Equal(x, y)
    return equal if op.type == "Equal" else g.op.Not(equal)


@built_in("ApproximateEqual")
def convert_approximate_equal(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return g.op.Less(g.op.Abs(g.op.Sub(*operands(sts, op))), op.get_attr("tolerance"))


def _surely_broadcast(g: Builder, x: str, y: str) -> bool:
    """Whether the shapes of `x` and `y` are known to broadcast against each other at every size."""
    one, other = g.get_shape(x), g.get_shape(y)
    if one is None or other is None:
        return () in (one, other)
    return all(1 in (a, b) or (a == b and a is not None) for a, b in zip(one[::-1], other[::-1], strict=False))


@built_in("Select")
def convert_select(g: Builder, sts: State, outputs: list[str], op: tf.Operation) -> str:
    return select(g, *operands(sts, op))
