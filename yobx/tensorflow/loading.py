"""Loads a `.keras` file or a SavedModel, running no code that it holds."""

from __future__ import annotations

import zipfile
from pathlib import Path

import keras
import tensorflow as tf
from google.protobuf.message import DecodeError

from yobx._errors import ArgumentError, ConversionError
from yobx._text import brief, printable
from yobx.tensorflow.internals import SavedModel
from yobx.tensorflow.keras_sources import keras_source
from yobx.tensorflow.sources import Source, choose_signature, signature_source
from yobx.tensorflow.vetting import vet_saved_model


def load(path: Path, signature: str | None) -> Source:
    try:
        if (path / "saved_model.pb").is_file():
            return _load_saved_model(path, signature)
        if not path.is_file() or not zipfile.is_zipfile(path):
            raise ArgumentError(f"{printable(path)} is neither a whole .keras file nor a folder with a saved_model.pb")
        if signature is not None:
            raise ArgumentError(f"{printable(path)} is a Keras file, and only a SavedModel has signatures")
        # Absolute, so that Keras cannot take the name for a URL.
        return keras_source(keras.saving.load_model(path.absolute(), compile=False, safe_mode=True))
    except ConversionError:
        raise
    except Exception as error:  # The frameworks raise all sorts for a damaged file.
        raise ConversionError(f"cannot load {printable(path)}: {brief(error)}") from error


def _load_saved_model(folder: Path, signature: str | None) -> Source:
    try:
        proto = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    except DecodeError as error:
        raise ConversionError(f"{printable(folder / 'saved_model.pb')} is damaged: {brief(error)}") from error
    if len(proto.meta_graphs) != 1:
        raise ConversionError(f"{printable(folder)} holds {len(proto.meta_graphs)} graphs, and yobx needs just one")
    signature = choose_signature(list(proto.meta_graphs[0].signature_def), signature)
    vet_saved_model(folder, proto.meta_graphs[0], signature)
    return signature_source(tf.saved_model.load(str(folder.absolute())), signature)
