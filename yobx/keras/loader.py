"""Loads a Keras 3 model or file, and has the front end of Keras's back end trace it."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np

from yobx._errors import ConversionError
from yobx._text import brief
from yobx.frontend import LoadOptions, SourceModel
from yobx.frontend.formats import ModelFile
from yobx.frontend.resource_limits import check_growth, size_in_bytes
from yobx.keras.failures import ON_TENSORFLOW, naming_the_layer
from yobx.keras.flat_call import FlatCall, without_backend_tensors
from yobx.keras.source_model import KerasModel
from yobx.tensorflow.internals import all_layers
from yobx.tensorflow.loader import open_source, trace_in_tensorflow, trace_source
from yobx.tensorflow.tracing.keras_sources import is_keras_2
from yobx.tensorflow.tracing.sources import Source

#: The module that traces a `FlatCall` on each back end other than TensorFlow.
_TRACERS = {"jax": "yobx.keras.on_jax", "torch": "yobx.keras.on_torch"}


def load_model(given: Any, options: LoadOptions) -> SourceModel:
    backend = keras.backend.backend()
    if backend in _TRACERS:
        options = replace(options, inputs=without_backend_tensors(options.inputs))
    source, remaining = open_source(given, options)
    if backend == "tensorflow" or is_keras_2(source.layer):  # tf-keras builds most of TensorFlow.js's models.
        return trace_in_tensorflow(given, source, remaining)
    if backend not in _TRACERS:
        raise ConversionError(f"Keras is on its {backend} back end, which cannot trace a model. {ON_TENSORFLOW}")
    if isinstance(given, ModelFile):
        _check_tensor_sizes(source.layer)
    trace = partial(importlib.import_module(_TRACERS[backend]).trace, options=options)
    return trace_source(source, remaining, partial(_trace, trace))


def _check_tensor_sizes(model: keras.Layer) -> None:
    """Raises if a file describes a tensor that is too large, since yobx is about to run the model."""
    for layer in all_layers(model):
        for operation in (layer, *getattr(layer, "operations", ())):
            for y in keras.tree.flatten(getattr(operation, "output", ())):
                dtype = np.dtype(object if y.dtype == "string" else y.dtype)
                check_growth(size_in_bytes(y.shape, dtype), f"the result of {operation.name!r}")


@naming_the_layer()
def _trace(trace: Callable[[FlatCall], SourceModel], source: Source, arguments: list[Any]) -> KerasModel:
    """Traces the model. Only a trace shows which variables it assigns to, so a model with state is traced again."""
    call = FlatCall(source, arguments)
    _build(call)
    model = KerasModel(call, trace(call))
    if not call.assigned:
        return model
    call = replace(call, state=call.assigned)
    model = KerasModel(call, trace(call))
    if (reduced := model.call_with_less_state()) is not None:
        return KerasModel(reduced, trace(reduced))
    return model


def _build(call: FlatCall) -> None:
    """Creates the weights that the model still lacks, since it cannot do so inside a trace."""
    layer = call.source.layer
    if all(inner.built for inner in all_layers(layer)):
        return
    was_built = layer.built
    try:
        call.source.call(*call.nested([keras.KerasTensor(x.spec().shape, x.dtype.name) for x in call.inputs]))
    except Exception as error:
        if not was_built:  # Otherwise the layers that are not built may be layers that it never calls.
            raise ConversionError(
                f"the model is not built, and Keras cannot build it from its inputs' shapes: {brief(error)}\nCall the"
                " model once before you convert it."
            ) from error
