"""Every use of TensorFlow's private API. `tests/tensorflow/test_internals.py` fails if TensorFlow changes one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.eager.cancellation import CancellationManager
from tensorflow.python.ops.handle_data_util import get_resource_handle_data
from tensorflow.python.util import nest

__all__ = ["CancellationManager", "SavedModel", "call_flat", "flatten_with_paths", "function_graph", "variable_spec"]


def function_graph(graph: tf.Graph, name: str) -> tf.Graph:
    """The live graph of a function that an op of `graph` calls, with its shapes."""
    while (function := graph._get_function(name)) is None:
        graph = graph.outer_graph
    return function.graph


def call_flat(function: Any, arguments: Sequence[tf.Tensor], captures: Sequence[tf.Tensor] | None = None) -> Any:
    """Calls a concrete function with one tensor per input, however its arguments are nested."""
    return function._call_flat(list(arguments), captured_inputs=captures or function.captured_inputs)


def variable_spec(handle: tf.Tensor) -> tf.TensorSpec:
    """The dtype and the declared shape of the variable behind a graph's placeholder."""
    data = get_resource_handle_data(handle).shape_and_type[0]
    return tf.TensorSpec(tf.TensorShape(data.shape), data.dtype)


def flatten_with_paths(structure: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """The leaves in the order of `tf.nest.flatten`, each with the keys and indices that lead to it."""
    return nest.flatten_with_tuple_paths(structure)
