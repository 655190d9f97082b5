"""Reads an ONNX file. Weights in external data files stay on disk until they are needed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from yobx._errors import ArgumentError
from yobx._text import brief, printable
from yobx.builder.dtypes import as_dtype, is_streamable
from yobx.builder.export import ExportedModel, Weight
from yobx.builder.onnx_io.node_order import sort_nodes
from yobx.builder.protocol import SMALL_CONSTANT_SIZE

_READ_ERRORS = (OSError, DecodeError, onnx.checker.ValidationError, ValueError)


def read_model(path: Path) -> ExportedModel:
    """Returns the model with its large initializers kept apart, or raises `ArgumentError` if it cannot be read."""
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
        if not model.graph.output or not model.opset_import:
            raise ValueError("it holds no graph with outputs")
        large = [tensor for tensor in model.graph.initializer if _is_weight(tensor)]
        names = {tensor.name for tensor in large}
        small = [tensor for tensor in model.graph.initializer if tensor.name not in names]
        skeleton = onnx.ModelProto(**_fields(model, graph=_fields(model.graph, initializer=small)))
        sort_nodes(skeleton.graph)
        onnx.load_external_data_for_model(skeleton, str(path.parent))
    except _READ_ERRORS as error:
        raise _unreadable_error(path, error) from error
    weights = [Weight(x.name, as_dtype(x.data_type), tuple(x.dims), partial(_read_tensor, path, x)) for x in large]
    return ExportedModel(skeleton, weights)


def files_of(path: Path) -> list[Path]:
    """Returns the model's path, followed by the paths of its external data files, all of which must exist."""
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except _READ_ERRORS as error:
        raise _unreadable_error(path, error) from error
    names = {entry.value for tensor in _all_tensors(model) for entry in tensor.external_data if entry.key == "location"}
    for name in names:
        if not (path.parent / name).exists():
            raise ArgumentError(f"the weights of {printable(path)} are in {printable(name)}, which is not beside it")
    return [path, *(path.parent / name for name in sorted(names))]


def _all_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Yields every tensor in a message, including those in attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from _all_tensors(part)


def _fields(message: onnx.ModelProto | onnx.GraphProto, **replaced: Any) -> dict[str, Any]:
    """Returns the constructor arguments for a copy of `message` in which some fields are replaced."""
    return {field.name: value for field, value in message.ListFields()} | replaced


def _is_weight(tensor: onnx.TensorProto) -> bool:
    return math.prod(tensor.dims) > SMALL_CONSTANT_SIZE and is_streamable(as_dtype(tensor.data_type))


def _read_tensor(path: Path, tensor: onnx.TensorProto) -> np.ndarray:
    if onnx.external_data_helper.uses_external_data(tensor):
        # Older versions of onnx leave the loaded data in the proto, so `to_array` gets a copy that can be freed.
        tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
    try:
        return onnx.numpy_helper.to_array(tensor, str(path.parent))
    except _READ_ERRORS as error:
        raise _unreadable_error(path, error) from error


def _unreadable_error(path: Path, error: Exception) -> ArgumentError:
    return ArgumentError(f"cannot read {printable(path)} as an ONNX model: {brief(error)}")
