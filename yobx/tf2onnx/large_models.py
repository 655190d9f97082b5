"""tf2onnx's form for a large model: a graph without its weights, and those by name, in a zip file."""

from __future__ import annotations

import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import onnx

import yobx
from yobx.output.atomic import Draft, check_writable, reporting_os_errors


@dataclass
class ExternalTensorStorage:
    #: By the name of the file that the model looks for.
    name_to_tensor_data: dict[str, bytes] = field(default_factory=dict)


def taken_apart(converted: yobx.ConvertedModel) -> tuple[onnx.ModelProto, ExternalTensorStorage]:
    with tempfile.TemporaryDirectory(prefix="yobx-") as folder:
        converted.save(path := Path(folder, "model.onnx"), external_data=True)
        data = {file.name: file.read_bytes() for file in path.parent.glob("*.data")}
        return onnx.load(path, load_external_data=False), ExternalTensorStorage(data)


def save_large(converted: yobx.ConvertedModel, path: Path) -> None:
    """Only a path that ends in .zip gets an archive. At any other there is a model that onnxruntime loads."""
    if path.suffix.lower() != ".zip":
        converted.save(path, external_data=True)
        return
    check_writable(path)
    with reporting_os_errors(path), tempfile.TemporaryDirectory(prefix="yobx-") as folder, Draft(path.parent) as draft:
        converted.save(Path(folder, "__MODEL_PROTO.onnx"), external_data=True)
        with zipfile.ZipFile(draft.file, "w") as archive:
            for file in sorted(Path(folder).iterdir()):
                archive.write(file, file.name)
        draft.publish(path)
