"""Decides whether a model whose file records no input dtypes can be taken to read floats.

It can if integers would become floats before anything depended on their digits. Ids, for one, would not.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from yobx.tensorflow.nesting import all_operations, bodies

#: These give floats for integers too, or read no values.
_MAKES_FLOATS = frozenset(
    """Cos Erf Exp Log Log1p LogSoftmax Mean Rank RealDiv ResizeBicubic ResizeBilinear RFFT Rsqrt Shape Sigmoid Sin
    Size Softmax Softplus Sqrt Tanh ZerosLike OnesLike""".split()  # noqa: SIM905
)
_COMPARISONS = frozenset({"Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"})
_INTEGER_ARITHMETIC = frozenset({"FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"})


def may_be_integers(graph: tf.Graph, inputs: Sequence[tf.Tensor]) -> bool:
    """`inputs` are the float placeholders of a traced graph."""
    raw, learned = {x.name for x in inputs}, {x.name for x in graph.inputs if x.dtype == tf.resource}
    for op in graph.get_operations():
        names = {x.name for x in op.inputs}
        if not names.isdisjoint(raw) and op.type not in _MAKES_FLOATS:
            if _needs_digits(op):
                return True
            if names.isdisjoint(learned):
                raw.update(y.name for y in op.outputs if y.dtype != tf.bool)
                continue
        if op.type in _MAKES_FLOATS or not names.isdisjoint(learned):
            learned.update(y.name for y in op.outputs if y.dtype.is_floating or y.dtype == tf.variant)
    return any(y.name in raw for y in graph.outputs)


def _needs_digits(op: tf.Operation) -> bool:
    if inner := [each for body in bodies(op) for each in all_operations(body)]:
        return any(each.inputs and each.inputs[0].dtype.is_floating and _gives_digits(each) for each in inner)
    if op.type in _COMPARISONS:  # As a Masking layer compares with 0.
        return all(tf.get_static_value(x) is None for x in op.inputs)
    return _gives_digits(op)


def _gives_digits(op: tf.Operation) -> bool:
    is_conversion = op.type in ("AsString", "Bitcast", "Cast") and not op.outputs[0].dtype.is_floating
    return op.type in _INTEGER_ARITHMETIC or (is_conversion and op.outputs[0].dtype != tf.bool)
