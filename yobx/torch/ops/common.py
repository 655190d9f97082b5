"""What most converters need."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import BOOL
from yobx.builder.lowering.terms import Term, node
from yobx.torch.registry import BUILT_IN, Formula, overloads
from yobx.torch.scope import Site

_F = TypeVar("_F", bound=Callable[..., Any])
#: A size or a number: a Python value, or a scalar that is known only at run time.
Number = Any


def register(names: Sequence[str], widens: bool = False, table: dict[str, Formula] = BUILT_IN) -> Callable[[_F], _F]:
    def add(function: _F) -> _F:
        table.update(dict.fromkeys(names, Formula(function, widens)))
        return function

    return add


def aten(*patterns: str) -> Callable[[_F], _F]:
    """Registers `function(at, *arguments)` for ops such as "relu add.Tensor,Scalar". Its results are cast for it."""
    return register(overloads(" ".join(patterns)))


def formula(*patterns: str) -> Callable[[_F], _F]:
    """As `aten`, for arithmetic of several steps: half precision comes to it as float32."""
    return register(overloads(" ".join(patterns)), widens=True)


def pointwise(table: Mapping[str, str | Callable[..., Term]]) -> None:
    """Registers ops whose arguments all take the result's dtype. A row is an ONNX op type, or a function of terms."""
    for patterns, row in table.items():
        if isinstance(row, str):
            aten(patterns)(lambda at, *xs, op_type=row: node(op_type, *map(at.term, xs)))
        else:
            formula(patterns)(lambda at, *xs, function=row: function(*map(at.term, xs)))


def known(value: Any, what: str) -> Any:
    """A Python number, or a list of them."""
    if isinstance(value, list):
        return [known(item, what) for item in value]
    if not isinstance(value, Term):
        return value
    if value.known is None:
        raise ConversionError(f"{what} must be known at conversion time")
    return value.known.item()


def per_axis(values: Any, rank: int, default: Any = None) -> list[Any]:
    """A setting that may be given once for all axes, or not at all."""
    values = values if isinstance(values, list) else [values]
    return per_axis(default, rank) if not values else values * rank if len(values) == 1 else values


def axes_of(x: Term, dims: int | Sequence[int] | None) -> list[int]:
    """From the front. None and an empty list mean all axes, and a scalar has none, whatever is asked."""
    chosen = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted({dim % x.rank for dim in chosen}) if x.rank else []


def ranked(x: Term) -> Term:
    """A scalar counts as a vector of one element."""
    return x if x.rank else x[None]


def along(x: Term, axis: int, rank: int) -> Term:
    """A vector, shaped to broadcast along one axis."""
    return x[(..., *[None] * (rank - 1 - axis % rank))]


def unsqueezed(x: Term, axes: Sequence[int]) -> Term:
    return node("Unsqueeze", x, list(axes)) if axes else x


def squeezed(x: Term, axes: Sequence[int]) -> Term:
    return node("Squeeze", x, list(axes)) if axes else x


def numeric(x: Term) -> Term:
    """Booleans as numbers, for operators that take only those."""
    return x.cast(np.uint8) if x.dtype == BOOL else x


def scaled(at: Site, x: Term, factor: Number) -> Term:
    return x if not isinstance(factor, Term) and factor == 1 else x * at.term(factor, x.dtype)
