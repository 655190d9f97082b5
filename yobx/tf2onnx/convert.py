"""The functions of `tf2onnx.convert`, with the same arguments.

Each returns a pair: the `ModelProto`, and an `ExternalTensorStorage` with its weights if `large_model` is set, or None.
"""

from __future__ import annotations

if __name__ == "__main__":  # This comes before the slow imports, so that Ctrl-C is quiet during those too.
    from yobx._startup import run_command

    run_command("yobx.tf2onnx.command")
    raise SystemExit

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from yobx._errors import ArgumentError, ConversionError
from yobx.frontend.identification import identify
from yobx.output.atomic import check_writable, make_folder_for
from yobx.tf2onnx.jobs import Job, named_tensors
from yobx.tf2onnx.large_models import ExternalTensorStorage, save_large, split_weights
from yobx.tf2onnx.tflite_files import tflite_job

__all__ = ["from_function", "from_graph_def", "from_keras", "from_tflite"]

_Result: TypeAlias = tuple[onnx.ModelProto, ExternalTensorStorage | None]
_Names: TypeAlias = str | Sequence[str] | None
_Shapes: TypeAlias = Mapping[str, Sequence[int | None]] | None
_Path: TypeAlias = str | os.PathLike[str] | None
#: The name in `from_graph_def` and `from_tflite` of each argument of `to_onnx` that has another.
_GRAPH_ARGUMENTS = {"inputs": "input_names", "outputs": "output_names", "dynamic_shapes": "shape_override"}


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
    """Converts a Keras model. `input_signature` is needed only if the model does not declare its inputs."""
    from yobx.tf2onnx.functions import keras_job

    _check_arguments(custom_op_handlers, custom_rewriter, extra_opset, output_path)
    job = keras_job(model, input_signature, shape_override)
    return _run(
        job, large_model, output_path, opset, custom_ops, inputs_as_nchw, outputs_as_nchw, shape_override, target
    )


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
    """Converts a `tf.function`, which it traces for `input_signature`."""
    from yobx.tf2onnx.functions import function_job

    if input_signature is None:
        raise ArgumentError("from_function needs input_signature=")
    _check_arguments(custom_op_handlers, custom_rewriter, extra_opset, output_path)
    job = function_job(function, input_signature, shape_override)
    return _run(
        job, large_model, output_path, opset, custom_ops, inputs_as_nchw, outputs_as_nchw, shape_override, target
    )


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
    """Converts the part of a `GraphDef` between the named input and output tensors."""
    if input_names is None or not output_names:
        raise ArgumentError("from_graph_def needs input_names= and output_names=")
    _check_arguments(custom_op_handlers, custom_rewriter, extra_opset, output_path)
    job = Job(
        graph_def, named_tensors(input_names), named_tensors(output_names), nodes={node.name for node in graph_def.node}
    )
    for tensor in (*job.inputs, *job.outputs):
        tensor.name = (tensors_to_rename or {}).get(tensor.name, tensor.name)
    with _remedies_for_graphs():
        return _run(
            job, large_model, output_path, opset, custom_ops, inputs_as_nchw, outputs_as_nchw, shape_override, target
        )


def from_tflite(
    tflite_path: str | os.PathLike[str],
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
    output_path: _Path = None,
) -> _Result:
    """Converts the first subgraph of a TFLite file, or the part of it between the named tensors."""
    if not tflite_path:
        raise ArgumentError("from_tflite needs tflite_path=")
    _check_arguments(custom_op_handlers, custom_rewriter, extra_opset, output_path)
    job = tflite_job(identify(tflite_path), input_names, output_names)
    with _remedies_for_graphs():
        return _run(
            job, large_model, output_path, opset, custom_ops, inputs_as_nchw, outputs_as_nchw, shape_override, target
        )


@contextmanager
def _remedies_for_graphs() -> Iterator[None]:
    try:
        yield
    except ConversionError as error:
        error.remedy = {_GRAPH_ARGUMENTS.get(name, name): value for name, value in error.remedy.items()}
        raise


def _check_arguments(handlers: Any, rewriters: Any, extra_opset: Any, output_path: _Path) -> None:
    """Refuses handlers and rewriters, warns that `extra_opset` is ignored, and checks the output path."""
    if handlers or rewriters:
        raise ArgumentError(
            "custom_op_handlers and custom_rewriter work on tf2onnx's own graph: register a converter with"
            " yobx.tensorflow.converter or yobx.tflite.converter in their place"
        )
    if extra_opset:
        warnings.warn("yobx ignores extra_opset=: it writes standard ONNX, and the domains of custom ops", stacklevel=3)
    if output_path:
        path = Path(output_path)
        make_folder_for(path)
        check_writable(path)


def _run(job: Job, large_model: bool, output_path: _Path, *options: Any) -> _Result:
    """Converts the job, and saves the model if there is a path. `options` are the arguments of `Job.convert`."""
    converted = job.convert(*options)
    for warning in converted.warnings:
        warnings.warn(warning, stacklevel=3)
    if converted.initial_state:
        warnings.warn(f"The model assigns to variables, so it also takes {list(converted.initial_state)}", stacklevel=3)
    result = split_weights(converted.exported_model) if large_model else (converted.proto, None)
    if output_path and large_model:
        save_large(converted.exported_model, Path(output_path))
    elif output_path:
        converted.save(output_path)
    return result
