"""Loads a model file as a source. Unless the user trusts it, it runs no code and reads no files but its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from yobx._choice import Choice
from yobx._errors import ConversionError
from yobx._formats import Format, ModelFile, damaged
from yobx._text import brief, printable
from yobx.tensorflow.files.graph_files import graph_file_source
from yobx.tensorflow.files.keras_files import keras_file_source
from yobx.tensorflow.files.saved_models import saved_model_source
from yobx.tensorflow.sources import Named, Source


def load(file: ModelFile, choice: Choice, inputs: Named | None) -> Source:
    with loading(file.path):
        if file.format is Format.SAVED_MODEL:
            return saved_model_source(file, choice, inputs)
        choice.refuse_signatures()
        if file.format is Format.GRAPH:
            return graph_file_source(file, choice, inputs)
        return keras_file_source(file, choice)


@contextmanager
def loading(path: Path) -> Iterator[None]:
    try:
        yield
    except ConversionError:
        raise
    except (tf.errors.DataLossError, tf.errors.OutOfRangeError, IndexError) as error:  # As from a short data file.
        raise damaged(path, getattr(error, "message", error)) from error
    except Exception as error:  # The frameworks raise all sorts for a file that they cannot use.
        raise ConversionError(f"cannot load {printable(path)}: {brief(error)}") from error
