"""Makes a `Source` of a Keras model or layer, which runs in inference mode.

The description holds for every back end of Keras: TensorFlow serves here only for its specs and nests.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import keras
import tensorflow as tf

from yobx.frontend.port_names import key_name
from yobx.tensorflow.internals import all_layers, flatten_with_paths
from yobx.tensorflow.tracing.center_crops import resizing_small_images
from yobx.tensorflow.tracing.composite_tensors import COMPOSITES
from yobx.tensorflow.tracing.sources import Source, by_name, positional_parameters, spec_name, takes_any_count
from yobx.tensorflow.tracing.time_distributed import over_all_time_steps

_AUTOMATIC_INPUT_NAME = re.compile(r"(keras_tensor|input_layer)(_\d+)?")
#: Before 3.16, Keras opens a layer's name scope twice in each call. The ops of `dense` are then in `dense_1`, which
#: looks like the name of another layer.
_NUMBERS_EVERY_SCOPE = tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16)


def is_keras_2(model: Any) -> bool:
    return not isinstance(model, keras.Layer)


def keras_source(model: Any) -> Source:
    if not (hasattr(model, "layers") and getattr(model, "inputs", None)):
        return _layer_source(model)
    is_sequential = isinstance(model, keras.Sequential)  # False in Keras 2, whose Sequential names its own ports.
    structure = model.inputs[0] if is_sequential and len(model.inputs) == 1 else model.input
    named = [(key_name(path) or x.name, x) for path, x in flatten_with_paths(structure)]
    names, specs = [name for name, _ in named], [_spec(name, x) for name, x in named]
    source = Source(
        lambda *xs: _infer(model, tf.nest.pack_sequence_as(structure, xs)),
        specs,
        names,
        output_names=_sequential_output_names(model) if is_sequential else list(model.output_names),
        align=lambda entries: by_name(entries, names),
        needs_autograph=is_keras_2(model),
        enforces_sizes=False,
        numbered_layers=partial(_numbered_layers, model),
        layer=model,
    )
    return _with_any_batch(source, model, specs[0]) if is_sequential and len(specs) == 1 else source


def _infer(model: Any, *arguments: Any) -> Any:
    if is_keras_2(model):
        return model(*arguments, training=False)
    with over_all_time_steps(model), resizing_small_images(model):
        return model(*arguments, training=False)


def _numbered_layers(model: Any) -> frozenset[str]:
    if is_keras_2(model) or not _NUMBERS_EVERY_SCOPE:
        return frozenset()
    return frozenset(layer.name for layer in all_layers(model))


def _spec(name: str, x: Any) -> tf.TypeSpec:
    if isinstance(own := getattr(x, "type_spec", None), COMPOSITES):  # Only tf-keras has `type_spec`.
        return own
    if getattr(x, "sparse", False):
        return tf.SparseTensorSpec(x.shape, x.dtype)
    if getattr(x, "ragged", False):
        splits_dtype = getattr(x, "row_splits_dtype", None) or tf.int64  # Keras 3.10 records neither.
        return tf.RaggedTensorSpec(x.shape, x.dtype, getattr(x, "ragged_rank", None), splits_dtype)
    return tf.TensorSpec(x.shape, x.dtype, name)


def _with_any_batch(source: Source, model: Any, spec: tf.TensorSpec) -> Source:
    """Makes the batch size of a Sequential dynamic, and keeps the original source as the fallback.

    A Sequential without an Input records the size of the first batch that it saw, though it takes any.
    """
    is_stateful = any(getattr(layer, "stateful", False) for layer in model.layers)
    is_unnamed = _AUTOMATIC_INPUT_NAME.fullmatch(spec_name(spec) or "")
    if is_stateful or spec.shape[:1].as_list() in ([], [None]) or not is_unnamed:
        return source
    return replace(source, inputs=[tf.TensorSpec([None, *spec.shape[1:]], spec.dtype, spec.name)], fallback=source)


def _sequential_output_names(model: Any) -> list[str] | None:
    """Returns the name of the last layer if the user chose it, since a Sequential does not name its output."""
    if hasattr(model, "output_names"):  # Scripts for tf2onnx set this.
        return list(model.output_names)
    last = model.layers[-1]
    return None if re.sub(r"_\d+$|_", "", last.name) == type(last).__name__.lower() else [last.name]


def _layer_source(layer: Any) -> Source:
    """Wraps a layer or a subclassed model, whose `call` takes several tensors either as arguments or as one list."""
    parameters = positional_parameters(layer.call)
    optional = {p.name for p in parameters if p.default is not p.empty}
    names = list(takewhile(lambda name: name not in optional & {"training", "mask"}, (p.name for p in parameters)))
    most_arguments = 1 if names[:1] == ["inputs"] and optional.issuperset(names[1:]) else len(names)

    def align(entries: list[Any]) -> list[Any]:
        return [entries] if len(entries) > most_arguments and not takes_any_count(layer.call) else entries

    def call(*xs: Any) -> Any:
        was_built = layer.built
        result = _infer(layer, *xs)
        if not was_built and layer.weights:
            source.warnings.append("The model was not built, so the file holds freshly initialised weights.")
        return result

    numbered = partial(_numbered_layers, layer)
    source = Source(
        call, None, names, align=align, needs_autograph=is_keras_2(layer), numbered_layers=numbered, layer=layer
    )
    return source
