"""The public functions. They import a framework only when they are called."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import onnx

from yobx._border import Bordered, BorderedBuilder, NewNames
from yobx._choice import Choice, as_names
from yobx._errors import ArgumentError, ConversionError
from yobx._formats import identify, require_onnx
from yobx._frontends import frontend_for
from yobx._result import ConvertedModel
from yobx._signatures import is_state_name
from yobx.builder.importing import opsets_of
from yobx.builder.protocol import CONVERTER_OPSET
from yobx.locating import Recipe, compare
from yobx.output.protection import source_files
from yobx.output.saving import temporary_model
from yobx.parity import Port, Reference, Report
from yobx.parity.comparison import Tolerance
from yobx.parity.engines import ONNXRUNTIME, choose_engine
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
    source = _identified(source)
    choice = _choice(signature, tag, outputs, custom_objects, trust_code, tuple(extra_converters or ()))
    frontend = frontend_for(source, inputs)
    with _collector_paused():
        traced = frontend.trace(source, inputs, dynamic_shapes, choice)
        border: Any = Bordered(traced, input_names, output_names, channels_first)
        recipe = _recipe(frontend, traced, border, extra_converters, opset, skip_passes)
        return ConvertedModel(border, recipe, source_files(source))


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
    feeds: Sequence[Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    engine: str = ONNXRUNTIME,
    provider: str | None = None,
    locate: bool | None = None,
    dynamic_shapes: Any = None,
    extra_converters: Mapping[Any, Callable[..., Any]] | None = None,
    signature: str | None = None,
    tag: str | None = None,
    outputs: Sequence[str] | None = None,
    channels_first: Sequence[str] = (),
    custom_objects: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Report:
    """Compares an ONNX model from any converter with its source.

    Args:
        model: The path of an ONNX file, or a `ModelProto`.
        inputs: As for `to_onnx`. Where neither this nor the source says what the inputs are, the model's own are used.
        feeds: For each run, a list of inputs or a dict of them by name. By default they are generated.
        rtol, atol: As in `numpy.allclose`. By default they follow the dtype and the size of the values.
        engine: "onnxruntime", or "reference" for `onnx.reference`.
        provider: onnxruntime's execution provider, by default the CPU's.
        locate: Whether to compare the values inside the model too. By default that is done if an output differs.

    The other arguments are as for `to_onnx`. `extra_converters` serve to tell whose fault a difference is.
    """
    tolerance, runner = Tolerance(rtol, atol), choose_engine(engine, provider)
    source = _identified(source)
    choice = _choice(signature, tag, outputs, custom_objects, trust_code, tuple(extra_converters or ()))
    with _as_file(model) as path:
        file, frontend = OnnxFile(path, runner), frontend_for(source, inputs)
        traced = _traced_like(file, partial(frontend.trace, source, inputs, dynamic_shapes, choice), inputs is None)
        border: Any = Bordered(traced, None, None, channels_first)
        opset = opsets_of(file.proto).get("", CONVERTER_OPSET)
        recipe = _recipe(frontend, traced, border, extra_converters, opset) if file.is_from_yobx else None
        verification = compare(border, file, feeds, tolerance, locate, recipe)
        verification.report._compared_files = [*source_files(source), path.absolute()]
    if verification.report.ok and not verification.saw_values:
        verification.report.problems.append("the source's outputs were all empty or NaN, so nothing was compared")
    return verification.report


def conversion_of(frontend: ModuleType, traced: Reference, opset: int) -> ConvertedModel:
    """Of a source that is traced already."""
    border: Any = Bordered(traced, None, None, ())
    with _collector_paused():
        return ConvertedModel(border, _recipe(frontend, traced, border, None, opset))


def _recipe(
    frontend: ModuleType,
    traced: Reference,
    border: Bordered,
    extra_converters: Mapping[Any, Callable[..., Any]] | None,
    opset: int,
    skipped: Collection[str] = (),
) -> Recipe:
    converters = frontend.users_converters(extra_converters or {})
    walk = partial(frontend.build_graph, traced=traced, converters=converters)
    return Recipe(partial(BorderedBuilder, border), walk, opset, tuple(skipped))


@contextmanager
def _as_file(model: str | os.PathLike[str] | onnx.ModelProto) -> Iterator[Path]:
    if isinstance(model, str | os.PathLike):
        require_onnx(Path(model))
        yield Path(model)
    elif isinstance(model, onnx.ModelProto):
        with temporary_model() as path:
            onnx.save(model, path)
            yield path
    else:
        raise ArgumentError(f"the model to verify must be a path or an onnx.ModelProto, not a {type(model).__name__}")


def _traced_like(file: OnnxFile, trace: Callable[[list[Port]], Reference], needs_ports: bool) -> Reference:
    ports = list(file.inputs)
    while True:
        try:
            return trace(ports)
        except ConversionError:  # The file's last inputs may be state, which is no argument of the source.
            if not needs_ports or not ports or not is_state_name(ports.pop().name, file.output_names):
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
