"""Tracks the source's variable that a constant derives from, so that the file can name the weight after it.

An initializer is a variable of its own name. A folded constant inherits the variable of its main operand. A pass that
computes a weight in NumPy states the variable itself, with `editor.weight`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from yobx.builder.evaluators import DATA_MOVEMENT
from yobx.builder.facts import Call, Fact, Variable

_WEIGHTS_SUFFIX = re.compile(r"[^/.]*(kernel|weights?|gamma|scale)$")


def main_variable(constants: Iterable[Fact]) -> Variable | None:
    """Returns the variable of the largest constant that has one. Of equal sizes, it takes the least changed.

    So `kernel * scale` is the kernel, and `rsqrt(variance + epsilon) * gamma` is gamma.
    """
    ranked = [((-(fact.size or 0), fact.variable.steps), fact.variable) for fact in constants if fact.variable]
    return min(ranked, key=lambda entry: entry[0])[1] if ranked else None


def variable_of_result(call: Call) -> Variable | None:
    """Returns the variable of the constant that a call folds to."""
    variable = main_variable(call.given)
    if variable is None or call.op_type in DATA_MOVEMENT or call.op_type == "Cast":
        return variable
    return variable.after_arithmetic()


def bias_beside(weights: Variable) -> Variable:
    """Returns a name for the bias of a layer that has none, such as `conv1/bias` beside `conv1/kernel`."""
    name, count = _WEIGHTS_SUFFIX.subn("bias", weights.name)
    return Variable(name if count else f"{name}/bias")
