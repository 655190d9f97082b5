"""From a TensorFlow source to nodes in a builder."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from yobx._errors import ArgumentError, ConversionError
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.parity import Port
from yobx.tensorflow.arguments import resolve_arguments
from yobx.tensorflow.bindings import Resource, add_weight, is_plain
from yobx.tensorflow.keras_sources import is_keras, keras_source
from yobx.tensorflow.loading import load
from yobx.tensorflow.registry import Converter
from yobx.tensorflow.sources import function_source
from yobx.tensorflow.tracing import Traced
from yobx.tensorflow.walk import Walk


def trace(
    model: Any,
    inputs: Any = None,
    dynamic_shapes: Any = None,
    signature: str | None = None,
    fallback_inputs: Sequence[Port] | None = None,
) -> Traced:
    if isinstance(model, str | os.PathLike):
        source = load(Path(model), signature)
    elif signature is None:
        source = keras_source(model) if is_keras(model) else function_source(model)
    else:
        raise ArgumentError("signature= chooses among the signatures of a SavedModel that is given by its path")
    try:
        return Traced(source, resolve_arguments(source, inputs, dynamic_shapes, fallback_inputs))
    except ConversionError:
        if source.fallback is None:
            raise
    return Traced(source.fallback, resolve_arguments(source.fallback, inputs, dynamic_shapes, fallback_inputs))


def build_graph(g: Builder, traced: Traced, extra_converters: Mapping[str, Converter]) -> None:
    function = traced.function
    inputs = [g.make_tensor_input(port.name, port.dtype, port.shape) for port in traced.inputs]
    names = {id(variable.handle): variable.name.removesuffix(":0") for variable in function.graph.variables}
    placeholders = function.inputs[len(inputs) :]
    captures = [
        partial(_capture, g, value, names.get(id(value), placeholder.op.name))
        for value, placeholder in zip(function.captured_inputs, placeholders, strict=True)
    ]
    results = Walk(extra_converters).run(g, function.graph, [*inputs, *captures])
    for name, result in zip(traced.output_names, results, strict=True):
        if not isinstance(result, str):
            raise ConversionError(f"output {name!r} is not a tensor that an ONNX file can return")
        if g.get_rank(result) is None:
            raise ConversionError(f"output {name!r} has an unknown rank: state it with tf.ensure_shape or tf.reshape")
        g.make_tensor_output(result, name=name)
    for warning in traced.source.warnings:
        g.warn(warning)


def _capture(g: Builder, value: Any, name: str) -> Any:
    if isinstance(value, tf.Variable):
        return Resource(value.handle, name)
    if value.dtype == tf.resource:
        return Resource(value, name)
    if not is_plain(value.dtype) or not hasattr(value, "numpy"):
        raise ConversionError(f"the function captures {name!r}, a {value.dtype.name} tensor that cannot be stored")
    return add_weight(g, name, value)
