"""The public functions. They import a framework only when they are called."""

from __future__ import annotations

import gc
import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx

from yobx._errors import ArgumentError, ConversionError
from yobx._frontends import frontend_for
from yobx._result import ConvertedModel, finish
from yobx._signatures import is_state_name
from yobx._text import printable
from yobx.builder.graph_builder import GraphBuilder
from yobx.parity import Report, verify_file
from yobx.parity.onnx_file import OnnxFile
from yobx.passes import check_pass_names
from yobx.passes.opsets import check_opset


def to_onnx(
    source: Any,
    inputs: Any = None,
    *,
    opset: int = 20,
    dynamic_shapes: Any = None,
    extra_converters: Mapping[Any, Callable[..., Any]] | None = None,
    signature: str | None = None,
    skip_passes: Collection[str] = (),
    trust_code: bool = False,
) -> ConvertedModel:
    """Converts a model, or raises `ConversionError`.

    Args:
        source: A Keras model or layer, a `tf.function`, a concrete or plain function of tensors, a `torch.nn.Module`,
            an `ExportedProgram`, or the path of a `.keras` file, a SavedModel or a `.pt2` file.
        inputs: One entry per positional argument, or per input of a Keras model: a `tf.TensorSpec`, an example
            array or tensor, or a nest of those. Optional where the source knows its own.
        opset: The ONNX opset to write.
        dynamic_shapes: Makes axes dynamic and names them, as in `({0: "batch", 1: "time"},)`.
        extra_converters: Converters for this call, by op type. They replace registered ones.
        signature: Which of a SavedModel's signatures to convert.
        skip_passes: Names of optimisation passes to leave out.
        trust_code: Loads a `.pt2` file without vetting it, so that any code in it runs.
    """
    check_opset(opset)
    check_pass_names(skip_passes)
    _check_exists(source)
    frontend = frontend_for(source, inputs)
    with _collector_paused():
        traced = frontend.trace(source, inputs, dynamic_shapes, signature, trust_code=trust_code)
        return finish(frontend.build_graph(GraphBuilder, traced, extra_converters or {}), traced, opset, skip_passes)


def convert_tf_function(
    fn: Any,
    input_signature: Any = None,
    *,
    opset: int = 20,
    dynamic_shapes: Any = None,
    extra_converters: Mapping[str, Callable[..., Any]] | None = None,
    skip_passes: Collection[str] = (),
) -> ConvertedModel:
    """`to_onnx` under TensorFlow's names for its arguments."""
    return to_onnx(
        fn,
        input_signature,
        opset=opset,
        dynamic_shapes=dynamic_shapes,
        extra_converters=extra_converters,
        skip_passes=skip_passes,
    )


def verify(
    source: Any,
    model: str | os.PathLike[str] | onnx.ModelProto,
    inputs: Any = None,
    *,
    feeds: Sequence[Sequence[Any]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    signature: str | None = None,
    trust_code: bool = False,
) -> Report:
    """Compares an ONNX model from any converter with its source, on `feeds` or on generated inputs.

    `source`, `inputs`, `signature` and `trust_code` are as for `to_onnx`. Where neither `inputs` nor the source says
    what the inputs are, the ONNX model's own are used.
    """
    if isinstance(model, onnx.ModelProto):
        with tempfile.TemporaryDirectory(prefix="yobx-") as folder:
            onnx.save(model, path := Path(folder, "model.onnx"))
            return verify(
                source, path, inputs, feeds=feeds, rtol=rtol, atol=atol, signature=signature, trust_code=trust_code
            )
    _check_exists(source)
    file = OnnxFile(Path(model))
    frontend, ports = frontend_for(source, inputs), list(file.inputs)
    while True:
        try:
            traced = frontend.trace(source, inputs, None, signature, ports, trust_code)
            break
        except ConversionError:  # The file's last inputs may be state, which is no argument of the source.
            if inputs is not None or not ports or not is_state_name(ports.pop().name, file.output_names):
                raise
    return verify_file(traced, file, feeds, rtol=rtol, atol=atol)


def _check_exists(source: Any) -> None:
    """Ahead of the seconds that importing a framework takes."""
    if isinstance(source, str | os.PathLike) and not os.path.exists(source):
        raise ArgumentError(f"{printable(os.fspath(source))} does not exist")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A conversion makes many objects and frees few, and each full collection would visit all of the framework's."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
