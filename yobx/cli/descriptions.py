"""The parts of what `yobx inspect` prints."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import onnx
from rich.filesize import decimal

from yobx._errors import ArgumentError, ConversionError, UnsupportedOpsError
from yobx._pipeline import Conversion, load_source
from yobx._remedies import completing_remedies, try_converting
from yobx._text import format_shape, printable
from yobx.builder.dtypes import dtype_name
from yobx.builder.export import ExportedModel
from yobx.builder.metadata import add_metadata, metadata_of
from yobx.builder.onnx_io.importer import all_graphs, all_nodes, opsets_of
from yobx.builder.onnx_io.reader import files_of, read_model
from yobx.cli.command_lines import CommandLine
from yobx.cli.summaries import input_output_lines, metadata_lines, op_counts, port_line
from yobx.cli.target_lines import lines_for_file, lines_for_source
from yobx.cli.terminal import message_of
from yobx.frontend.capabilities import inventory, metadata
from yobx.frontend.formats import Format, ModelFile
from yobx.frontend.load_options import LoadOptions
from yobx.frontend.protocols import CutsGraphs
from yobx.frontend.registry import frontend_for
from yobx.output.protection import source_files
from yobx.targets import ONNXRUNTIME, TARGETS, Target
from yobx.tflite.frontend import TFLiteFrontend


@dataclass
class Section:
    """A part of the output: lines of text, a table of op counts, and whether the source converts."""

    lines: list[str]
    ops: Counter[str] = field(default_factory=Counter)
    verdict: str = ""


def _size(parts: Iterable[Path]) -> str:
    return decimal(sum(part.stat().st_size for part in set(parts) if part.is_file()))


def onnx_sections(path: Path, target: Target | None) -> list[Section]:
    model = read_model(path)
    proto = model.skeleton
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in opsets_of(proto).items())
    lines = [
        f"{path}: an ONNX model, {_size(files_of(path))}",
        f"Producer: {f'{proto.producer_name} {proto.producer_version}'.strip() or 'not named'}",
        f"Opsets: {opsets}; IR version {proto.ir_version}",
        *metadata_lines(metadata_of(proto)),
        *input_output_lines(model),
        f"Parameters: {_parameters(model):,}",
    ]
    return [
        Section(lines, op_counts(model)),
        Section([*lines_for_file(model, [target] if target else TARGETS.values())]),
    ]


def _parameters(model: ExportedModel) -> int:
    """Counts the elements of the stored tensors, except for scalars and for int64 tensors, which are sizes or axes."""
    graph = model.skeleton.graph
    tensors = [
        *(weight.header() for weight in model.weights),
        *(x for part in all_graphs(graph) for x in part.initializer),
    ]
    tensors += (entry.t for node in all_nodes(graph) if node.op_type == "Constant" for entry in node.attribute)
    return sum(math.prod(x.dims) for x in tensors if x.dims and x.data_type != onnx.TensorProto.INT64)


def kind_and_size(source: Path | ModelFile) -> str:
    if isinstance(source, ModelFile):
        return f"{source.format.value}, {_size(source.parts())}"
    return _size(source_files(source))


def tensor_section(source: Path | ModelFile, load_options: LoadOptions) -> Section:
    frontend = frontend_for(source, None)
    if not isinstance(frontend, CutsGraphs):
        raise ArgumentError("this kind of model cannot be cut, so it has no tensors to list")
    lines = [
        f"  {x.name} {dtype_name(x.dtype)}{'' if x.shape is None else format_shape(x.shape)}, from {op_type}"
        for op_type, x in frontend.inner_tensors(source, load_options)
    ]
    return Section(["Tensors for --inputs and --outputs:", *lines])


def source_sections(
    source: Path | ModelFile, load_options: LoadOptions, describe: Callable[[LoadOptions, list[str]], Section]
) -> Iterator[Section]:
    """Yields a source's sections. It shows the signature that `convert` would choose, or else all of them."""
    if not isinstance(source, ModelFile) or source.format not in (Format.SAVED_MODEL, Format.TFLITE):
        yield describe(load_options, [])
        return
    if source.format is Format.TFLITE:
        names, default = TFLiteFrontend().signatures(source)
    else:
        from yobx.tensorflow.loading.saved_models import entries_of

        names, default = entries_of(source, load_options.tag)
    yield Section([f"Signatures: {', '.join(names) or 'none'}"])
    chosen = load_options.signature or default
    shown = names if names and not chosen else [chosen]
    for name in shown:
        heading = [f"Signature {name}:"] if name else []
        yield describe(replace(load_options, signature=name), heading)


def function_section(
    source: Path | ModelFile,
    chosen: Target | None,
    requested_opset: int | None,
    typed: CommandLine,
    load_options: LoadOptions,
    heading: list[str],
) -> Section:
    """Describes one function of a source, and tries to convert it for the chosen target, or else for each."""
    target = chosen or ONNXRUNTIME
    opset = target.choose_opset(requested_opset)
    convert = partial(try_converting, source, target, opset)
    with completing_remedies(source, load_options, convert):
        loaded = load_source(source, load_options)
    contents, carried = inventory(loaded), metadata(loaded, loaded.signature)
    heading = [*heading, *metadata_lines(carried.entries), *(f"Warning: {text}" for text in carried.warnings)]
    try:
        with completing_remedies(source, load_options, convert):
            model, warnings = Conversion.of(loaded, target, opset).run()
    except ConversionError as error:
        lines = [port_line("input", port) for port in loaded.signature.inputs]
        if contents is None:
            lines += [f"  output {name}" for name in loaded.signature.output_names]
        else:
            lines += [port_line("output", port) for port in contents.outputs]
        listing = error.listing if isinstance(error, UnsupportedOpsError) and not error.remedy else None
        verdict = f"Does not convert: {listing or message_of(error, typed)}"
    else:
        add_metadata(model.skeleton, carried.entries)
        lines = list(input_output_lines(model))
        fits = ["Targets:", f"  {chosen.name}: fits"] if chosen else lines_for_source(loaded, requested_opset)
        notes = [*(f"Warning: {text}" for text in warnings), *fits]
        verdict = "\n".join([f"Converts at opset {opset}.", *map(printable, notes)])
    if contents is None:
        return Section([*heading, *lines], verdict=verdict)
    return Section([*heading, *lines, f"Parameters: {contents.parameters:,}"], contents.ops, verdict)
