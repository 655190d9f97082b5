"""What `yobx inspect` says of a TensorFlow source."""

from __future__ import annotations

from collections import Counter

import numpy as np
import tensorflow as tf

from yobx._frontends import Inventory
from yobx.parity import Port
from yobx.tensorflow.nesting import CALLS, bodies
from yobx.tensorflow.tracing import Traced

_UNCOUNTED = CALLS | {"Const", "Identity", "IdentityN", "NoOp", "Placeholder", "ReadVariableOp"}


def inventory(traced: Traced) -> Inventory:
    function, ops = traced.function, _with_repeats(traced.function.graph)
    outputs = [
        Port(name, np.dtype(y.dtype.as_numpy_dtype if y.dtype.is_numpy_compatible else object), _shape(y))
        for name, y in zip(traced.output_names, function.outputs, strict=False)
    ]
    constants = [*function.captured_inputs, *(op.outputs[0] for op in ops if op.type == "Const")]
    weights = list(function.graph.variables)
    if not weights or traced.source.original is not None:  # Only the larger constants of a graph become variables.
        weights += (x for x in constants if x.dtype.is_floating and x.shape.rank)
    counts = Counter(op.type for op in ops if op.type not in _UNCOUNTED)
    return Inventory(outputs, counts, sum(weight.shape.num_elements() or 0 for weight in weights))


def _with_repeats(graph: tf.Graph) -> list[tf.Operation]:
    """The ops of a function that is called twice count twice."""
    return [
        found for op in graph.get_operations() for found in (op, *(x for f in bodies(op) for x in _with_repeats(f)))
    ]


def _shape(tensor: tf.Tensor) -> tuple[int | None, ...] | None:
    return None if tensor.shape.rank is None else tuple(tensor.shape)
