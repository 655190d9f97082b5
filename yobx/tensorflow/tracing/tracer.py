"""Traces a source into a concrete function, and names that function's outputs."""

from __future__ import annotations

import inspect
import re
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any

import tensorflow as tf

from yobx._errors import ConversionError
from yobx._text import brief, format_shape, printable
from yobx.frontend.port_names import key_name
from yobx.frontend.user_lines import YOBX_FOLDER
from yobx.tensorflow.analysis.op_paths import FRAMEWORK_FOLDERS
from yobx.tensorflow.internals import flatten_with_paths
from yobx.tensorflow.tracing.arguments import Composite, Input
from yobx.tensorflow.tracing.composite_tensors import COMPOSITES, part_names
from yobx.tensorflow.tracing.quick_traces import (
    has_only_stock_layers,
    ordering_only_effects,
    sharing_stack_traces,
    trace_to_graph,
)
from yobx.tensorflow.tracing.sources import Source

TRACING_ADVICE = "Check the dtypes and shapes of the inputs, and that the model runs inside a tf.function."


def trace(source: Source, arguments: list[Any], tensors: list[Input]) -> Any:
    specs = [tensor.spec() for tensor in tensors]
    if source.concrete is not None and specs == [tf.TensorSpec(own.shape, own.dtype) for own in source.inputs or ()]:
        return source.concrete

    try:
        nests = tf.nest.map_structure(
            lambda leaf: leaf.spec() if isinstance(leaf, Input | Composite) else leaf, arguments
        )
        with sharing_stack_traces():
            return _trace_on(source, nests)
    except ConversionError:
        raise
    except Exception as error:
        inputs = ", ".join(f"{printable(x.name)}: {x.dtype.name}{format_shape(x.shape)}" for x in tensors)
        cause = brief(_without_library_frames(error))
        raise ConversionError(f"TensorFlow cannot trace the model on ({inputs}): {cause}\n{TRACING_ADVICE}") from error


def _trace_on(source: Source, specs: list[Any]) -> Any:
    if source.layer is not None and not source.needs_autograph and has_only_stock_layers(source.layer):
        with suppress(Exception):  # `tf.function` then does what the model needs, or raises the same error.
            return trace_to_graph(source.call, specs)
    # The partial gets a new signature, since under the source's own a default argument that is an array would become
    # an input. AutoGraph looks through a partial, while it would have to rewrite a wrapper function.
    model: Any = partial(source.call if source.needs_autograph else ordering_only_effects(source.call))
    model.__signature__ = inspect.Signature([Parameter("given", Parameter.VAR_POSITIONAL)])
    return tf.function(model, autograph=source.needs_autograph).get_concrete_function(*specs)


def _without_library_frames(error: Exception) -> str:
    """Returns the message without the frames of yobx and the frameworks, which AutoGraph lists beside the user's."""
    libraries = "|".join(map(re.escape, (YOBX_FOLDER, *FRAMEWORK_FOLDERS)))
    return re.sub(rf'in user code:|File "({libraries}).*\n.*', "", str(error)) or type(error).__name__


def named_results(source: Source, results: Any) -> list[tuple[str, Any]]:
    """Flattens what a call of the source returned. Returns each leaf that is not None, with its name."""
    leaves = [(path, y) for path, y in flatten_with_paths(results) if y is not None]
    if not leaves:
        raise ConversionError("the model returns no tensor, so there is nothing to convert")
    own = source.output_names if len(source.output_names or ()) == len(leaves) else None
    return [(key_name(path) or (own[i] if own else f"output_{i}"), y) for i, (path, y) in enumerate(leaves)]


def names_of_outputs(source: Source, function: Any) -> list[str]:
    names = []
    for name, leaf in named_results(source, function.structured_outputs):
        if not isinstance(leaf, tf.Tensor | tf.TensorSpec | tf.Variable) and not isinstance(leaf, COMPOSITES):
            raise ConversionError(
                f"output {name!r} is a {type(leaf).__name__}, and not a dense, ragged or sparse tensor"
            )
        names += part_names(name, leaf)
    return names
