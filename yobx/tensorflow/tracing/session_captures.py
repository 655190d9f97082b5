"""Gives values to the variables of a graph in TensorFlow 1's style that a function captures. A session holds them."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.tensorflow.internals import call_flat, keras_2_session, variable_spec
from yobx.tensorflow.tracing.state import capture_names


def with_eager_captures(function: Any) -> Any:
    """Returns the concrete function, with a copy in place of each variable or tensor that only a session can read."""
    captures = list(function.captured_inputs)
    symbolic = [position for position, x in enumerate(captures) if tf.is_symbolic_tensor(x)]
    if not symbolic:
        return function
    graph, names = captures[symbolic[0]].graph, capture_names(function)
    placeholders = function.inputs[len(function.inputs) - len(captures) :]
    try:
        with graph.as_default():
            reads = [_read(captures[position], placeholders[position]) for position in symbolic]
            values = _session_of(graph).run(reads)
    except (tf.errors.OpError, IndexError, RuntimeError) as error:
        raise ConversionError(
            f"the model captures variables or tensors that its session cannot read ({brief(error, 200)}): initialise"
            " them, or convert a frozen GraphDef or a SavedModel"
        ) from error
    for position, value in zip(symbolic, values, strict=True):
        is_variable = captures[position].dtype == tf.resource
        captures[position] = tf.Variable(value, name=names[position]) if is_variable else tf.constant(value)

    def call(*arguments: Any, **keywords: Any) -> Any:
        given = [x for x in tf.nest.flatten((arguments, keywords), expand_composites=True) if tf.is_tensor(x)]
        for variable in (x for x in captures if isinstance(x, tf.Variable)):
            variable.read_value()  # The read registers the variable, and so its name, with the new function.
        return call_flat(function, given, [x.handle if isinstance(x, tf.Variable) else x for x in captures])

    arguments, keywords = function.structured_input_signature
    copy = tf.function(call, autograph=False).get_concrete_function(*arguments, **keywords)
    copy.copied_captures = captures  # A function holds its variables only weakly.
    return copy


def _read(capture: tf.Tensor, placeholder: tf.Tensor) -> tf.Tensor:
    if capture.dtype != tf.resource:
        return capture
    return tf.raw_ops.ReadVariableOp(resource=capture, dtype=variable_spec(placeholder).dtype)


def _session_of(graph: tf.Graph) -> Any:
    session = tf.compat.v1.get_default_session() or keras_2_session()
    if session is None or session.graph is not graph:
        raise ConversionError(
            "the model's variables belong to a graph, and only its session has their values: convert inside"
            " `with session.as_default():`"
        )
    return session
