"""Streams a model to disk, so that no more than a slice of one weight is ever copied.

`onnx.save` needs every weight copied into a `ModelProto`, and then serialises that message to one string of bytes. The
weights would be in memory three times: in the framework, in the message and in the string. Protobuf's Python API cannot
serialise to a stream. So protobuf serialises only the model without its weights, and this module writes the tag and the
length of each weight's field by hand, followed by the bytes from the array's own memory.
See https://protobuf.dev/programming-guides/encoding/ for the wire format.
"""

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
from yobx.output.atomic import PendingFile, atomic_write, pending_file
from yobx.output.data_files import publish_data
from yobx.output.signals import unwinding_on_termination

_CHUNK_BYTES = 4 << 20
#: A large weight starts at a multiple of 64 KiB in the data file, so that it can be memory-mapped on Windows too.
_ALIGNMENT = 1 << 16
#: Smaller weights are not aligned, since onnxruntime maps only large weights.
_ALIGN_FROM_BYTES = 1 << 20


def save_model(model: ExportedModel, path: Path, external_data: bool | None = None) -> str | None:
    """Writes the model atomically, and returns the name of its data file, or None if it has no such file.

    If `external_data` is None, the weights go to a data file only when the model is too large for one file.
    """
    if external_data is False and not model.fits_one_file:
        raise ArgumentError("the model is larger than the 2 GB that one ONNX file can hold, so it needs external data")
    with atomic_write(path) as file:
        if not model.weights or (model.fits_one_file and not external_data):
            _write_single_file(model, file)
            return None
        with pending_file(path.resolve().parent, [path]) as data:
            offsets, digest = _write_weights(model, data)
            name = publish_data(data, digest, path)
        file.write(_with_external_weights(model, name, offsets).SerializeToString())
        return name


@contextmanager
def temporary_model() -> Iterator[Path]:
    """Yields a path for a model in a new temporary folder, which is removed with any data file after the block."""
    with unwinding_on_termination(), tempfile.TemporaryDirectory(prefix="yobx-") as folder:
        yield Path(folder, "model.onnx")


def _write_weights(model: ExportedModel, data: PendingFile) -> tuple[list[int], str]:
    """Writes the data file, and returns the offset of each weight and a digest of the whole contents."""
    digest, offsets = hashlib.sha256(), []
    for weight in model.weights:
        if weight.nbytes >= _ALIGN_FROM_BYTES:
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
    """Writes the same bytes as protobuf would, without building them in memory first."""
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
    """Serialises a message in two parts: the fields before field `number`, and the fields after it.

    That field itself ends the first part if `keep` is true, and is left out otherwise.
    """
    fields = message.ListFields()
    last_in_head = number if keep else number - 1
    head = {field.name: value for field, value in fields if field.number <= last_in_head}
    tail = {field.name: value for field, value in fields if field.number > number}
    return type(message)(**head).SerializeToString(), type(message)(**tail).SerializeToString()


def _weight_header(weight: Weight) -> bytes:
    """Returns the bytes of an initializer's field that come before its raw data."""
    fields = weight.header().SerializeToString() + _field_header(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, weight.nbytes)
    return _field_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(fields) + weight.nbytes) + fields


def _field_header(number: int, length: int) -> bytes:
    """Returns the tag and the varint length of a length-delimited protobuf field, whose number must be below 16."""
    header = bytearray([number << 3 | 2])
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


def _chunks(array: np.ndarray) -> Iterator[memoryview]:
    """Yields the array's bytes in row-major order. An array that is not contiguous is copied a slice at a time."""
    if array.flags.c_contiguous or array.nbytes <= _CHUNK_BYTES:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from _chunks(array[0])
    else:
        rows = max(_CHUNK_BYTES * len(array) // array.nbytes, 1)
        for start in range(0, len(array), rows):
            yield from _chunks(array[start : start + rows])
