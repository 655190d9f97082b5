"""Decides whether a model whose file records no input dtypes can be assumed to take floats.

The assumption is safe if integer inputs would be converted to floats before any op needs their exact values. It is not
safe for token ids: an embedding casts them to integers, and float32 rounds integers above 2**24.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from yobx.tensorflow.analysis.nested_functions import all_operations, bodies

#: The ops that return floats for integer inputs too, or that do not read their input's values.
_MAKES_FLOATS = frozenset(
    """Cos Erf Exp Log Log1p LogSoftmax Mean Rank RealDiv ResizeBicubic ResizeBilinear RFFT Rsqrt Shape Sigmoid Sin
    Size Softmax Softplus Sqrt Tanh ZerosLike OnesLike""".split()  # noqa: SIM905
)
_COMPARISONS = frozenset({"Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"})
_INTEGER_ARITHMETIC = frozenset({"FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"})


def may_be_integers(graph: tf.Graph, inputs: Sequence[tf.Tensor]) -> bool:
    """Whether the model may be meant for integers. `inputs` are the float placeholders that it was traced with."""
    # If the inputs were integers, the tensors in `unconverted` would be integers too, and those in `floats` would not.
    unconverted = {x.name for x in inputs}
    floats = {x.name for x in graph.inputs if x.dtype == tf.resource}
    for op in graph.get_operations():
        names = {x.name for x in op.inputs}
        if not names.isdisjoint(unconverted) and op.type not in _MAKES_FLOATS:
            if _needs_exact_integers(op):
                return True
            if names.isdisjoint(floats):
                unconverted.update(y.name for y in op.outputs if y.dtype != tf.bool)
                continue
        if op.type in _MAKES_FLOATS or not names.isdisjoint(floats):
            floats.update(y.name for y in op.outputs if y.dtype.is_floating or y.dtype == tf.variant)
    return any(y.name in unconverted for y in graph.outputs)


def _needs_exact_integers(op: tf.Operation) -> bool:
    if inner := [each for body in bodies(op) for each in all_operations(body)]:
        return any(each.inputs and each.inputs[0].dtype.is_floating and _is_integer_op(each) for each in inner)
    if op.type in _COMPARISONS:  # As a Masking layer compares with 0.
        return all(tf.get_static_value(x) is None for x in op.inputs)
    return _is_integer_op(op)


def _is_integer_op(op: tf.Operation) -> bool:
    is_conversion = op.type in ("AsString", "Bitcast", "Cast") and not op.outputs[0].dtype.is_floating
    return op.type in _INTEGER_ARITHMETIC or (is_conversion and op.outputs[0].dtype != tf.bool)
