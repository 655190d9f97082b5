"""Turns any TensorFlow source into a `TensorFlowModel`: a file, a GraphDef, a Keras model or a function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

import tensorflow as tf

from yobx._errors import ConversionError, UndeclaredInputs
from yobx.frontend import LoadOptions, Signature
from yobx.frontend.fixed_axes import check_reshapes
from yobx.frontend.formats import ModelFile
from yobx.tensorflow.loading.model_files import load
from yobx.tensorflow.registry import USER
from yobx.tensorflow.safety.resource_limits import check_generated
from yobx.tensorflow.source_model import TensorFlowModel
from yobx.tensorflow.tf1.graph_sources import graph_source
from yobx.tensorflow.tf1.stored_graph import StoredGraph
from yobx.tensorflow.tracing.arguments import resolve_arguments
from yobx.tensorflow.tracing.sources import (
    NamedInputs,
    Source,
    function_source,
    is_keras_class,
    named_inputs,
    with_input_order,
    with_outputs,
)
from yobx.tensorflow.unknown_ranks import with_settled_ranks


class Traced(Protocol):
    """A model that was traced from a `Source`, in TensorFlow or on another back end of Keras."""

    source: Source
    signature: Signature

    def may_take_integers(self) -> bool:
        """Whether the model may be meant for integers, though it was traced on floats."""


_Model = TypeVar("_Model", bound=Traced)
#: Traces a source on the result of `resolve_arguments`.
Tracer: TypeAlias = Callable[[Source, list[Any]], _Model]


def load_model(given: Any, options: LoadOptions) -> TensorFlowModel:
    """Loads and traces a source, with the inputs and outputs that `options` select."""
    return trace_in_tensorflow(given, *open_source(given, options))


def open_source(given: Any, options: LoadOptions) -> tuple[Source, LoadOptions]:
    """Loads a source without tracing it. Returns it with the options that remain to be applied."""
    options = replace(options, extra_converters={**USER, **options.extra_converters})
    named = named_inputs(options.inputs) if _is_stored(given) else None
    source = _as_source(given, options, named)
    if named and None in named.values():  # The user gave only names, so the source's own specs apply.
        source = source if source.is_cut else with_input_order(source.guess or source, list(named))
        options = replace(options, inputs=None)
    elif source.guess is not None and options.inputs is None and options.fallback_inputs is None:
        source = source.guess
    return source, options


def trace_in_tensorflow(given: Any, source: Source, options: LoadOptions) -> TensorFlowModel:
    trace = partial(TensorFlowModel, converters=options.extra_converters)
    model = trace_source(source, options, lambda *call: with_settled_ranks(trace(*call), trace))
    if _is_stored(given):
        check_generated(model.function.graph)
    model.drop_unassigned_state()
    if _is_stored(given):
        check_reshapes(model, options.dynamic_shapes)
    return model


def trace_source(source: Source, options: LoadOptions, tracer: Tracer[_Model]) -> _Model:
    """Traces a source with the inputs and outputs that `options` select."""
    model = (_trace_assuming_floats if source.assumes_floats else _trace)(source, options, tracer)
    output_names = list(model.signature.output_names)
    if options.outputs is None or source.is_cut or list(options.outputs) == output_names:
        return model
    narrowed = with_outputs(model.source, output_names, options.outputs)
    return _trace(replace(narrowed, fallback=None), options, tracer)


def _is_stored(given: Any) -> bool:
    return isinstance(given, ModelFile | tf.compat.v1.GraphDef)


def _as_source(given: Any, options: LoadOptions, named: NamedInputs | None) -> Source:
    if isinstance(given, ModelFile):
        return load(given, options, named)
    options.refuse_signatures()
    if isinstance(given, tf.compat.v1.GraphDef):
        return graph_source(
            StoredGraph(given, session=tf.compat.v1.get_default_session()), options.trusts, named, options.outputs
        )
    if not is_keras_class(type(given)):
        return function_source(given)
    from yobx.tensorflow.tracing.keras_sources import keras_source  # Other sources need not import Keras.

    return keras_source(given)


def _trace(source: Source, options: LoadOptions, tracer: Tracer[_Model]) -> _Model:
    """Traces the source, or its fallback if that fails."""
    try:
        arguments = resolve_arguments(source, options.inputs, options.dynamic_shapes, options.fallback_inputs)
        return tracer(source, arguments)
    except ConversionError:
        if source.fallback is None:
            raise
    return _trace(source.fallback, options, tracer)


def _trace_assuming_floats(source: Source, options: LoadOptions, tracer: Tracer[_Model]) -> _Model:
    """Traces a file that does not record its input dtypes, unless the model may take integers."""
    problem = "the file does not record the dtypes of the model's inputs"
    advice = "Give them with inputs=, such as [tf.TensorSpec([None, 16], tf.int64)], or by example with --feeds"
    try:
        model = _trace(source, options, tracer)
    except ConversionError as error:
        raise UndeclaredInputs(f"{problem}, and with floats {error}\n{advice}") from error
    if model.may_take_integers():
        raise UndeclaredInputs(f"{problem}, and the model may take integers. {advice}")
    return model
