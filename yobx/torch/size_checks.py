"""Writes a condition on the sizes of the inputs as ONNX nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.lowering.terms import Term, maximum, minimum
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder


def _chained(function: Callable[[Term, Term], Term]) -> Callable[..., Term]:
    return lambda *operands: reduce(function, operands)


def _for(names: str, function: Callable[..., Term]) -> dict[str, Callable[..., Term]]:
    return dict.fromkeys(names.split(), function)


#: By the names of SymPy's and PyTorch's classes. Numbers are float64, which holds any size and may be divided by 0.
_FUNCTIONS: dict[str, Callable[..., Term]] = {
    "Add": _chained(operator.add),
    "Mul": _chained(operator.mul),
    "Max": maximum,
    "Min": minimum,
    "And": _chained(operator.and_),
    "Or": _chained(operator.or_),
    "Not": operator.invert,
    "Equality": Term.equals,
    "Unequality": lambda a, b: ~a.equals(b),
    "Abs": abs,
    "sign": Term.sign,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    **_for("Pow PowByNatural FloatPow", operator.pow),
    **_for("IntTrueDiv FloatTrueDiv", operator.truediv),
    **_for("FloorDiv CleanDiv", lambda a, b: (a / b).floor()),
    **_for("Mod PythonMod", lambda a, b: a - (a / b).floor() * b),
    **_for("floor FloorToInt", Term.floor),
    **_for("ceiling CeilToInt", Term.ceil),
    **_for("TruncToInt TruncToFloat", lambda x: x.sign() * abs(x).floor()),
    **_for("RoundToInt", Term.round),
    **_for("OpaqueUnaryFn_sqrt", Term.sqrt),
    **_for("ToFloat Identity", lambda x: x),
}


def evaluate(g: Builder, sizes: Mapping[Any, Term], expression: Any) -> Term:
    """`sizes` has the value of each symbol."""
    if expression.is_Symbol:
        return sizes[expression].float64()
    if not expression.free_symbols:
        return Term(g, g.constant(np.bool_(expression) if expression.is_Boolean else np.float64(expression)))
    if (name := type(expression).__name__) not in _FUNCTIONS:
        raise ConversionError(f"the model holds only for sizes that a {name} describes, which a file cannot check")
    return _FUNCTIONS[name](*map(partial(evaluate, g, sizes), expression.args))
