"""From a TensorFlow source to nodes in a builder."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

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
from yobx.tensorflow.state import capture_names
from yobx.tensorflow.tracing import Traced
from yobx.tensorflow.walk import Walk

_B = TypeVar("_B", bound=Builder)


def trace(
    model: Any,
    inputs: Any = None,
    dynamic_shapes: Any = None,
    signature: str | None = None,
    fallback_inputs: Sequence[Port] | None = None,
    trust_code: bool = False,
) -> Traced:
    if trust_code:
        raise ArgumentError(
            "trust_code is for .pt2 files: load a TensorFlow model that you trust yourself, and pass it"
        )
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


def build_graph(new_builder: Callable[[], _B], traced: Traced, extra_converters: Mapping[str, Converter]) -> _B:
    """Takes out of the state of `traced` each variable whose assignments are all in branches that are never taken."""
    while True:
        g = new_builder()
        assigned = _build(g, traced, extra_converters)
        if len(assigned) == len(traced.state):
            return g
        traced.assignments.narrow(assigned)


def _build(g: Builder, traced: Traced, extra_converters: Mapping[str, Converter]) -> set[int]:
    """Returns the positions of the variables that it assigns to."""
    function, assignments = traced.function, traced.assignments
    inputs: list[Any] = [g.make_tensor_input(port.name, port.dtype, port.shape) for port in traced.inputs]
    starts = [g.make_tensor_input(ports.input.name, ports.input.dtype, ports.input.shape) for ports in traced.state]
    for value, name in zip(function.captured_inputs, capture_names(function), strict=True):
        is_resource = isinstance(value, tf.Variable) or value.dtype == tf.resource
        inputs.append(
            Resource(getattr(value, "handle", value), name) if is_resource else partial(_store, g, value, name)
        )
    state = {inputs[variable.position]: start for variable, start in zip(assignments.state, starts, strict=True)}
    variables, ignored = dict(state), [variable.position for variable in assignments.ignored]
    results = Walk(extra_converters).run(g, function.graph, inputs, variables, ignored)
    if unforeseen := [resource.name for resource in variables if resource not in state]:
        raise ConversionError(f"cannot tell before it runs whether the function assigns to {unforeseen[0]!r}")
    for name, result in zip(traced.output_names, results, strict=True):
        _add_output(g, name, result)
    for ports, resource in zip(traced.state, state, strict=True):
        if g.get_rank(variables[resource]) != len(ports.input.shape or ()):
            raise ConversionError(f"the variable {resource.name!r} is state, so it must keep its rank, and a known one")
        _add_output(g, ports.output, variables[resource])
    for warning in (*traced.source.warnings, *assignments.warnings):
        g.warn(warning)
    return {variable.position for variable in assignments.state if inputs[variable.position].was_assigned}


def _add_output(g: Builder, name: str, result: Any) -> None:
    if not isinstance(result, str):
        raise ConversionError(f"output {name!r} is not a tensor that an ONNX file can return")
    if g.get_rank(result) is None:
        raise ConversionError(f"output {name!r} has an unknown rank: state it with tf.ensure_shape or tf.reshape")
    g.make_tensor_output(result, name=name)


def _store(g: Builder, value: Any, name: str) -> str:
    if not is_plain(value.dtype.real_dtype) or not hasattr(value, "numpy"):
        raise ConversionError(f"the function captures {name!r}, a {value.dtype.name} tensor that cannot be stored")
    return add_weight(g, name, value)
