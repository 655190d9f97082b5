"""`python -m yobx.tf2onnx`, with the flags of `python -m tf2onnx.convert`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import typer

from yobx._errors import ArgumentError
from yobx._text import printable
from yobx.cli.command_lines import FLAGS, CommandLine
from yobx.cli.frameworks import prepare_tensorflow
from yobx.cli.option_values import parse_names, parse_tensors
from yobx.cli.output_steps import NOT_CHECKED, FilesRead, require_parity, save
from yobx.cli.startup import escape_unprintable_output
from yobx.cli.terminal import running_command
from yobx.cli.user_code import import_all
from yobx.frontend.formats import Format, ModelFile
from yobx.frontend.identification import check_dequantizes, identify
from yobx.frontend.load_options import LoadOptions
from yobx.output.atomic import make_folder_for
from yobx.output.model_writer import save_model
from yobx.output.protection import source_files
from yobx.targets import TARGETS
from yobx.targets.onnxruntime.runtime import custom_domains
from yobx.tf2onnx.jobs import TENSORFLOW_DOMAIN, Job, Tensor, named_tensors
from yobx.tf2onnx.large_models import save_large
from yobx.tf2onnx.tflite_files import tflite_job

#: The flags that take text, each with its help.
_FLAGS = {
    "--output": "The ONNX file to write. Without it, nothing is written.",
    "--tag": "Which graph of a SavedModel.",
    "--signature_def": "Which signature of a SavedModel or a TFLite file.",
    "--inputs": "The tensors to feed, as in x:0[1,-1,3],y:0.",
    "--outputs": "The tensors to return.",
    "--rename-inputs": "New names for the inputs, in order.",
    "--rename-outputs": "New names for the outputs, in order.",
    "--inputs-as-nchw": "The inputs to make channels-first.",
    "--outputs-as-nchw": "The outputs to make channels-first.",
    "--custom-ops": "Ops to write as they are, as OP or OP:DOMAIN.",
    "--use_default": "Placeholders that keep their default value, like any that is not among the inputs.",
    "--ignore_default": "Placeholders with a default value that become inputs.",
}
_REMEDY_FLAGS = FLAGS | {"signature": "--signature_def"}
#: The flags of tf2onnx that yobx lacks, each with advice on what to do instead.
_REPLACED = {
    "--use-graph-names": "use --rename-inputs and --rename-outputs",
    "--extra_opset": "leave it out; the domains of --custom-ops and of your converters are imported by themselves",
    "--load_op_libraries": "use --import with a Python file that calls tf.load_op_library",
    "--continue_on_error": "leave it out; every op in the way is listed, and --custom-ops keeps one as it is",
    "--debug": "use --verbose",
    "--output_frozen_graph": "yobx freezes nothing; use TensorFlow's convert_variables_to_constants_v2 for that",
}


def _parser() -> argparse.ArgumentParser:
    """Builds the parser. It uses argparse, as tf2onnx does, so that abbreviated flags mean the same."""
    parser = argparse.ArgumentParser("python -m yobx.tf2onnx", description="Convert a model, with tf2onnx's flags.")
    sources = ("--saved-model", "--keras", "--graphdef", "--input", "--checkpoint", "--tflite", "--tfjs")
    parser.add_argument(*sources, dest="source", metavar="PATH", help="The model. Its content tells its format.")
    for flag, text in _FLAGS.items():
        parser.add_argument(flag, metavar="TEXT", help=text)
    parser.add_argument("--concrete_function", type=int, metavar="N", help="Which trace of a SavedModel's __call__.")
    parser.add_argument("--opset", type=int, help="15 by default, or 20 if the model needs more.")
    parser.add_argument("--target", choices=TARGETS, help="The runtime that the file is for.")
    parser.add_argument("--dequantize", action="store_true", help="Write a quantised TFLite model in floats.")
    parser.add_argument("--large_model", action="store_true", help="Keep the weights apart; zip all for OUT.zip.")
    parser.add_argument("--verbose", "-v", action="count", help="Show TensorFlow's logs, and tracebacks.")
    parser.add_argument("--import", dest="imports", action="append", metavar="FILE", help="Load layers and converters.")
    parser.add_argument("--trust-code", action="store_true", help="Let the Python code in a Keras file run.")
    parser.add_argument("--no-verify", action="store_true", help="Skip the comparison with the source.")
    for flag in _REPLACED:
        parser.add_argument(flag, dest=flag, nargs="?", const="", help=argparse.SUPPRESS)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    escape_unprintable_output()
    parser = _parser()
    args = parser.parse_args(arguments)
    for flag, advice in _REPLACED.items():
        if getattr(args, flag) is not None:
            parser.error(f"yobx has no {flag}: {advice}")
    if args.source is None:
        parser.error("give the model with --saved-model, --keras, --graphdef, --checkpoint, --tflite or --tfjs")
    try:
        typed = CommandLine(parser.prog.split(), sys.argv[1:] if arguments is None else arguments, _REMEDY_FLAGS)
        _convert(args, parse_tensors([args.inputs or ""]), typed)
    except typer.BadParameter as error:
        parser.error(error.format_message())
    except typer.Exit as error:
        raise SystemExit(error.exit_code) from None


def _names(value: str | None) -> list[str]:
    return parse_names([value or ""])


def _custom_ops(value: str | None) -> dict[str, str]:
    """Parses `--custom-ops` into the ONNX domain for each op type."""
    entries = (entry.partition(":") for entry in _names(value))
    return {op_type: domain or TENSORFLOW_DOMAIN for op_type, _, domain in entries}


def _convert(args: argparse.Namespace, inputs: dict[str, list[int | str] | None], typed: CommandLine) -> None:
    output = args.output and Path(args.output)
    with running_command(bool(args.verbose), typed) as show:
        file = identify(args.source)
        files_read = FilesRead([Path(args.source), *source_files(file)], args.imports)
        if output:
            make_folder_for(output)
            files_read.check_outputs(output)
        show(f"Converting {printable(args.source)}")
        shapes = {name: sizes for name, sizes in inputs.items() if sizes is not None}
        job = _job(args, file, list(inputs), shapes)
        job.options["verify_in_runtime"] = False  # The command runs that check itself.
        job.inputs = _with_defaults(job.inputs, _names(args.use_default), _names(args.ignore_default))
        for tensors, names in ((job.inputs, args.rename_inputs), (job.outputs, args.rename_outputs)):
            for tensor, name in zip(tensors, _names(names), strict=False):
                tensor.name = name
        custom_ops = _custom_ops(args.custom_ops)
        converted = job.convert(
            args.opset, custom_ops, _names(args.inputs_as_nchw), _names(args.outputs_as_nchw), shapes, args.target
        )
        parity = NOT_CHECKED
        if not args.no_verify and not custom_domains(converted.exported_model):
            show("Comparing the result with the source")
            parity = require_parity(converted.verify())
        write = save_large if args.large_model else save_model
        summary = save(converted, output, files_read, write) if output else "The model converts. --output writes it."
    print(summary, parity, sep="\n")


def _job(args: argparse.Namespace, file: ModelFile, inputs: list[str], shapes: Mapping[str, Any]) -> Job:
    """Returns the job for a model file of any format. `prepare_tensorflow` must be the first to import TensorFlow."""
    if file.format is Format.TFLITE:
        import_all(args.imports)
        return tflite_job(file, inputs, _names(args.outputs), args.dequantize, args.signature_def)
    check_dequantizes(file, args.dequantize)
    uses_keras_2 = os.environ.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true")
    prepare_tensorflow(file, runs_users_code=bool(args.imports) or args.trust_code, keeps_back_end=False)
    from yobx.tf2onnx.files import keras_file_job, saved_model_job, tfjs_graph_job

    options = LoadOptions(
        signature=args.signature_def, tag=args.tag, custom_objects=import_all(args.imports), trust_code=args.trust_code
    )
    outputs = _names(args.outputs)
    if file.format is Format.SAVED_MODEL:
        return saved_model_job(file, options, args.concrete_function, inputs, outputs)
    if file.format in (Format.KERAS, Format.HDF5):
        return keras_file_job(file, options, shapes, uses_keras_2)
    if file.format is Format.TFJS_GRAPH:
        return tfjs_graph_job(file, inputs, outputs)
    if file.format in (Format.GRAPH, Format.TFJS_LAYERS):
        return Job(file.path, named_tensors(inputs), named_tensors(outputs))
    raise ArgumentError("tf2onnx has no flag for this kind of file: use `yobx convert`")


def _with_defaults(inputs: list[Tensor], used: list[str], ignored: list[str]) -> list[Tensor]:
    """Removes from the inputs the placeholders that `--use_default` names, and adds those of `--ignore_default`."""
    fixed = [name.removesuffix(":0") for name in used]
    fed = [name.removesuffix(":0") for name in ignored]
    by_node = {tensor.graph_name.removesuffix(":0"): tensor for tensor in inputs}
    kept = {name: tensor for name, tensor in by_node.items() if name not in fixed}
    return [*kept.values(), *named_tensors([f"{name}:0" for name in fed if name not in kept])]
