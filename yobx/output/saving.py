"""Streams a model to disk, so that no more than a slice of one weight is ever copied."""

from __future__ import annotations

import hashlib
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from yobx._errors import ArgumentError
from yobx.builder.export import ExportedModel, Weight
from yobx.output.atomic import Draft, check_writable, reporting_os_errors

_CHUNK_BYTES = 4 << 20
#: Windows maps files at multiples of 64 KiB, and onnxruntime maps only what is worth it.
_ALIGNMENT, _ALIGN_FROM = 1 << 16, 1 << 20
_DIGEST_LENGTH = 16


def save_model(model: ExportedModel, path: Path, external_data: bool | None = None) -> None:
    if external_data is False and not model.fits_one_file:
        raise ArgumentError("the model is larger than the 2 GB that one ONNX file can hold, so it needs external data")
    check_writable(path)
    with reporting_os_errors(path):
        path = path.resolve()  # Write through a link, and keep the data beside the real file.
        data_file = None
        with Draft(path.parent) as draft:
            if model.weights and (external_data or not model.fits_one_file):
                data_file = _save_with_data_file(model, path, draft)
            else:
                _write_single_file(model, draft.file)
                draft.publish(path)
        for stale in set(data_files(path)) - {data_file}:
            stale.unlink(missing_ok=True)


@contextmanager
def temporary_model() -> Iterator[Path]:
    """A path in a folder of its own, which has room for a data file too."""
    with tempfile.TemporaryDirectory(prefix="yobx-") as folder:
        yield Path(folder, "model.onnx")


def data_files(path: Path) -> list[Path]:
    """The files that `save_model` has put beside this model."""
    path = path.resolve()
    pattern = re.compile(rf"{re.escape(path.name)}\.[0-9a-f]{{{_DIGEST_LENGTH}}}\.data")
    return [sibling for sibling in path.parent.iterdir() if pattern.fullmatch(sibling.name)]


def _save_with_data_file(model: ExportedModel, path: Path, draft: Draft) -> Path:
    """The data file is named after its contents, so a model never meets data that is not its own."""
    digest, offsets = hashlib.sha256(), []
    with Draft(path.parent) as data:
        for weight in model.weights:
            if weight.nbytes >= _ALIGN_FROM:
                data.file.write(bytes(-data.file.tell() % _ALIGNMENT))
            offsets.append(data.file.tell())
            digest.update(str(offsets[-1]).encode())
            for chunk in _chunks(weight.little_endian()):
                digest.update(chunk)
                data.file.write(chunk)
        data_path = path.with_name(f"{path.name}.{digest.hexdigest()[:_DIGEST_LENGTH]}.data")
        proto = model.copy_of_skeleton()
        for weight, offset in zip(model.weights, offsets, strict=True):
            tensor = weight.header()
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", data_path.name), ("offset", offset), ("length", weight.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            proto.graph.initializer.append(tensor)
        draft.file.write(proto.SerializeToString())
        draft.file.flush()
        data.publish(data_path)
    draft.publish(path)
    return data_path


def _write_single_file(model: ExportedModel, file: BinaryIO) -> None:
    """Writes the bytes that protobuf would, without building them in memory as it does."""
    skeleton = model.skeleton
    model_head, model_tail = _split_at(skeleton, onnx.ModelProto.GRAPH_FIELD_NUMBER, keep=False)
    graph_head, graph_tail = _split_at(skeleton.graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER, keep=True)
    headers = [_weight_header(weight) for weight in model.weights]
    size = len(graph_head) + len(graph_tail) + sum(map(len, headers)) + sum(weight.nbytes for weight in model.weights)
    file.write(model_head + _field_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, size) + graph_head)
    for header, weight in zip(headers, model.weights, strict=True):
        file.write(header)
        file.writelines(_chunks(weight.little_endian()))
    file.write(graph_tail + model_tail)


def _split_at(message: onnx.ModelProto | onnx.GraphProto, number: int, *, keep: bool) -> tuple[bytes, bytes]:
    """The fields before field `number`, with that field if `keep`, and the fields after it."""
    fields = message.ListFields()
    head = {field.name: value for field, value in fields if field.number < number + keep}
    tail = {field.name: value for field, value in fields if field.number > number}
    return type(message)(**head).SerializeToString(), type(message)(**tail).SerializeToString()


def _weight_header(weight: Weight) -> bytes:
    fields = weight.header().SerializeToString() + _field_header(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, weight.nbytes)
    return _field_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(fields) + weight.nbytes) + fields


def _field_header(number: int, length: int) -> bytes:
    """The tag and the length of a length-delimited protobuf field whose number is below 16."""
    header = bytearray([number << 3 | 2])
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


def _chunks(array: np.ndarray) -> Iterator[memoryview]:
    """The array's bytes in row-major order."""
    if array.flags.c_contiguous or array.nbytes <= _CHUNK_BYTES:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from _chunks(array[0])
    else:
        rows = max(_CHUNK_BYTES * len(array) // array.nbytes, 1)
        for start in range(0, len(array), rows):
            yield from _chunks(array[start : start + rows])
