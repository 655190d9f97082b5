"""Lists the outputs and counts the ops and parameters of a TensorFlow source, for `yobx inspect`."""

from __future__ import annotations

from collections import Counter

import numpy as np
import tensorflow as tf

from yobx.frontend.capabilities import Inventory
from yobx.frontend.signature import Port
from yobx.tensorflow.analysis.nested_functions import CALLS, bodies
from yobx.tensorflow.tracing.traced_function import TracedFunction

_UNCOUNTED = CALLS | {"Const", "Identity", "IdentityN", "NoOp", "Placeholder", "ReadVariableOp"}


def inventory(traced: TracedFunction) -> Inventory:
    function = traced.function
    ops = _inlined_ops(function.graph)
    outputs = [
        Port(name, np.dtype(y.dtype.as_numpy_dtype if y.dtype.is_numpy_compatible else object), _shape(y))
        for name, y in zip(traced.signature.output_names, function.outputs, strict=False)
    ]
    constants = [*function.captured_inputs, *(op.outputs[0] for op in ops if op.type == "Const")]
    weights = list(function.graph.variables)
    if not weights or traced.source.original is not None:  # Only the larger constants of a graph become variables.
        weights += (x for x in constants if x.dtype.is_floating and x.shape.rank)
    counts = Counter(op.type for op in ops if op.type not in _UNCOUNTED)
    return Inventory(outputs, counts, sum(weight.shape.num_elements() or 0 for weight in weights))


def _inlined_ops(graph: tf.Graph) -> list[tf.Operation]:
    """Returns the ops of a graph and of its functions. A function that is called twice has its ops listed twice."""
    ops = []
    for op in graph.get_operations():
        ops.append(op)
        for body in bodies(op):
            ops += _inlined_ops(body)
    return ops


def _shape(tensor: tf.Tensor) -> tuple[int | None, ...] | None:
    return None if tensor.shape.rank is None else tuple(tensor.shape)
