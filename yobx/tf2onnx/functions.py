"""Jobs for a function or a Keras model, with the names that tf2onnx gives to their inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from yobx._errors import ArgumentError, ConversionError
from yobx._text import brief
from yobx.frontend.port_names import distinct_names, key_name
from yobx.tensorflow.internals import flatten_with_paths
from yobx.tensorflow.tracing.keras_sources import is_keras_2, keras_source
from yobx.tensorflow.tracing.tracer import TRACING_ADVICE
from yobx.tf2onnx.jobs import Job, Tensor, result_tensors


def function_job(function: Any, signature: Sequence[Any], shapes: Mapping[str, Any] | None) -> Job:
    concrete = _traced(function, signature, shapes)
    results = concrete.structured_outputs
    keys = sorted(results) if isinstance(results, Mapping) and len(results) == len(concrete.outputs) else None
    return Job(
        concrete, _inputs(concrete), result_tensors(keys or [""] * len(concrete.outputs)), nodes=_node_names(concrete)
    )


def keras_job(model: Any, signature: Sequence[Any] | None, shapes: Mapping[str, Any] | None) -> Job:
    source = keras_source(model)
    names: list[str] = []  # `call` fills in the names of the outputs while it is traced.
    if signature is None:
        recorded = model.save_spec() if is_keras_2(model) else None
        signature = recorded[0] if recorded else source.inputs
    if signature is None:
        raise ArgumentError("the model does not declare its inputs, so it needs input_signature=")

    def call(*args: Any) -> list[Any]:
        results = source.call(*source.align(list(args)))
        named = _keras_outputs(model, source.output_names, results)
        names[:] = [name for name, _ in named]
        return [y for _, y in named]

    concrete = _traced(tf.function(call, autograph=source.needs_autograph), signature, shapes)
    outputs = result_tensors(distinct_names(names) if all(names) else names)
    if all(names):  # tf2onnx returns them in a dict, whose Identities are numbered in the order of its keys.
        numbered = {tensor.name: tensor for tensor in result_tensors(sorted(tensor.name for tensor in outputs))}
        outputs = [numbered[tensor.name] for tensor in outputs]
    return Job(concrete, _inputs(concrete), outputs, owner=model, nodes=_node_names(concrete))


def _keras_outputs(model: Any, own_names: Sequence[str] | None, results: Any) -> list[tuple[str, Any]]:
    """Pairs each result with the name that tf2onnx gives it. The name is empty if the result has none."""
    leaves = flatten_with_paths(results)
    names = getattr(model, "output_names", None) or own_names
    if names:
        return list(zip(names, (y for _, y in leaves), strict=True))
    if is_keras_2(model):
        return [(key_name(path) or f"output_{index + 1}", y) for index, (path, y) in enumerate(leaves)]
    if isinstance(results, Mapping) and len(results) == len(leaves):
        return list(results.items())
    return [("output_0" if hasattr(model, "outputs") else "", y) for _, y in leaves]


def _traced(function: Any, signature: Sequence[Any], shapes: Mapping[str, Any] | None) -> Any:
    """Traces the function. `shapes` first overrides the sizes of named specs, since a trace may depend on them."""

    def as_spec(x: Any) -> Any:
        if isinstance(x, np.ndarray):
            return tf.TensorSpec(x.shape, x.dtype)
        sizes = (shapes or {}).get(f"{getattr(x, 'name', None)}:0")
        return x if sizes is None else tf.TensorSpec([None if n == -1 else n for n in sizes], x.dtype, x.name)

    entries = signature if isinstance(signature, list | tuple) else [signature]
    try:
        return function.get_concrete_function(*tf.nest.map_structure(as_spec, entries))
    except Exception as error:
        raise ConversionError(f"TensorFlow cannot trace the model: {brief(error)}\n{TRACING_ADVICE}") from error


def _node_names(concrete: Any) -> set[str]:
    return {op.name for op in concrete.graph.get_operations()}


def _inputs(concrete: Any) -> list[Tensor]:
    """Returns the inputs of a concrete function, without the tensors that it captures."""
    tensors = concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)]
    specs = [x for x in tf.nest.flatten(concrete.structured_input_signature) if isinstance(x, tf.TensorSpec)]
    names = [spec.name for spec in specs] if len(specs) == len(tensors) else [None] * len(tensors)
    return [Tensor(x.name, name or x.name) for x, name in zip(tensors, names, strict=True)]
