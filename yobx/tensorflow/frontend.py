"""From a TensorFlow source to nodes in a builder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import tensorflow as tf

from yobx._choice import DEFAULTS, Choice
from yobx._errors import ConversionError, UndeclaredInputs, UnsupportedOpsError
from yobx._formats import ModelFile
from yobx.builder.lowering.checks import require_of_results
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.parity import Port
from yobx.tensorflow.arguments import resolve_arguments
from yobx.tensorflow.bindings import Resource, add_weight, is_plain
from yobx.tensorflow.bounds import check_generated
from yobx.tensorflow.files import load
from yobx.tensorflow.graphs import Stored, graph_source
from yobx.tensorflow.input_dtypes import may_be_integers
from yobx.tensorflow.inventory import inventory
from yobx.tensorflow.keras_sources import is_keras_class, keras_source
from yobx.tensorflow.nesting import all_operations
from yobx.tensorflow.planning import CHECKS
from yobx.tensorflow.registry import USER, Converter
from yobx.tensorflow.scope import CHECKED
from yobx.tensorflow.sources import Named, Source, function_source, with_input_order, with_outputs
from yobx.tensorflow.state import ReseededGenerator, capture_names
from yobx.tensorflow.tracing import Traced
from yobx.tensorflow.walk import Walk

__all__ = ["build_graph", "inventory", "trace", "users_converters"]

_B = TypeVar("_B", bound=Builder)


def trace(
    model: Any,
    inputs: Any = None,
    dynamic_shapes: Any = None,
    choice: Choice = DEFAULTS,
    fallback_inputs: Sequence[Port] | None = None,
) -> Traced:
    is_graph = isinstance(model, tf.compat.v1.GraphDef)
    is_stored = is_graph or isinstance(model, ModelFile)
    named, choice = _named(inputs) if is_stored else None, replace(choice, users_ops=(*choice.users_ops, *USER))
    if isinstance(model, ModelFile):
        source = load(model, choice, named)
    else:
        choice.refuse_signatures()
        live = keras_source if is_keras_class(type(model)) else function_source
        source = graph_source(Stored(model), choice.trusts, named, choice.outputs) if is_graph else live(model)
    if named and None in named.values():
        source, inputs = source if source.is_cut else with_input_order(source.guess or source, list(named)), None
    elif source.guess is not None and inputs is None and fallback_inputs is None:
        source = source.guess
    traced = (_trace_on_floats if source.assumes_floats else _trace)(source, inputs, dynamic_shapes, fallback_inputs)
    if choice.outputs is not None and not source.is_cut and list(choice.outputs) != traced.output_names:
        source = with_outputs(traced.source, traced.output_names, choice.outputs)
        traced = _trace(replace(source, fallback=None), inputs, dynamic_shapes, fallback_inputs)
    if is_stored:
        check_generated(traced.function.graph)
    return traced


def _named(inputs: Any) -> Named | None:
    """The inputs of a stored model, if they are given as names, or as specs that have names."""
    if isinstance(inputs, Mapping) and all(isinstance(spec, tf.TensorSpec) for spec in inputs.values()):
        return inputs
    entries = inputs if isinstance(inputs, list | tuple) else [inputs]
    if all(isinstance(entry, str) for entry in entries):
        return dict.fromkeys(entries) or None
    has_names = all(isinstance(entry, tf.TensorSpec) and entry.name for entry in entries)
    return {spec.name: spec for spec in entries} if has_names else None


def _trace(source: Source, inputs: Any, dynamic_shapes: Any, fallback_inputs: Sequence[Port] | None) -> Traced:
    try:
        return Traced(source, resolve_arguments(source, inputs, dynamic_shapes, fallback_inputs))
    except ConversionError:
        if source.fallback is None:
            raise
    return _trace(source.fallback, inputs, dynamic_shapes, fallback_inputs)


def _trace_on_floats(source: Source, inputs: Any, dynamic_shapes: Any, ports: Sequence[Port] | None) -> Traced:
    problem = "the file does not record the dtypes of the model's inputs"
    advice = "Give them with inputs=, such as [tf.TensorSpec([None, 16], tf.int64)], or by example with --feeds"
    try:
        traced = _trace(source, inputs, dynamic_shapes, ports)
    except ConversionError as error:
        raise UndeclaredInputs(f"{problem}, and with floats {error}\n{advice}") from error
    graph = traced.function.graph
    if may_be_integers(graph, graph.inputs[: len(traced.inputs)]):
        raise UndeclaredInputs(f"{problem}, and the model may take integers. {advice}")
    return traced


def users_converters(extra: Mapping[str, Converter]) -> dict[str, Converter]:
    return {**USER, **extra}


def build_graph(new_builder: Callable[[], _B], traced: Traced, converters: Mapping[str, Converter]) -> _B:
    """Takes out of the state of `traced` each variable whose assignments are all in branches that are never taken."""
    while True:
        try:
            assigned = _build(g := new_builder(), traced, converters, checks=True)
        except UnsupportedOpsError:  # What stands in the way may serve only a check.
            if not any(op.type in CHECKS for op in all_operations(traced.function.graph)):
                raise
            assigned = _build(g := new_builder(), traced, converters, checks=False)
        if len(assigned) == len(traced.state):
            return g
        traced.assignments.narrow(assigned)


def _build(g: Builder, traced: Traced, converters: Mapping[str, Converter], checks: bool) -> set[int]:
    """Returns the positions of the variables that it assigns to."""
    function, assignments = traced.function, traced.assignments
    inputs: list[Any] = [g.make_tensor_input(port.name, port.dtype, port.shape) for port in traced.inputs]
    starts = [g.make_tensor_input(ports.input.name, ports.input.dtype, ports.input.shape) for ports in traced.state]
    for value, name in zip(function.captured_inputs, capture_names(function), strict=True):
        is_resource = isinstance(value, tf.Variable) or value.dtype == tf.resource
        inputs.append(
            Resource(getattr(value, "handle", value), name) if is_resource else partial(_store, g, value, name)
        )
    for variable in assignments.reseeded:
        inputs[variable.position] = ReseededGenerator(g, variable)
    state = {inputs[variable.position]: start for variable, start in zip(assignments.state, starts, strict=True)}
    variables, ignored = dict(state), [variable.position for variable in assignments.ignored]
    if checks:
        variables[CHECKED] = g.constant(True)
    results = Walk(converters, traced.place, checks).run(g, function.graph, inputs, variables, ignored)
    checked = variables.pop(CHECKED, None)
    foreseen = {*state, *(inputs[variable.position] for variable in assignments.reseeded)}
    if unforeseen := [resource.name for resource in variables if resource not in foreseen]:
        raise ConversionError(f"cannot tell before it runs whether the function assigns to {unforeseen[0]!r}")
    if checked is not None and all(isinstance(result, str) for result in results):
        results = require_of_results(g, results, checked, "checks")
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
