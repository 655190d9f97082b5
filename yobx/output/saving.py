"""Streams a model to disk, so that no more than a slice of one weight is ever copied."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from yobx._errors import ArgumentError
from yobx.builder.export import ExportedModel, Weight
from yobx.output.atomic import Draft, drafting, writing
from yobx.output.data_files import publish_data
from yobx.output.signals import unwinding_on_termination

_CHUNK_BYTES = 4 << 20
#: Windows maps files at multiples of 64 KiB, and onnxruntime maps only what is worth it.
_ALIGNMENT, _ALIGN_FROM = 1 << 16, 1 << 20


def save_model(model: ExportedModel, path: Path, external_data: bool | None = None) -> str | None:
    """Returns the name of the data file, if the weights went to one."""
    if external_data is False and not model.fits_one_file:
        raise ArgumentError("the model is larger than the 2 GB that one ONNX file can hold, so it needs external data")
    with writing(path) as file:
        if not model.weights or (model.fits_one_file and not external_data):
            _write_single_file(model, file)
            return None
        with drafting(path.resolve().parent, [path]) as data:
            offsets, digest = _write_weights(model, data)
            name = publish_data(data, digest, path)
        file.write(_with_external_weights(model, name, offsets).SerializeToString())
        return name


@contextmanager
def temporary_model() -> Iterator[Path]:
    """A path in a folder of its own, which has room for a data file too."""
    with unwinding_on_termination(), tempfile.TemporaryDirectory(prefix="yobx-") as folder:
        yield Path(folder, "model.onnx")


def _write_weights(model: ExportedModel, data: Draft) -> tuple[list[int], str]:
    """Returns where each weight starts, and a digest of all."""
    digest, offsets = hashlib.sha256(), []
    for weight in model.weights:
        if weight.nbytes >= _ALIGN_FROM:
            data.file.write(bytes(-data.file.tell() % _ALIGNMENT))
        offsets.append(data.file.tell())
        digest.update(str(offsets[-1]).encode())
        for chunk in _chunks(weight.little_endian()):
            digest.update(chunk)
            data.file.write(chunk)
    return offsets, digest.hexdigest()


def _with_external_weights(model: ExportedModel, location: str, offsets: list[int]) -> onnx.ModelProto:
    proto = model.copy_of_skeleton()
    for weight, offset in zip(model.weights, offsets, strict=True):
        tensor = weight.header()
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", offset), ("length", weight.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        proto.graph.initializer.append(tensor)
    return proto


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
