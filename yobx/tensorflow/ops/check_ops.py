"""Assert and CheckNumerics. Where TensorFlow raises an error, the file fails too.

Each check takes a flag from the previous check and passes it to the next. The flag goes through branches and loops like
a variable, and ends at a graph output.
"""

from __future__ import annotations

import tensorflow as tf

from yobx.lowering.checks import require
from yobx.lowering.terms import Term
from yobx.tensorflow.ops.branch_ops import as_condition
from yobx.tensorflow.ops.common import Builder, Op, State, attribute
from yobx.tensorflow.registry import built_in
from yobx.tensorflow.translation.scope import CHECKED


def _check(g: Builder, sts: State, condition: str, reason: str) -> None:
    sts.variables[CHECKED] = require(g, sts.variables[CHECKED], condition, reason)


@built_in("Assert")
def convert_assert(g: Builder, sts: State, outputs: list[str], op: Op) -> None:
    """Converts an Assert, or the If that `tf.debugging` wraps around an Assert."""
    _check(g, sts, as_condition(g, sts[op.inputs[0].name]), f"the assertion {sts.path(op)} failed")


@built_in("CheckNumerics", "CheckNumericsV2")
def convert_check_numerics(g: Builder, sts: State, outputs: list[str], op: Op) -> str:
    x = Term(g, sts[op.inputs[0].name])
    if CHECKED in sts.variables:
        wide = x if op.inputs[0].dtype == tf.float64 else x.float32()
        _check(g, sts, (~(wide - wide).is_nan()).name, f"{attribute(op, 'message')}: it holds NaN or infinity")
    return x.name
