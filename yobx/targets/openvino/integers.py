"""Keeps integer results exact, where OpenVINO's kernels go through floats or saturate.

    a * b, on 8 or 16 bits      becomes   the product in int32, wrapped around by a Mod
    a / b, a % b, ReduceMax     become    the kernel's rounded result, and a correction
    ReduceSum                   becomes   the last element of a CumSum
    MatMul                      becomes   Mul and such a sum

A float32 holds integers up to 2**24, so what is computed from sizes alone stays as it is.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from yobx.builder import editor
from yobx.builder.dtypes import INT32, INT64, DType
from yobx.builder.facts import Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.lowering.terms import Term, minimum, node, where
from yobx.targets.data_dependence import depends_on_data, is_mask
from yobx.targets.decompositions import as_rule, exact_integer_sum, matmul_by_sums
from yobx.targets.openvino.rewrites import copy

_ARITHMETIC = frozenset({"Abs", "Add", "CumSum", "Div", "Mul", "Neg", "Pow", "Sub"})
#: Rounding to float32 moves an int32 by less than this.
_LARGEST_ROUNDING = 256


def keep_integers_exact(g: GraphBuilder) -> None:
    editor.sweep_by_kind({"MatMul": as_rule(_matmul)}, g)
    editor.sweep(g, _rule)
    editor.sweep_by_kind({"Where": _separate_condition}, g)


def _separate_condition(g: GraphBuilder, choice: Node) -> str | None:
    """OpenVINO merges a logical operator and the Where behind it into one kernel, which computes in float32."""
    condition, *values = choice.operands
    if g.get_type(values[0]) not in (INT32, INT64) or not editor.producer(g, condition, "And", "Not", "Or", "Xor"):
        return None
    return g.op.Where(copy(Term(g, condition)).name, *values) if any(depends_on_data(g, x) for x in values) else None


def _matmul(x: Term, y: Term) -> Term | None:
    return matmul_by_sums(x, y) if x.dtype.kind in "iu" else None


def _rule(g: GraphBuilder, source: Node) -> Any:
    result = editor.fact(g, source.results[0])
    if result.dtype is None or result.dtype.kind not in "iu" or result.is_constant:
        return None
    is_wide = result.dtype.itemsize >= INT32.itemsize
    if is_wide and source.kind in _THROUGH_FLOATS:
        may_be_large = depends_on_data(g, source.operands[0]) and not is_mask(g, source.operands[0])
        return _THROUGH_FLOATS[source.kind](g, source) if may_be_large else None
    if is_wide:
        return None
    operands = [Term(g, name) for name in source.operands]
    if source.kind in _ARITHMETIC:
        exact = node(source.kind, *(x.cast(INT32) for x in operands), **source.settings)
    elif source.kind == "BitShift":
        x, amount = (x.cast(INT32) for x in operands)
        power = x.constant(2 ** np.arange(17)).take(amount.clip(0, 16))
        exact = x * power if source.settings["direction"] == "LEFT" else x / power
    elif source.kind == "Cast" and operands[0].dtype.kind in "iu" and not np.can_cast(operands[0].dtype, result.dtype):
        exact = operands[0].cast(INT32)
    else:
        return None
    return _wrapped(exact, result.dtype).name


def _wrapped(x: Term, dtype: DType) -> Term:
    lowest = int(np.iinfo(dtype).min)
    return (_remainder(x - lowest, x.constant(2 ** (8 * dtype.itemsize))) + lowest).cast(dtype)


def _quotient(x: Term, y: Term) -> Term:
    """The copies keep OpenVINO from merging the integer arithmetic into the division's kernel, which rounds."""
    dividend, divisor = abs(x), abs(y)

    def estimate(part: Term) -> Term:
        return copy(minimum(copy(part).float32() / divisor.float32(), 2**31 - _LARGEST_ROUNDING).cast(x.dtype))

    quotient = estimate(dividend)
    quotient = quotient + estimate(dividend - quotient * divisor)
    rest = dividend - quotient * divisor
    quotient = where(rest < 0, quotient - 1, rest >= divisor, quotient + 1, quotient)
    return where((x < 0) ^ (y < 0), 0 - quotient, quotient)


def _remainder(x: Term, y: Term, fmod: int = 0) -> Term:
    rest = x - _quotient(x, y) * y
    return rest if fmod else where(~rest.equals(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def _extreme(op_type: str, x: Term, axes: Term | None = None, **settings: int) -> Term:
    """Reduces the differences from the rounded result, which are small."""
    reach = _LARGEST_ROUNDING
    rounded = node(op_type, x, axes, **settings | {"keepdims": 1}).clip(-(2**31) + reach, 2**31 - 1 - reach)
    differences = node(op_type, x.clip(rounded - reach, rounded + reach) - rounded, axes, **settings)
    return rounded.reshape(differences.shape) + differences.clip(-reach, reach)


_THROUGH_FLOATS: dict[str, editor.Rule] = {
    "Div": as_rule(_quotient),
    "Mod": as_rule(_remainder),
    "ReduceMax": as_rule(partial(_extreme, "ReduceMax")),
    "ReduceMin": as_rule(partial(_extreme, "ReduceMin")),
    "ReduceSum": exact_integer_sum,
}
