"""Holds a TensorFlow graph to the limits of `yobx.frontend.resource_limits`, before anything runs."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from yobx.frontend.resource_limits import check_calls, check_growth
from yobx.tensorflow.analysis.graph_defs import callees
from yobx.tensorflow.analysis.nested_functions import all_operations

_EXPANDING_OPS = re.compile(r"Fill|BroadcastTo|Tile|Range|LinSpace|Empty|ScatterNd|.*Random.*|.*TruncatedNormal")


def check_graph(nodes: Iterable[Any], functions: Mapping[str, Any]) -> None:
    """Raises if functions recurse, nest too deep or inline to too many ops, or if constants expand too far."""
    bodies = {name: function.node_def for name, function in functions.items()} | {"": list(nodes)}
    calls = {name: [callee for callee in callees(body, functions) if callee] for name, body in bodies.items()}
    check_calls(calls, lambda name: len(bodies[name]), "function")
    for body in bodies.values():
        total = 0
        for node in body:
            total += sum(_growth(value.tensor) for value in node.attr.values() if value.HasField("tensor"))
            check_growth(total, f"the constants up to {node.name!r}")


def _growth(tensor: Any) -> int:
    """Returns the bytes that a TensorProto gains when TensorFlow repeats its last value to fill its shape."""
    listed = [values for field, values in tensor.ListFields() if field.name.endswith(("_val", "_content"))]
    missing = math.prod(dim.size for dim in tensor.tensor_shape.dim) - sum(map(len, listed))
    width = 32 + len(tensor.string_val[-1]) if tensor.string_val else tf.as_dtype(tensor.dtype).size
    return 0 if listed and isinstance(listed[0], bytes) else max(missing, 0) * max(width, 1)


def check_generated(graph: tf.Graph) -> None:
    """Raises if an op such as Fill or Tile, whose size comes from a shape, makes too large a tensor."""
    for op in all_operations(graph):
        if _EXPANDING_OPS.fullmatch(op.type) and op.outputs:
            check_growth((op.outputs[0].shape.num_elements() or 0) * op.outputs[0].dtype.size, f"the op {op.name!r}")
