"""tf2onnx's form for a large model: a graph without its weights, and those by name, in a zip file."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from yobx.builder.export import ExportedModel
from yobx.output.atomic import writing
from yobx.output.saving import save_model, temporary_model


@dataclass
class ExternalTensorStorage:
    #: By the name of the file that the model looks for.
    name_to_tensor_data: dict[str, bytes] = field(default_factory=dict)


def taken_apart(model: ExportedModel) -> tuple[onnx.ModelProto, ExternalTensorStorage]:
    with temporary_model() as path:
        name = save_model(model, path, external_data=True)
        data = {name: path.with_name(name).read_bytes()} if name else {}
        return onnx.load(path, load_external_data=False), ExternalTensorStorage(data)


def save_large(model: ExportedModel, path: Path) -> str | None:
    """As `save_model` with external data, except that a path that ends in .zip gets an archive."""
    if path.suffix.lower() != ".zip":
        return save_model(model, path, external_data=True)
    with writing(path) as file, temporary_model() as inner, zipfile.ZipFile(file, "w") as archive:
        save_model(model, inner.with_name("__MODEL_PROTO.onnx"), external_data=True)
        for member in sorted(inner.parent.iterdir()):
            archive.write(member, member.name)
    return None
