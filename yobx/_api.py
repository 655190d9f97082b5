"""The public functions. They import a framework only when they are called."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import onnx

from yobx._errors import ArgumentError, ConversionError, Refusal, UnsupportedOpsError
from yobx._pipeline import CheckedModel, Conversion, check_skipped_passes, load_source, verify_file
from yobx._remedies import completing_remedies, cut_implied_by
from yobx._result import ConvertedModel, OriginalSource
from yobx.builder.metadata import add_metadata, as_metadata
from yobx.builder.onnx_io.importer import opsets_of
from yobx.builder.onnx_io.reader import files_of, read_model
from yobx.builder.protocol import CONVERTER_OPSET
from yobx.frontend import LoadOptions, SourceModel
from yobx.frontend.capabilities import traits
from yobx.frontend.identification import check_dequantizes, check_order, check_takes_weights, require_onnx
from yobx.frontend.port_names import as_names, is_state_name
from yobx.frontend.registry import frameworks_prepared, register_built_in, source_at
from yobx.frontend.remapped_source import NewNames, RemappedSource
from yobx.frontend.runs import SourceCannotRun
from yobx.keras.frontend import KerasFrontend
from yobx.optimizer import optimize as optimize_graph
from yobx.optimizer.comparison import OriginalModel
from yobx.optimizer.input_sizes import with_input_sizes
from yobx.output.model_writer import temporary_model
from yobx.output.protection import source_files
from yobx.parity import Report
from yobx.parity.comparison import Tolerance
from yobx.parity.engines.engine import choose_engine
from yobx.parity.inputs.generated_feeds import NO_INPUTS
from yobx.parity.inputs.given_feeds import Feeds
from yobx.parity.onnx_file import OnnxFile
from yobx.parity.option_clues import OptionClues
from yobx.precision import PrecisionRequest, PrecisionTuner
from yobx.precision.calibration_data import as_paths
from yobx.precision.claims import claim_of
from yobx.precision.request import check_max_error
from yobx.precision.verification import verify_lossy
from yobx.stablehlo.frontend import StableHloFrontend
from yobx.targets import ONNXRUNTIME, Target, find_target, target_of
from yobx.targets.fitting import ADVICE
from yobx.tensorflow.frontend import TensorFlowFrontend
from yobx.tflite.frontend import TFLiteFrontend
from yobx.torch.frontend import PyTorchFrontend

# A later front end is asked first. TensorFlow's comes first here, so it gets the functions that no other one claims.
register_built_in(TensorFlowFrontend(), StableHloFrontend(), PyTorchFrontend(), TFLiteFrontend(), KerasFrontend())


@frameworks_prepared()
def to_onnx(
    source: Any,
    inputs: Any = None,
    *,
    target: str | Target = "onnxruntime",
    opset: int | None = None,
    precision: str | None = None,
    calibration: Feeds | None = None,
    max_error: float | None = None,
    dynamic_shapes: Any = None,
    extra_converters: Mapping[Any, Callable[..., Any]] | None = None,
    signature: str | None = None,
    tag: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    dequantize: bool | Literal["inside"] = False,
    outputs: Sequence[str] | None = None,
    input_names: NewNames = None,
    output_names: NewNames = None,
    channels_first: Sequence[str] = (),
    custom_objects: Mapping[str, Any] | None = None,
    skip_passes: Collection[str] = (),
    trust_code: bool = False,
    metadata: Mapping[str, Any] | None = None,
    verify_in_runtime: bool = True,
) -> ConvertedModel:
    """Converts a model, or raises `ConversionError`.

    Args:
        source: A Keras model or layer, a `tf.function`, a concrete or plain function of tensors, a `torch.nn.Module`,
            an `ExportedProgram`, a `GraphDef`, a JAX function, a Flax module, a `jax.export.Exported`, or the path of a
            model file or folder.
        inputs: One entry per positional argument, or per input of a Keras model: a `tf.TensorSpec`, an example
            array or tensor, or a nest of those. Optional where the source knows its own. For a file or a `GraphDef`,
            names will do, and cut a graph at those tensors.
        target: The runtime that the file is for: "onnxruntime", "portable", "openvino", "opencv", "tract", "tensorrt"
            or a `yobx.targets.Target`.
        opset: The ONNX opset to write. By default it is the target's own, which is 20 for onnxruntime.
        precision: "float16", "int8-weights" or "int8". By default the file has the source's own.
        calibration: Typical inputs, in the form of `verify`'s feeds or as the path of an .npz file. "int8" needs them,
            and the other precisions measure their error on them.
        max_error: The L2 error that a lower precision may give each output, as a share of its norm. The worst layers
            stay float32 until the file is within it. By default it is 0.01, 0.05 and 0.1 for the three precisions.
        dynamic_shapes: Makes axes dynamic and names them, as in `({0: "batch", 1: "time"},)`.
        extra_converters: Converters for this call, by op type. They replace registered ones.
        signature: Which signature of a SavedModel or a TFLite file to convert.
        tag: The tags of the SavedModel's graph, with commas between them.
        weights: The weights file for a Keras architecture in JSON. By default it is the one beside the JSON.
        dequantize: Gives the float model of a quantised TFLite file, with float inputs and outputs. With "inside",
            those stay quantised.
        outputs: The names of the outputs to keep, in order. In a graph, any tensors.
        input_names: New names for the inputs: a list in their order, or a dict by their old names.
        output_names: The same for the outputs.
        channels_first: The names of the inputs and outputs that are NHWC in the source, and NCHW in the file.
        custom_objects: The classes and functions that a Keras file names, by name.
        skip_passes: Names of optimisation passes to leave out.
        trust_code: Lets the Python code in a Keras or `.pt2` file run.
        metadata: Keys and values to store in the file, such as labels. A value that is no string is stored as JSON.
            They replace the entries of the same names that a TFLite file carries.
        verify_in_runtime: If the target's runtime is OpenVINO, OpenCV or tract and is installed, runs `verify` in it,
            and refuses a model that differs there.
    """
    metadata = as_metadata(metadata)
    target = find_target(target)
    opset = target.choose_opset(opset)
    if request := PrecisionRequest.of(precision, calibration, max_error):
        request.check_opset(opset)
    skip_passes = as_names(skip_passes)
    check_skipped_passes(skip_passes, target)
    source = _resolved(source, weights, dequantize)
    options = LoadOptions(
        inputs=inputs,
        dynamic_shapes=dynamic_shapes,
        signature=signature,
        tag=tag,
        weights=weights,
        dequantize=dequantize,
        outputs=None if outputs is None else as_names(outputs),
        custom_objects=custom_objects,
        trust_code=trust_code,
        extra_converters=extra_converters or {},
    )

    def convert(tried: LoadOptions) -> tuple[ConvertedModel, PrecisionTuner | None]:
        names = input_names
        if tried is not options and isinstance(names, Mapping):  # A cut may remove an input with its name unchanged.
            names = {old: new for old, new in names.items() if old != new}
        loaded = RemappedSource(load_source(source, tried), names, output_names, channels_first)
        tuner = PrecisionTuner(loaded, request, target) if request and tried is options else None
        conversion, original = Conversion.of(loaded, target, opset, skip_passes), OriginalSource(loaded)
        files = [*source_files(source), *as_paths(calibration)]
        checked, carried = conversion.run(), loaded.metadata(loaded.signature)
        add_metadata(checked.model.skeleton, carried.entries)
        checked.warnings.extend(carried.warnings)
        return ConvertedModel(checked, conversion, original, files, original.initial_state), tuner

    with completing_remedies(source, options, convert):
        converted, tuner = convert(options)
    return _finished(converted, metadata, verify_in_runtime and target.installed_engine.is_external, tuner)


def optimize(
    model: str | os.PathLike[str] | onnx.ModelProto,
    *,
    target: str | Target | None = None,
    opset: int | None = None,
    precision: str | None = None,
    calibration: Feeds | None = None,
    max_error: float | None = None,
    dynamic_shapes: Any = None,
    skip_passes: Collection[str] = (),
    metadata: Mapping[str, Any] | None = None,
    verify_in_runtime: bool = True,
) -> ConvertedModel:
    """Runs the passes on an ONNX model from any converter. The result's `verify` compares it with that model.

    Args:
        model: The path of an ONNX file, or a `ModelProto`, which is left as it is.
        target: By default the one that the file was written for, or else "onnxruntime".
        opset: By default the file's.
        dynamic_shapes: Fixes or names the dynamic axes of inputs, as in `{"image": [1, 3, 224, 224]}`.

    The other arguments are as for `to_onnx`.
    """
    metadata, request = as_metadata(metadata), PrecisionRequest.of(precision, calibration, max_error)
    is_proto = isinstance(model, onnx.ModelProto)
    with _as_file(model) as path:
        files = [*([] if is_proto else files_of(path)), *as_paths(calibration)]
        original = OriginalModel(read_model(path), None if is_proto else path.absolute())
    if dynamic_shapes is not None:
        original = OriginalModel(with_input_sizes(original.model, dynamic_shapes), None)
    target = find_target(target or target_of(original.model.skeleton))
    check_skipped_passes(skip_passes := as_names(skip_passes), target)
    if opset is not None:
        target.choose_opset(opset)
    if request is not None:
        opset = request.opset_for_file(opset, opsets_of(original.model.skeleton).get("", CONVERTER_OPSET))
    with ExitStack() as stack:
        tuner = PrecisionTuner(stack.enter_context(original.opened()), request, target) if request else None
        optimized = optimize_graph(original.model, target, opset, skip_passes, dynamic_shapes is not None)
        converted = ConvertedModel(
            CheckedModel(optimized.model, optimized.warnings), optimized.conversion, original, files
        )
        return _finished(converted, metadata, verify_in_runtime and target.installed_engine.is_external, tuner)


def _finished(
    converted: ConvertedModel, metadata: Mapping[str, str], verifies: bool, tuner: PrecisionTuner | None
) -> ConvertedModel:
    add_metadata(converted.exported_model.skeleton, metadata)
    if verifies:
        try:
            converted.warnings += _refuse_if_wrong(converted.verify())
        except SourceCannotRun:
            converted.warnings.append("The file loads in its runtime, but was not run, since the source cannot be.")
    return converted if tuner is None else converted.in_lower_precision(tuner)


def _refuse_if_wrong(report: Report) -> list[str]:
    """Raises if a runtime has shown a fault. Returns a warning if there were no inputs to try it on."""
    if report.ok:
        return []
    if report.lacks_inputs:
        return [f"The file loads in {report.engine}, but was not run: {NO_INPUTS}."]
    remedy = "fix the sizes, or pass verify_in_runtime=False and call verify() with your own feeds"
    advice = f"{ADVICE}\nIf those inputs cannot occur, {remedy}."
    if (found := report.divergence) is not None and found.op_type and found.path:
        reason = f"in {report.engine}, the file does not give the source's answer"
        raise UnsupportedOpsError([Refusal(found.op_type, found.path, reason, found.line)], advice, str(report))
    raise ConversionError(f"the file does not give the source's answer in its runtime\n{report}\n{advice}")


def convert_tf_function(
    fn: Any,
    input_signature: Any = None,
    *,
    target: str | Target = "onnxruntime",
    opset: int | None = None,
    precision: str | None = None,
    calibration: Feeds | None = None,
    max_error: float | None = None,
    dynamic_shapes: Any = None,
    extra_converters: Mapping[str, Callable[..., Any]] | None = None,
    skip_passes: Collection[str] = (),
    metadata: Mapping[str, Any] | None = None,
    verify_in_runtime: bool = True,
) -> ConvertedModel:
    """`to_onnx` under TensorFlow's names for its arguments."""
    return to_onnx(
        fn,
        input_signature,
        target=target,
        opset=opset,
        precision=precision,
        calibration=calibration,
        max_error=max_error,
        dynamic_shapes=dynamic_shapes,
        extra_converters=extra_converters,
        skip_passes=skip_passes,
        metadata=metadata,
        verify_in_runtime=verify_in_runtime,
    )


@frameworks_prepared()
def verify(
    source: Any,
    model: str | os.PathLike[str] | onnx.ModelProto,
    inputs: Any = None,
    *,
    feeds: Feeds | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_error: float | None = None,
    engine: str | None = None,
    provider: str | None = None,
    locate: bool | None = None,
    dynamic_shapes: Any = None,
    extra_converters: Mapping[Any, Callable[..., Any]] | None = None,
    signature: str | None = None,
    tag: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    dequantize: bool | Literal["inside"] = False,
    outputs: Sequence[str] | None = None,
    channels_first: Sequence[str] = (),
    custom_objects: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Report:
    """Compares an ONNX model from any converter with its source.

    Args:
        model: The path of an ONNX file, or a `ModelProto`.
        inputs: As for `to_onnx`. Where neither this nor the source says what the inputs are, the model's own are used.
        feeds: An iterable, such as a list or a `tf.data.Dataset`, with each run's inputs: a list, a dict by name, or
            one array. A bare dict is one run. By default they are generated.
        rtol, atol: As in `numpy.allclose`. By default they follow the dtype and the size of the values.
        max_error: For a file of a lower precision than its source, the L2 error that each output may have, as a share
            of its norm. By default it is the one that the file was written with, or the default for its precision.
        engine: "onnxruntime", which is the default, "openvino", "opencv", "tract", or "reference" for `onnx.reference`.
        provider: onnxruntime's execution provider, by default the CPU's.
        locate: Whether to compare the values inside the model too. By default that is done if the check fails.

    The other arguments are as for `to_onnx`. `extra_converters` serve to tell whose fault a difference is.
    """
    tolerance, runner = Tolerance(rtol, atol), choose_engine(engine, provider, ONNXRUNTIME.engine)
    check_max_error(max_error)
    check_order(source, model)
    source = _resolved(source, weights, dequantize)
    options = LoadOptions(
        inputs=inputs,
        dynamic_shapes=dynamic_shapes,
        signature=signature,
        tag=tag,
        weights=weights,
        dequantize=dequantize,
        outputs=None if outputs is None else as_names(outputs),
        custom_objects=custom_objects,
        trust_code=trust_code,
        extra_converters=extra_converters or {},
    )
    with _as_file(model) as path:
        file = OnnxFile(path, runner)
        if runner == (own := target_of(file.proto).engine):  # For TensorRT, onnxruntime must not fuse quantised layers.
            file.engine = own
        with completing_remedies(source, options, partial(_load_to_match, file, source)):
            unmapped = _load_to_match(file, source, options)
        clues = OptionClues(unmapped, file, dequantize)
        if clues.is_dequantized_inside:
            unmapped = _load_to_match(file, source, replace(options, dequantize="inside"))
            clues = OptionClues(unmapped, file, "inside")
        loaded = RemappedSource(unmapped, None, None, channels_first := as_names(channels_first))
        if obstacles := [*clues.obstacles(channels_first)]:
            report = Report(problems=obstacles)
        elif claim := claim_of(file, traits(loaded), max_error):
            report = verify_lossy(loaded, file, claim, feeds, tolerance, locate)
        else:
            opset = opsets_of(file.proto).get("", CONVERTER_OPSET)
            conversion = Conversion.of(loaded, target_of(file.proto), opset) if file.is_from_yobx else None
            report = verify_file(loaded, file, feeds, tolerance, locate, conversion).report
        if not report.ok and not obstacles:
            clues.explain(report, channels_first, keeps_divergence=bool(locate))
        if not report.ok and (cut := cut_implied_by(file, loaded, source, options)):
            flags = " ".join(f"--{role} {','.join(names)}" for role, names in cut.items())
            report.notes.append(f"the file is named after inner tensors; if it is a cut, give {flags}")
        report.compared_files = [*source_files(source), path.absolute()]
    return report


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
        raise ArgumentError(f"the model must be a path or an onnx.ModelProto, not a {type(model).__name__}")


def _load_to_match(file: OnnxFile, source: Any, options: LoadOptions) -> SourceModel:
    """Loads the source, with the file's inputs to fall back on."""
    ports = list(file.inputs)
    while True:
        try:
            return load_source(source, replace(options, fallback_inputs=ports))
        except ConversionError:  # The file's last inputs may be state, which is no argument of the source.
            if options.inputs is not None or not ports or not is_state_name(ports.pop().name, file.output_names):
                raise


def _resolved(source: Any, weights: str | os.PathLike[str] | None, dequantize: bool | str) -> Any:
    if isinstance(source, str | os.PathLike):
        source = source_at(source, weights)
    check_takes_weights(source, weights)
    check_dequantizes(source, dequantize)
    return source
