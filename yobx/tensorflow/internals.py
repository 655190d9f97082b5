"""Every use of TensorFlow's and Keras's private API. `tests/tensorflow/test_internals.py` watches for changes."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import tensorflow as tf
from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.function.capture.restore_captures import get_tensor_from_node as captured_tensor
from tensorflow.core.function.polymorphism.function_type import from_structured_signature
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.eager import context
from tensorflow.python.eager.cancellation import CancellationManager
from tensorflow.python.eager.context import anonymous_name, eager_mode
from tensorflow.python.eager.execute import execute
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.framework.func_graph import func_graph_from_py_func
from tensorflow.python.framework.function import _DefinedFunction
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph
from tensorflow.python.framework.op_def_registry import get as op_definition
from tensorflow.python.ops.handle_data_util import get_resource_handle_data
from tensorflow.python.saved_model.load import Loader
from tensorflow.python.saved_model.nested_structure_coder import decode_proto as decode_structure
from tensorflow.python.util import nest, tf_stack
from tensorflow.python.util.tf_export import get_symbol_from_name as exported_symbol

from yobx._errors import ConversionError

__all__ = [
    "CancellationManager",
    "GraphFunction",
    "SavedModel",
    "VariableDef",
    "all_layers",
    "anonymous_name",
    "argument_keywords",
    "call_flat",
    "captured_tensor",
    "decode_structure",
    "eager_kernel",
    "eager_mode",
    "exported_symbol",
    "flatten_with_paths",
    "function_graph",
    "globals_of_loaded_lambdas",
    "is_keras_2_layer",
    "keras_2_session",
    "keras_op_class",
    "leave_ops_unordered",
    "load_objects",
    "op_definition",
    "tf_stack",
    "variable_spec",
]

_KERAS_OP_MODULES = ("numpy", "nn", "math", "core", "image", "linalg")
_REBUILT: WeakKeyDictionary[Any, tf.Graph] = WeakKeyDictionary()


def function_graph(graph: tf.Graph, name: str) -> tf.Graph:
    """Returns the graph of a function that an op of `graph` calls, with the shapes that tracing inferred."""
    while (function := graph._get_function(name)) is None:
        graph = graph.outer_graph
    if isinstance(function, _DefinedFunction):  # TensorFlow 1's kind, as in `tf.nn.ctc_loss`, keeps only a definition.
        if function not in _REBUILT:
            try:
                with graph.as_default():
                    _REBUILT[function] = function_def_to_graph(_with_plain_calls(graph, function.definition))
            except KeyError as error:
                raise ConversionError(
                    f"the graph is damaged: its function {name!r} reads {error}, which it lacks. Freezing can do that"
                    " to a branch or a loop, so convert the checkpoint or the SavedModel instead"
                ) from error
        return _REBUILT[function]
    return function.graph


def _with_plain_calls(graph: tf.Graph, original: Any) -> Any:
    """Returns a copy of a FunctionDef in which each op whose type names a function is a StatefulPartitionedCall."""
    definition = deepcopy(original)
    renamed: dict[str, str] = {}
    for node in definition.node_def:
        if (function := graph._get_function(node.op)) is not None:
            signature = function.cached_definition.signature
            node.attr.clear()
            node.attr["f"].func.name, node.op = node.op, "StatefulPartitionedCall"
            node.attr["Tin"].list.type.extend(arg.type for arg in signature.input_arg)
            node.attr["Tout"].list.type.extend(arg.type for arg in signature.output_arg)
            renamed |= {
                f"{node.name}:{y.name}:0": f"{node.name}:output:{i}" for i, y in enumerate(signature.output_arg)
            }
    for node in definition.node_def:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    definition.ret.update({result: renamed.get(name, name) for result, name in definition.ret.items()})
    return definition


def load_objects(meta_graph: Any, folder: str) -> Callable[[int], Any]:
    """Loads a SavedModel as `tf.saved_model.load` does, but from `meta_graph` instead of the folder's own graph.

    It returns a function that gives each object by its id. The id of the model itself is 0.
    """
    model = SavedModel(meta_graphs=[meta_graph])
    options = tf.train.CheckpointOptions(), tf.saved_model.LoadOptions()
    with tf.init_scope():
        return Loader(meta_graph.object_graph_def, model, folder, *options, None).get


class GraphFunction:
    """A traced graph with the attributes of a concrete function.

    A concrete function holds two more copies of its graph, so this class makes one only when it is first called.
    """

    def __init__(self, call: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self.graph = graph = func_graph_from_py_func("model", call, tuple(arguments), {})
        self.inputs, self.outputs, self.captured_inputs = graph.inputs, graph.outputs, graph.external_captures
        self.structured_input_signature = graph.structured_input_signature
        self.structured_outputs = graph.structured_outputs
        if graph.deferred_external_captures:
            raise ValueError("only a concrete function can compute what it captures")

    @cached_property
    def concrete(self) -> Any:
        captures = self.graph.function_captures.capture_types
        function_type = from_structured_signature(self.structured_input_signature, self.structured_outputs, captures)
        return ConcreteFunction.from_func_graph(self.graph, function_type, {}, shared_func_graph=False)


def leave_ops_unordered(graph: tf.Graph) -> None:
    """Keeps a trace from adding control dependencies to the ops that it has so far. That search visits every op."""
    graph.experimental_acd_manager._n_operations = graph.num_operations()


def call_flat(function: Any, arguments: Sequence[tf.Tensor], captures: Sequence[tf.Tensor] | None = None) -> Any:
    """Calls a concrete function with one tensor per input, however its arguments are nested."""
    function = function.concrete if isinstance(function, GraphFunction) else function
    return function._call_flat(list(arguments), captured_inputs=captures or function.captured_inputs)


def eager_kernel(
    op: tf.Operation, changes: Mapping[str, Any] | None = None
) -> Callable[[Sequence[tf.Tensor]], list[tf.Tensor]]:
    """Returns a function that runs one op of a graph on eager tensors, with `changes` to its attributes.

    `tf.raw_ops` lacks custom ops, and needs list inputs grouped.
    """
    attributes: list[Any] = []
    for definition in op.op_def.attr:
        value = changes[definition.name] if changes and definition.name in changes else op.get_attr(definition.name)
        plain = [*map(_as_eager_attribute, value)] if isinstance(value, list) else _as_eager_attribute(value)
        attributes += definition.name, plain
    op_type, count = op.type.encode(), len(op.outputs)
    return lambda inputs: list(execute(op_type, count, list(inputs), tuple(attributes), context.context()) or ())


def _as_eager_attribute(value: Any) -> Any:
    if isinstance(value, TensorShapeProto):
        return None if value.unknown_rank else tf.TensorShape(value).as_list()
    return value.as_datatype_enum if isinstance(value, tf.DType) else getattr(value, "name", value)


def argument_keywords(signature: Any) -> list[str]:
    """Returns the keys of a loaded signature's inputs, in order. The names in its specs may be in lower case."""
    return list(signature._arg_keywords or ())


def variable_spec(handle: tf.Tensor) -> tf.TensorSpec:
    """Returns the dtype and the declared shape of the variable whose handle is this placeholder of a graph."""
    data = get_resource_handle_data(handle).shape_and_type[0]
    return tf.TensorSpec(tf.TensorShape(data.shape), data.dtype)


def flatten_with_paths(structure: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """Returns the leaves in the order of `tf.nest.flatten`, each with the keys and indices that lead to it."""
    return nest.flatten_with_tuple_paths(structure)


def all_layers(model: Any) -> list[Any]:
    """Returns a Keras model or layer, and every layer inside it at any depth."""
    return list(model._flatten_layers())


def keras_2_session() -> Any:
    """Returns the session that Keras 2 keeps for the default graph, or None if Keras 2 is not in use."""
    return sys.modules["tf_keras.src.backend"].get_session() if "tf_keras" in sys.modules else None


def is_keras_2_layer(name: str) -> bool:
    """Whether tf-keras has a layer of this name. `tf_keras.layers` lacks some, such as `TFOpLambda`."""
    return importlib.import_module("tf_keras.src.layers.serialization").get_builtin_layer(name) is not None


def globals_of_loaded_lambdas() -> Mapping[str, Any]:
    """Returns the global names that Keras 3 gives the function of a Lambda layer, when it loads that from a file."""
    return vars(importlib.import_module("keras.src.utils.python_utils"))


def keras_op_class(name: str) -> type | None:
    """Returns the class behind one of Keras 3's `keras.ops` functions, such as `Multiply`, or None."""
    modules = (importlib.import_module(f"keras.src.ops.{module}") for module in _KERAS_OP_MODULES)
    found = next(filter(None, (vars(module).get(name) for module in modules)), None)
    return found if isinstance(found, type) and found.__module__.startswith("keras.src.ops.") else None
