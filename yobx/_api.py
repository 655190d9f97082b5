"""The public functions. They import a framework only when they are called."""

from __future__ import annotations

import gc
import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from yobx._border import Bordered, BorderedBuilder, NewNames
from yobx._choice import Choice, as_names
from yobx._errors import ConversionError
from yobx._formats import identify
from yobx._frontends import frontend_for
from yobx._result import ConvertedModel, finish
from yobx._signatures import is_state_name
from yobx.parity import Reference, Report, verify_file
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
    tag: str | None = None,
    outputs: Sequence[str] | None = None,
    input_names: NewNames = None,
    output_names: NewNames = None,
    channels_first: Sequence[str] = (),
    custom_objects: Mapping[str, Any] | None = None,
    skip_passes: Collection[str] = (),
    trust_code: bool = False,
) -> ConvertedModel:
    """Converts a model, or raises `ConversionError`.

    Args:
        source: A Keras model or layer, a `tf.function`, a concrete or plain function of tensors, a `torch.nn.Module`,
            an `ExportedProgram`, a `GraphDef`, or the path of a model file or folder.
        inputs: One entry per positional argument, or per input of a Keras model: a `tf.TensorSpec`, an example
            array or tensor, or a nest of those. Optional where the source knows its own. For a file or a `GraphDef`,
            names will do, and cut a graph at those tensors.
        opset: The ONNX opset to write.
        dynamic_shapes: Makes axes dynamic and names them, as in `({0: "batch", 1: "time"},)`.
        extra_converters: Converters for this call, by op type. They replace registered ones.
        signature: Which of a SavedModel's signatures to convert.
        tag: The tags of the SavedModel's graph, with commas between them.
        outputs: The names of the outputs to keep, in order. In a graph, any tensors.
        input_names: New names for the inputs: a list in their order, or a dict by their old names.
        output_names: The same for the outputs.
        channels_first: The names of the inputs and outputs that are NHWC in the source, and NCHW in the file.
        custom_objects: The classes and functions that a Keras file names, by name.
        skip_passes: Names of optimisation passes to leave out.
        trust_code: Lets the Python code in a Keras or `.pt2` file run.
    """
    check_opset(opset)
    check_pass_names(skip_passes)
    source, choice = _identified(source), _choice(signature, tag, outputs, custom_objects, trust_code)
    frontend = frontend_for(source, inputs)
    with _collector_paused():
        traced = frontend.trace(source, inputs, dynamic_shapes, choice)
        border: Any = Bordered(traced, input_names, output_names, channels_first)
        g = frontend.build_graph(partial(BorderedBuilder, border), traced, extra_converters or {})
        return finish(g, border, opset, skip_passes)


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
    tag: str | None = None,
    outputs: Sequence[str] | None = None,
    channels_first: Sequence[str] = (),
    custom_objects: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Report:
    """Compares an ONNX model from any converter with its source, on `feeds` or on generated inputs.

    The other arguments are as for `to_onnx`. Where neither `inputs` nor the source says what the inputs are, the ONNX
    model's own are used.
    """
    source, choice = _identified(source), _choice(signature, tag, outputs, custom_objects, trust_code)
    with tempfile.TemporaryDirectory(prefix="yobx-") as folder:
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, model := Path(folder, "model.onnx"))
        file = OnnxFile(Path(model))
        border: Any = Bordered(_traced_like(file, source, inputs, choice), None, None, channels_first)
        return verify_file(border, file, feeds, rtol=rtol, atol=atol)


def _traced_like(file: OnnxFile, source: Any, inputs: Any, choice: Choice) -> Reference:
    frontend, ports = frontend_for(source, inputs), list(file.inputs)
    while True:
        try:
            return frontend.trace(source, inputs, None, choice, ports)
        except ConversionError:  # The file's last inputs may be state, which is no argument of the source.
            if inputs is not None or not ports or not is_state_name(ports.pop().name, file.output_names):
                raise


def _identified(source: Any) -> Any:
    return identify(source) if isinstance(source, str | os.PathLike) else source


def _choice(signature: str | None, tag: str | None, outputs: Sequence[str] | None, *terms: Any) -> Choice:
    return Choice(signature, tag, None if outputs is None else as_names(outputs), *terms)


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
