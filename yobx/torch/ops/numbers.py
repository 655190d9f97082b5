"""Sizes and other Python numbers that are known only at run time. Each is a scalar: int64, float64 or bool."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from yobx.builder.dtypes import BOOL, FLOAT64, INT64
from yobx.lowering import arithmetic, bits
from yobx.lowering.terms import Term, call, maximum, minimum, node, where
from yobx.torch.analysis.tensors import dtype_of
from yobx.torch.internals.operators import symbolic_math_function
from yobx.torch.ops.arithmetic import COMPARISONS, on_floats_only
from yobx.torch.ops.common import aten, register
from yobx.torch.registry import op_name
from yobx.torch.translation.scope import OpContext

aten("sym_size.int size.int")(lambda at, x, dim: x.size(dim))
aten("sym_numel numel")(lambda at, x: x.count)
aten("item _local_scalar_dense is_nonzero")(lambda at, x: x.reshape())
aten("_shape_as_tensor")(lambda at, x: x.shape)


def _is_size(value: Any) -> bool:
    """Whether the value is an integer that is known not to be negative."""
    if isinstance(value, int):
        return value >= 0
    return isinstance(value, torch.SymInt) and bool(value.node.expr.is_nonnegative)


@register([op_name(operator.floordiv)])
def floor_divide(at: OpContext, x: Any, y: Any) -> Term:
    x, y = at.term(x), at.term(y)
    # The builder can track a plain Div of sizes as a symbolic size.
    return (
        x / y
        if _is_size(at.inferred_argument(0)) and _is_size(at.inferred_argument(1))
        else call(arithmetic.floor_div, x, y)
    )


def _round(x: Term, digits: Term | None = None) -> Term:
    if digits is None:
        return on_floats_only(Term.round)(x)
    return (x * x.constant(10) ** digits).round() / x.constant(10) ** digits


_FUNCTIONS: dict[Any, Callable[..., Term]] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.abs)},
    **{f: f for f in (operator.and_, operator.or_, operator.xor)},
    **{getattr(operator, name): function for name, function in COMPARISONS.items()},
    operator.pos: lambda x: x,
    operator.mod: lambda x, y: call(arithmetic.floor_mod, x, y),
    operator.pow: partial(call, arithmetic.power),
    math.pow: operator.pow,
    operator.lshift: bits.shift_left,
    operator.rshift: bits.shift_right,
    math.ceil: on_floats_only(Term.ceil),
    math.floor: on_floats_only(Term.floor),
    round: _round,
    **dict.fromkeys((math.trunc, torch.sym_int, torch.sym_float), lambda x: x),  # The result's cast converts.
    **dict.fromkeys((operator.not_, torch.sym_not), lambda x: ~x.cast(BOOL)),
    **dict.fromkeys((max, torch.sym_max), maximum),
    **dict.fromkeys((min, torch.sym_min), minimum),
    torch.sym_ite: lambda condition, x, y: where(condition.cast(BOOL), x, y),
    symbolic_math_function("log2"): lambda x: (x.log() / math.log(2)).float32(),
    **{
        target: partial(node, name)
        for name in ("Sqrt", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Asin", "Acos", "Atan")
        for target in (symbolic_math_function(name.lower()), getattr(math, name.lower()))
    },
}


def _in_common_dtype(function: Callable[..., Term]) -> Callable[..., Term]:
    """Makes a converter that promotes its operands as Python does, to the result's dtype at least."""

    def convert(at: OpContext, *given: Any) -> Term:
        xs = [x for x in given if x is not None]
        dtypes = {at.dtype, *(x.dtype if isinstance(x, Term) else dtype_of(x) for x in xs)}
        if FLOAT64 in dtypes:
            dtype = FLOAT64
        elif dtypes == {BOOL}:
            dtype = BOOL
        else:
            dtype = INT64
        return function(*(at.term(x, dtype) for x in xs))

    return convert


for _target, _function in _FUNCTIONS.items():
    register([op_name(_target)])(_in_common_dtype(_function))


@register([op_name(torch.sym_sum)])
def total(at: OpContext, *xs: Any) -> Term:
    """Converts `torch.sym_sum`, which takes its operands either as one list or one by one."""
    return reduce(operator.add, (at.term(x, np.int64) for x in (xs[0] if isinstance(xs[0], list) else xs)))
