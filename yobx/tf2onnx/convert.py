"""The functions of `tf2onnx.convert`. Each returns the model, and for `large_model` its weights, or else None."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from yobx._errors import ArgumentError, ConversionError
from yobx.output.atomic import check_writable, make_folder_for
from yobx.tf2onnx.jobs import Job, as_named
from yobx.tf2onnx.large_models import ExternalTensorStorage, save_large, taken_apart

__all__ = ["from_function", "from_graph_def", "from_keras", "from_tflite"]

_Result: TypeAlias = tuple[onnx.ModelProto, ExternalTensorStorage | None]
_Names: TypeAlias = str | Sequence[str] | None
_Shapes: TypeAlias = Mapping[str, Sequence[int | None]] | None
_Path: TypeAlias = str | os.PathLike[str] | None


def from_keras(
    model: Any,
    input_signature: Sequence[Any] | None = None,
    opset: int | None = None,
    custom_ops: Mapping[str, str] | None = None,
    custom_op_handlers: Any = None,
    custom_rewriter: Any = None,
    inputs_as_nchw: _Names = None,
    outputs_as_nchw: _Names = None,
    extra_opset: Any = None,
    shape_override: _Shapes = None,
    target: Any = None,
    large_model: bool = False,
    output_path: _Path = None,
    optimizers: Any = None,
) -> _Result:
    from yobx.tf2onnx.functions import keras_job

    _check(custom_op_handlers, custom_rewriter, output_path, extra_opset=extra_opset, target=target)
    job = keras_job(model, input_signature, shape_override)
    return _result(job, large_model, output_path, opset, custom_ops, inputs_as_nchw, outputs_as_nchw, shape_override)


def from_function(
    function: Any,
    input_signature: Sequence[Any] | None = None,
    opset: int | None = None,
    custom_ops: Mapping[str, str] | None = None,
    custom_op_handlers: Any = None,
    custom_rewriter: Any = None,
    inputs_as_nchw: _Names = None,
    outputs_as_nchw: _Names = None,
    extra_opset: Any = None,
    shape_override: _Shapes = None,
    target: Any = None,
    large_model: bool = False,
    output_path: _Path = None,
) -> _Result:
    from yobx.tf2onnx.functions import function_job

    if input_signature is None:
        raise ArgumentError("from_function needs input_signature=")
    _check(custom_op_handlers, custom_rewriter, output_path, extra_opset=extra_opset, target=target)
    job = function_job(function, input_signature, shape_override)
    return _result(job, large_model, output_path, opset, custom_ops, inputs_as_nchw, outputs_as_nchw, shape_override)


def from_graph_def(
    graph_def: Any,
    name: str | None = None,
    input_names: _Names = None,
    output_names: _Names = None,
    opset: int | None = None,
    custom_ops: Mapping[str, str] | None = None,
    custom_op_handlers: Any = None,
    custom_rewriter: Any = None,
    inputs_as_nchw: _Names = None,
    outputs_as_nchw: _Names = None,
    extra_opset: Any = None,
    shape_override: _Shapes = None,
    target: Any = None,
    large_model: bool = False,
    tensors_to_rename: Mapping[str, str] | None = None,
    output_path: _Path = None,
) -> _Result:
    if not input_names or not output_names:
        raise ArgumentError("from_graph_def needs input_names= and output_names=")
    _check(custom_op_handlers, custom_rewriter, output_path, extra_opset=extra_opset, target=target)
    job = Job(graph_def, as_named(input_names), as_named(output_names), nodes={node.name for node in graph_def.node})
    for tensor in (*job.inputs, *job.outputs):
        tensor.name = (tensors_to_rename or {}).get(tensor.name, tensor.name)
    return _result(job, large_model, output_path, opset, custom_ops, inputs_as_nchw, outputs_as_nchw, shape_override)


def from_tflite(tflite_path: _Path, *args: Any, **options: Any) -> _Result:
    raise ConversionError(
        "yobx does not read TFLite files: convert the Keras model or SavedModel that this one came from"
    )


def _check(handlers: Any, rewriters: Any, output_path: _Path, **ignored: Any) -> None:
    if handlers or rewriters:
        raise ArgumentError(
            "custom_op_handlers and custom_rewriter work on tf2onnx's own graph: register a converter with"
            " yobx.tensorflow.converter in their place"
        )
    for name in filter(ignored.get, ignored):
        warnings.warn(f"yobx ignores {name}=: it writes standard ONNX, and the domains of custom ops", stacklevel=3)
    if output_path:
        make_folder_for(path := Path(output_path))
        check_writable(path)


def _result(job: Job, large_model: bool, output_path: _Path, *options: Any) -> _Result:
    converted = job.convert(*options)
    for warning in converted.warnings:
        warnings.warn(warning, stacklevel=3)
    if converted.initial_state:
        warnings.warn(f"The model assigns to variables, so it also takes {list(converted.initial_state)}", stacklevel=3)
    result = taken_apart(converted._model) if large_model else (converted.proto, None)
    if output_path:
        save_large(converted._model, Path(output_path)) if large_model else converted.save(output_path)
    return result


if __name__ == "__main__":
    from yobx.tf2onnx.command import main

    main()
