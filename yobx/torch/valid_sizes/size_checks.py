"""Writes a condition on the sizes of the inputs as ONNX nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from yobx._errors import ConversionError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.lowering.checks import require_of_results
from yobx.lowering.terms import Term, maximum, minimum
from yobx.torch.tracing.traced_program import TracedProgram


def _variadic(function: Callable[[Term, Term], Term]) -> Callable[..., Term]:
    """Extends a binary function to any number of operands."""
    return lambda *operands: reduce(function, operands)


def _rows(names: str, function: Callable[..., Term]) -> dict[str, Callable[..., Term]]:
    """Returns the table's entries for several names that share one function."""
    return dict.fromkeys(names.split(), function)


#: The ONNX form of each kind of expression, by the name of its class in SymPy or PyTorch. All numbers are float64,
#: which holds any size and may be divided by 0.
_FUNCTIONS: dict[str, Callable[..., Term]] = {
    "Add": _variadic(operator.add),
    "Mul": _variadic(operator.mul),
    "Max": maximum,
    "Min": minimum,
    "And": _variadic(operator.and_),
    "Or": _variadic(operator.or_),
    "Not": operator.invert,
    "Equality": Term.equals,
    "Unequality": lambda a, b: ~a.equals(b),
    "Abs": abs,
    "sign": Term.sign,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    **_rows("Pow PowByNatural FloatPow", operator.pow),
    **_rows("IntTrueDiv FloatTrueDiv", operator.truediv),
    **_rows("FloorDiv CleanDiv", lambda a, b: (a / b).floor()),
    **_rows("Mod PythonMod", lambda a, b: a - (a / b).floor() * b),
    **_rows("floor FloorToInt", Term.floor),
    **_rows("ceiling CeilToInt", Term.ceil),
    **_rows("TruncToInt TruncToFloat", lambda x: x.sign() * abs(x).floor()),
    **_rows("RoundToInt", Term.round),
    **_rows("OpaqueUnaryFn_sqrt", Term.sqrt),
    **_rows("ToFloat Identity", lambda x: x),
}


def with_size_check(g: Builder, program: TracedProgram, inputs: Sequence[str], results: list[str]) -> list[str]:
    """Returns `results` behind a check, which fails at run time unless the inputs satisfy `program.valid_sizes`."""
    condition = condition_on_sizes(g, program, inputs, program.valid_sizes)
    return require_of_results(g, results, condition, f"this model needs {program.space.text(program.valid_sizes)}")


def condition_on_sizes(g: Builder, program: TracedProgram, inputs: Sequence[str], claim: Any) -> str:
    """Returns a boolean scalar that says whether the inputs satisfy a condition in the symbols of `program.space`."""
    positions = (position for position, leaf in enumerate(program.arguments.leaves) if torch.is_tensor(leaf.value))
    by_leaf = dict(zip(positions, inputs, strict=False))
    sizes = {
        symbol: Term(g, by_leaf[place.leaf]).size(place.dimension) for symbol, place in program.space.input_axes.items()
    }
    return _evaluate(g, sizes, claim).name


def _evaluate(g: Builder, sizes: Mapping[Any, Term], expression: Any) -> Term:
    """Adds the nodes that compute a SymPy expression. `sizes` has the value of each symbol."""
    if expression.is_Symbol:
        return sizes[expression].float64()
    if not expression.free_symbols:
        return Term(g, g.constant(np.bool_(expression) if expression.is_Boolean else np.float64(expression)))
    if (name := type(expression).__name__) not in _FUNCTIONS:
        raise ConversionError(f"the model holds only for sizes that a {name} describes, which a file cannot check")
    return _FUNCTIONS[name](*map(partial(_evaluate, g, sizes), expression.args))
