"""`yobx convert`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from yobx._api import to_onnx
from yobx._errors import ArgumentError, ConversionError
from yobx._result import ConvertedModel
from yobx._text import format_shape, printable
from yobx.builder.dtypes import as_dtype, dtype_name
from yobx.builder.inference import read_type
from yobx.cli.terminal import working
from yobx.output.atomic import check_writable
from yobx.output.saving import data_files
from yobx.output.state import saving_state


def convert(
    source: Annotated[Path, typer.Argument(help="A .keras or .pt2 file, or a SavedModel folder.", readable=False)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.", readable=False)],
    opset: Annotated[int, typer.Option(help="The ONNX opset to write.")] = 20,
    signature: Annotated[str | None, typer.Option(help="Which signature of a SavedModel to convert.")] = None,
    verify: Annotated[bool, typer.Option(help="Compare with the source, and write nothing if it differs.")] = True,
    external_data: Annotated[bool, typer.Option("--external-data", help="Put the weights in a second file.")] = False,
    skip_pass: Annotated[list[str] | None, typer.Option(help="Leave out an optimisation pass, by name.")] = None,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Load a .pt2 file that may run code.")] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the framework's logs, and tracebacks.")
    ] = False,
) -> None:
    """Convert a model to ONNX, and check the result in onnxruntime."""
    with working(verbose) as show:
        check_writable(output)
        _check_distinct(source, output)
        show(f"Converting {printable(source)}")
        converted = to_onnx(
            source, opset=opset, signature=signature, skip_passes=skip_pass or (), trust_code=trust_code
        )
        report = None
        if verify:
            show("Comparing onnxruntime with the source")
            report = converted.verify()
            if not report.ok:
                raise ConversionError(f"nothing was written, since the check failed (--no-verify skips it)\n{report}")
        show(f"Writing {printable(output)}")
        with saving_state(converted.initial_state, _state_path(output)):
            converted.save(output, external_data=external_data or None)
    typer.echo("\n".join(map(printable, _summary(converted, output, opset))))
    typer.echo("Parity: not checked" if report is None else str(report))


def _state_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.state.npz")


def _check_distinct(source: Path, output: Path) -> None:
    if output.exists() and source.exists():
        parts = [source, source / "saved_model.pb", *source.glob("variables/*"), *source.glob("assets/*")]
        if any(part.exists() and part.samefile(output) for part in parts):
            raise ArgumentError(f"the output {printable(output)} would overwrite the source")


def _summary(converted: ConvertedModel, output: Path, opset: int) -> Iterator[str]:
    model = converted._model
    graph = model.skeleton.graph
    size = model.skeleton.ByteSize() + sum(weight.nbytes for weight in model.weights)
    yield f"Wrote {output} ({decimal(size)}, {len(graph.node)} nodes, opset {opset})"
    yield from (f"Its weights are in {data.name}, which must stay beside it." for data in data_files(output))
    for role, infos in (("input", graph.input), ("output", graph.output)):
        for info in infos:
            dtype, shape = read_type(info.type)
            yield f"  {role:<6} {info.name}: {dtype_name(as_dtype(dtype))}{format_shape(shape)}"
    if converted.initial_state:
        yield (
            f"State: the last {len(converted.initial_state)} of the inputs and of the outputs are variables that the"
            f" model assigns to. Start from {_state_path(output)}, and feed each NAME_out to the next call as NAME_in."
        )
    yield from (f"Warning: {warning}" for warning in converted.warnings)
