"""Reads an ONNX file, and leaves the weights that it stores beside itself on disk until they are asked for."""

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
from yobx.builder.facts import SMALL

_UNREADABLE = (OSError, DecodeError, onnx.checker.ValidationError, ValueError)


def read_model(path: Path) -> ExportedModel:
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
        if not model.graph.output or not model.opset_import:
            raise ValueError("it holds no graph with outputs")
        large = [tensor for tensor in model.graph.initializer if _is_weight(tensor)]
        names = {tensor.name for tensor in large}
        small = [tensor for tensor in model.graph.initializer if tensor.name not in names]
        skeleton = onnx.ModelProto(**_fields(model, graph=_fields(model.graph, initializer=small)))
        onnx.load_external_data_for_model(skeleton, str(path.parent))
    except _UNREADABLE as error:
        raise _refusal(path, error) from error
    weights = [Weight(x.name, as_dtype(x.data_type), tuple(x.dims), partial(_contents, path, x)) for x in large]
    return ExportedModel(skeleton, weights)


def files_of(path: Path) -> list[Path]:
    """The model's file, and those that hold its weights."""
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except _UNREADABLE as error:
        raise _refusal(path, error) from error
    names = {entry.value for tensor in _tensors(model) for entry in tensor.external_data if entry.key == "location"}
    for name in names:
        if not (path.parent / name).exists():
            raise ArgumentError(f"the weights of {printable(path)} are in {printable(name)}, which is not beside it")
    return [path, *(path.parent / name for name in sorted(names))]


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Those in attributes, subgraphs and functions too."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors(part)


def _fields(message: onnx.ModelProto | onnx.GraphProto, **replaced: Any) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields()} | replaced


def _is_weight(tensor: onnx.TensorProto) -> bool:
    return math.prod(tensor.dims) > SMALL and is_streamable(as_dtype(tensor.data_type))


def _contents(path: Path, tensor: onnx.TensorProto) -> np.ndarray:
    if onnx.external_data_helper.uses_external_data(tensor):  # ONNX would keep the data in the tensor.
        tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
    try:
        return onnx.numpy_helper.to_array(tensor, str(path.parent))
    except _UNREADABLE as error:
        raise _refusal(path, error) from error


def _refusal(path: Path, error: Exception) -> ArgumentError:
    return ArgumentError(f"cannot read {printable(path)} as an ONNX model: {brief(error)}")
