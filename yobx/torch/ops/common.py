"""The decorators that register a built-in converter, and the small functions that most converters share.

A converter takes an `OpContext`, always called `at`, and then the op's arguments in the order of its schema:

    @aten("sub.Tensor,Scalar")
    def subtract(at: OpContext, x: Any, y: Any, alpha: Number = 1) -> Term:
        return at.term(x) - scaled(at, at.term(y), alpha)

- A tensor arrives as a `Term`, whose Python operators add ONNX nodes. A size arrives as an int, or as a `Term` if it is
  dynamic. `at.term(x)` turns a term or a number into a term of the result's dtype, and `at.size(x)` into an int64 term.
- Arguments that do not affect the values, such as `device` and `memory_format`, are left out, and so is `dtype`.
  `yobx.torch.analysis.node_arguments` lists them.
- The converter returns a term, or a list for an op with several results. That list may end early, or hold None, for
  results that are not computed. The walk casts each result to the dtype that PyTorch inferred.
- The converter raises `ConversionError` to refuse the op.

A pattern names ops, separated by spaces, with each op's overloads after a dot: "relu add.Tensor,Scalar" stands for
`aten.relu.default`, `aten.add.Tensor` and `aten.add.Scalar`. An in-place op that has no converter of its own, such as
`add_`, uses the converter of its functional form.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL, FLOAT16
from yobx.lowering.terms import Term, node
from yobx.torch.analysis.tensors import dtype_of
from yobx.torch.registry import BUILT_IN, Formula, overloads
from yobx.torch.translation.scope import OpContext

_F = TypeVar("_F", bound=Callable[..., Any])
#: A size or a number: a Python value, or a scalar that is known only at run time.
Number = Any


def register(names: Sequence[str], widens: bool = False, table: dict[str, Formula] = BUILT_IN) -> Callable[[_F], _F]:
    """Makes a decorator that enters a converter in `table` under full names, such as "aten.relu.default".

    With `widens`, the converter receives float16 and bfloat16 tensors as float32.
    """

    def add(function: _F) -> _F:
        table.update(dict.fromkeys(names, Formula(function, widens)))
        return function

    return add


def aten(*patterns: str) -> Callable[[_F], _F]:
    """Makes a decorator that registers a converter for the ops of `patterns`. Tensors reach it in their own dtype."""
    return register(overloads(" ".join(patterns)))


def formula(*patterns: str) -> Callable[[_F], _F]:
    """Works like `aten`, but the converter receives half-precision tensors as float32.

    Use it for arithmetic of several steps, so that the result is rounded only once.
    """
    return register(overloads(" ".join(patterns)), widens=True)


def in_float16(at: OpContext, x: Term) -> Term:
    """Takes back the widening of a `formula`'s operand if the op's result is float16.

    It is for layers, whose products and weights should be float16 in the file.
    """
    return x.cast(FLOAT16) if dtype_of(at.result) == FLOAT16 else x


def pointwise(table: Mapping[str, str | Callable[..., Term]], rounds_scalars: bool = False) -> None:
    """Registers elementwise ops whose arguments are all cast to the result's dtype.

    The table maps a pattern to an ONNX op type, or to a function of terms. A function computes half precision in
    float32, as with `formula`. With `rounds_scalars`, each argument is rounded to the result's precision before that.
    """
    for patterns, implementation in table.items():
        if isinstance(implementation, str):
            aten(patterns)(_elementwise(partial(node, implementation)))
        else:
            formula(patterns)(_elementwise(implementation, rounds_scalars))


def _elementwise(function: Callable[..., Term], rounds_scalars: bool = False) -> Callable[..., Term]:
    def convert(at: OpContext, *operands: Any) -> Term:
        if rounds_scalars:
            operands = tuple(at.term(x, dtype_of(at.result)) for x in operands)
        return function(*map(at.term, operands))

    return convert


def known(value: Any, what: str) -> Any:
    """Returns an argument as a Python number or a list of numbers, and refuses the op if it is dynamic.

    `what` names the argument in the error message.
    """
    if isinstance(value, list):
        return [known(item, what) for item in value]
    if not isinstance(value, Term):
        return value
    if value.known is None:
        raise ConversionError(f"{what} must be known at conversion time")
    return value.known.item()


def per_axis(values: Any, rank: int, default: Any = None) -> list[Any]:
    """Returns a setting, such as the strides, with one value for each of `rank` axes.

    A single value holds for all axes. If the setting is an empty list, `default` takes its place.
    """
    values = values if isinstance(values, list) else [values]
    if not values:
        return per_axis(default, rank)
    return values * rank if len(values) == 1 else values


def axes_of(x: Term, dims: int | Sequence[int] | None) -> list[int]:
    """Returns PyTorch's `dims` as sorted, non-negative axes of `x`.

    None and an empty list mean all axes. A scalar has no axes, whatever `dims` says.
    """
    chosen = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted({dim % x.rank for dim in chosen}) if x.rank else []


def at_least_1d(x: Term) -> Term:
    """Returns a scalar as a vector of one element, and any other tensor unchanged."""
    return x if x.rank else x[None]


def along(x: Term, axis: int, rank: int) -> Term:
    """Reshapes the vector `x` so that it broadcasts along `axis` of a tensor of this rank."""
    return x.with_trailing_axes(rank - 1 - axis % rank)


def unsqueezed(x: Term, axes: Sequence[int]) -> Term:
    return node("Unsqueeze", x, list(axes)) if axes else x


def squeezed(x: Term, axes: Sequence[int]) -> Term:
    return node("Squeeze", x, list(axes)) if axes else x


def numeric(x: Term) -> Term:
    """Casts booleans to int32, for ONNX operators that take only numbers. Other dtypes stay as they are."""
    return x.cast(np.int32) if x.dtype == BOOL else x


def is_one(factor: Number) -> bool:
    return not isinstance(factor, Term) and factor == 1


def scaled(at: OpContext, x: Term, factor: Number) -> Term:
    """Returns `x * factor`, and adds no node if the factor is the Python number 1."""
    return x if is_one(factor) else x * at.term(factor, x.dtype)
