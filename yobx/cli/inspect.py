"""`yobx inspect`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import onnx
import typer
from rich.filesize import decimal

from yobx._api import conversion_of
from yobx._choice import Choice
from yobx._errors import ConversionError, UnsupportedOpsError
from yobx._formats import Format, ModelFile, identify, is_onnx
from yobx._frontends import frontend_for
from yobx._text import printable
from yobx.builder.export import ExportedModel
from yobx.builder.importing import all_graphs, all_nodes, opsets_of
from yobx.builder.reading import files_of, read_model
from yobx.cli import options
from yobx.cli.showing import border_lines, op_counts, port_line, print_table
from yobx.cli.terminal import working
from yobx.passes.opsets import check_opset


@dataclass
class _Section:
    lines: list[str]
    ops: Counter[str] = field(default_factory=Counter)
    verdict: str = ""


def inspect(
    file: Annotated[Path, options.argument(f"An ONNX file, or a source. {options.SOURCES}")],
    opset: Annotated[int, typer.Option(help="The ONNX opset to try a source on.")] = 20,
    signature: options.Signature = None,
    tag: options.Tag = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    shape: options.Shapes = None,
    imports: options.Imports = None,
    trust_code: options.TrustCode = False,
    verbose: options.Verbose = False,
) -> None:
    """Show a model's inputs, outputs, ops and size. For a source, also whether it converts."""
    border = options.border_arguments(inputs, shape, outputs)
    with working(verbose) as show:
        show(f"Reading {printable(file)}")
        if is_onnx(file):
            sections = [_of_onnx(file)]
        else:
            check_opset(opset)
            source = identify(file)
            choice = Choice(signature, tag, border["outputs"], **options.loading_arguments(source, imports, trust_code))
            sections = [_Section([f"{file}: {source.format.value}, {_size(source.parts())}"])]
            sections += _of_source(source, choice, border, opset)
    for section in sections:
        typer.echo("\n".join(map(printable, section.lines)))
        if section.ops:
            print_table(("Ops", f"{section.ops.total()}"), ((f"  {op}", n) for op, n in section.ops.most_common()))
        if section.verdict:
            typer.echo(section.verdict)


def _size(parts: Iterable[Path]) -> str:
    return decimal(sum(part.stat().st_size for part in set(parts) if part.is_file()))


def _of_onnx(path: Path) -> _Section:
    model = read_model(path)
    proto = model.skeleton
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in opsets_of(proto).items())
    lines = [
        f"{path}: an ONNX model, {_size(files_of(path))}",
        f"Producer: {f'{proto.producer_name} {proto.producer_version}'.strip() or 'not named'}",
        f"Opsets: {opsets}; IR version {proto.ir_version}",
        *(f"Metadata: {entry.key} = {entry.value[:200]}" for entry in proto.metadata_props),
        *border_lines(model),
        f"Parameters: {_parameters(model):,}",
    ]
    return _Section(lines, op_counts(model))


def _parameters(model: ExportedModel) -> int:
    """The elements of its stored tensors, without scalars, sizes and axes."""
    graph = model.skeleton.graph
    tensors = [
        *(weight.header() for weight in model.weights),
        *(x for part in all_graphs(graph) for x in part.initializer),
    ]
    tensors += (entry.t for node in all_nodes(graph) if node.op_type == "Constant" for entry in node.attribute)
    return sum(math.prod(x.dims) for x in tensors if x.dims and x.data_type != onnx.TensorProto.INT64)


def _of_source(file: ModelFile, choice: Choice, border: dict[str, Any], opset: int) -> Iterator[_Section]:
    """Of a SavedModel's signatures, the one that `convert` would take, or each if it would have to ask."""
    if file.format is not Format.SAVED_MODEL:
        yield _of_function(file, choice, border, opset, [])
        return
    from yobx.tensorflow.files.saved_models import entries_of

    entries, default = entries_of(file, choice.tag)
    yield _Section([f"Signatures: {', '.join(entries) or 'none'}"])
    for name in [choice.signature or default] if choice.signature or default or not entries else entries:
        heading = [f"Signature {name}:"] if name else []
        yield _of_function(file, replace(choice, signature=name), border, opset, heading)


def _of_function(file: ModelFile, choice: Choice, border: dict[str, Any], opset: int, heading: list[str]) -> _Section:
    frontend = frontend_for(file, None)
    traced = frontend.trace(file, border["inputs"], border["dynamic_shapes"], choice)
    inventory = frontend.inventory(traced)
    try:
        converted = conversion_of(frontend, traced, opset)
    except ConversionError as error:
        ports = [*(port_line("input", x) for x in traced.inputs), *(port_line("output", y) for y in inventory.outputs)]
        verdict = f"Does not convert: {error.listing if isinstance(error, UnsupportedOpsError) else error}"
    else:
        ports, warnings = list(border_lines(converted._model)), (f"Warning: {text}" for text in converted.warnings)
        verdict = "\n".join([f"Converts at opset {opset}.", *map(printable, warnings)])
    return _Section([*heading, *ports, f"Parameters: {inventory.parameters:,}"], inventory.ops, verdict)
