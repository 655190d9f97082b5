"""tf2onnx's format for a large model: a zip file that holds the graph and, separately, its weights."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from yobx.builder.export import ExportedModel
from yobx.output.atomic import atomic_write
from yobx.output.model_writer import save_model, temporary_model


@dataclass
class ExternalTensorStorage:
    """The weights of a large model, in the class of this name that tf2onnx returns."""

    #: The contents of each data file, by the file name that the model refers to.
    name_to_tensor_data: dict[str, bytes] = field(default_factory=dict)


def split_weights(model: ExportedModel) -> tuple[onnx.ModelProto, ExternalTensorStorage]:
    """Returns the model with references to external data, and that data in memory."""
    with temporary_model() as path:
        name = save_model(model, path, external_data=True)
        data = {name: path.with_name(name).read_bytes()} if name else {}
        return onnx.load(path, load_external_data=False), ExternalTensorStorage(data)


def save_large(model: ExportedModel, path: Path) -> str | None:
    """Saves the model with external data, and returns the data file's name.

    If the path ends in .zip, both files go into that archive, and the result is None.
    """
    if path.suffix.lower() != ".zip":
        return save_model(model, path, external_data=True)
    with atomic_write(path) as file, temporary_model() as inner, zipfile.ZipFile(file, "w") as archive:
        save_model(model, inner.with_name("__MODEL_PROTO.onnx"), external_data=True)
        for member in sorted(inner.parent.iterdir()):
            archive.write(member, member.name)
    return None
