"""The formats of model files, and the errors for a file that cannot be read. `identification` tells them apart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from glob import escape
from pathlib import Path

from yobx._errors import ArgumentError, ConversionError
from yobx._text import brief, printable


class Format(Enum):
    KERAS = "a Keras file"
    HDF5 = "a Keras HDF5 file"
    KERAS_JSON = "a Keras architecture with its weights"
    SAVED_MODEL = "a SavedModel"
    #: A GraphDef, or a checkpoint's MetaGraphDef. Only parsing tells the binary ones apart.
    GRAPH = "a TensorFlow graph"
    PYTORCH = "a PyTorch file"
    TFLITE = "a TFLite model"
    JAX_EXPORT = "a serialised JAX export"
    TFJS_GRAPH = "a TensorFlow.js graph model"
    TFJS_LAYERS = "a TensorFlow.js layers model"


KERAS_FORMATS = frozenset({Format.KERAS, Format.HDF5, Format.KERAS_JSON, Format.TFJS_LAYERS})
TENSORFLOW_FORMATS = KERAS_FORMATS | {Format.SAVED_MODEL, Format.GRAPH, Format.TFJS_GRAPH}


@dataclass(frozen=True)
class ModelFile:
    """A model on disk whose format is known."""

    format: Format
    #: The file that holds the graph, or the folder of an unpacked `.keras` file.
    path: Path
    #: Whether the file is in protobuf's text format.
    is_text: bool = False
    #: The version of Keras that wrote a Keras file. It may be as short as "2".
    keras_version: str | None = None
    #: The weights of a Keras architecture in JSON.
    weights: Path | None = None
    #: The files that hold the weights of a TensorFlow.js model.
    shards: tuple[Path, ...] = ()
    #: The files outside the model that a trusted model names, such as a vocabulary. The loader fills this list.
    named: list[Path] = field(default_factory=list, compare=False)

    @property
    def needs_keras_2(self) -> bool:
        """Whether the file is from before Keras 3, whose previews had the versions 0.x."""
        return self.keras_version is not None and not re.match(r"[03-9]", self.keras_version)

    @property
    def is_for_keras_3(self) -> bool:
        """Whether Keras 3 loads the file, and so on whichever back end it is set to."""
        return self.format in KERAS_FORMATS and not self.needs_keras_2

    def parts(self) -> list[Path]:
        """Returns the paths of all files that belong to the model."""
        path = self.path
        if path.is_dir():
            return [*path.rglob("*.json"), *path.rglob("*.h5"), *path.glob("assets/**/*")]
        if self.weights:
            return [path, self.weights]
        if self.shards:
            return [path, *self.shards]
        beside = {
            Format.SAVED_MODEL: ["*.pb", "variables/*", "assets/**/*"],
            Format.GRAPH: [f"{escape(path.stem)}.index", f"{escape(path.stem)}.data-*"],
        }
        return [path, *(part for pattern in beside.get(self.format, ()) for part in path.parent.glob(pattern))]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Reports any failure in the block as damage to the file at `path`.

    The readers of archives, HDF5 and JSON raise nearly every kind of exception for a damaged file.
    """
    try:
        yield
    except ConversionError:
        raise
    except Exception as error:
        raise damaged(path, error) from error


def damaged(path: Path, cause: BaseException | str) -> ArgumentError:
    """Returns the error for a file that is truncated or corrupt."""
    return ArgumentError(f"{printable(path)} is cut short or damaged, so save or download it again ({brief(cause)})")
