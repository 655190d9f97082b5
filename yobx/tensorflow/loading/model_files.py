"""Hands a model file to the loader for its format, and turns the frameworks' errors into refusals."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from yobx._errors import ConversionError
from yobx._text import brief, printable
from yobx.frontend.formats import Format, ModelFile, damaged
from yobx.frontend.load_options import LoadOptions
from yobx.tensorflow.loading.graph_files import graph_file_source
from yobx.tensorflow.loading.saved_models import saved_model_source
from yobx.tensorflow.tracing.sources import NamedInputs, Source


def load(file: ModelFile, options: LoadOptions, inputs: NamedInputs | None) -> Source:
    """Loads a file of any TensorFlow or Keras format. `inputs` are the inputs that the user chose by name, if any."""
    with as_conversion_errors(file.path):
        if file.format is Format.SAVED_MODEL:
            return saved_model_source(file, options, inputs)
        options.refuse_signatures()
        if file.format in (Format.GRAPH, Format.TFJS_GRAPH):
            return graph_file_source(file, options, inputs)
        # These import Keras, which the formats above have no use for.
        from yobx.tensorflow.loading.keras_files import keras_file_source
        from yobx.tensorflow.loading.tfjs.layers_models import layers_model_source

        if file.format is Format.TFJS_LAYERS:
            return layers_model_source(file, options)
        return keras_file_source(file, options)


@contextmanager
def as_conversion_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except ConversionError:
        raise
    except (tf.errors.DataLossError, tf.errors.OutOfRangeError, IndexError) as error:  # A truncated data file.
        raise damaged(path, getattr(error, "message", error)) from error
    except Exception as error:  # The frameworks raise many kinds of exception for a file that they cannot use.
        raise ConversionError(
            f"cannot load {printable(path)}: {brief(error)}\nCheck that TensorFlow {tf.__version__} itself loads the"
            " file. If it does not, save the model again with that version, or pass the live model to yobx.to_onnx."
        ) from error
