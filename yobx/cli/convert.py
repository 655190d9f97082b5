"""`yobx convert`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from yobx._api import to_onnx
from yobx._formats import identify
from yobx._text import printable
from yobx.cli.options import import_all, names_in, new_names_in, prepare_keras, shapes_in, tensors_in
from yobx.cli.terminal import working
from yobx.cli.writing import check_output, checked, save, summary

_Many = list[str] | None


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


def convert(
    source: Annotated[
        Path,
        typer.Argument(
            help="A .keras or .h5 file, a SavedModel, a frozen graph, a checkpoint's .meta file or a .pt2 file.",
            readable=False,
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.", readable=False)],
    opset: Annotated[int, typer.Option(help="The ONNX opset to write.")] = 20,
    signature: Annotated[str | None, _option("--signature", "NAME", "Which signature of a SavedModel.")] = None,
    tag: Annotated[str | None, _option("--tag", "TAGS", "Which graph of a SavedModel, as in serve,gpu.")] = None,
    inputs: Annotated[_Many, _option("--inputs", "NAMES", "The tensors to feed, as in x:0[1,-1,3],y.")] = None,
    outputs: Annotated[_Many, _option("--outputs", "NAMES", "The outputs to keep; in a graph, any tensors.")] = None,
    shape: Annotated[_Many, _option("--shape", "NAME=SIZES", "Set or name sizes, as in x=batch,224,-1,3.")] = None,
    rename_inputs: Annotated[_Many, _option("--rename-inputs", "NAMES", "New names, in order or as OLD=NEW.")] = None,
    rename_outputs: Annotated[_Many, _option("--rename-outputs", "NAMES", "The same for the outputs.")] = None,
    channels_first: Annotated[_Many, _option("--channels-first", "NAMES", "Inputs and outputs to make NCHW.")] = None,
    imports: Annotated[_Many, _option("--import", "FILE_OR_MODULE", "Load your layers and converters.")] = None,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Let the Python code in the source run.")] = False,
    verify: Annotated[bool, typer.Option(help="Compare with the source, and write nothing if it differs.")] = True,
    external_data: Annotated[bool, typer.Option("--external-data", help="Put the weights in a second file.")] = False,
    skip_pass: Annotated[_Many, _option("--skip-pass", "NAME", "Leave out an optimisation pass.")] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the framework's logs, and tracebacks.")
    ] = False,
) -> None:
    """Convert a model to ONNX, and check the result in onnxruntime."""
    tensors = tensors_in(inputs)
    shapes = {name: sizes for name, sizes in tensors.items() if sizes is not None} | shapes_in(shape)
    input_names = new_names_in(rename_inputs, "--rename-inputs")
    output_names = new_names_in(rename_outputs, "--rename-outputs")
    with working(verbose) as show:
        file = identify(source)
        check_output(file, output)
        show(f"Converting {printable(source)}")
        prepare_keras(file)
        converted = to_onnx(
            file,
            list(tensors) or None,
            opset=opset,
            dynamic_shapes=shapes or None,
            signature=signature,
            tag=tag,
            outputs=names_in(outputs) or None,
            input_names=input_names,
            output_names=output_names,
            channels_first=names_in(channels_first),
            custom_objects=import_all(imports),
            skip_passes=skip_pass or (),
            trust_code=trust_code,
        )
        parity = checked(converted, show) if verify else "Parity: not checked"
        show(f"Writing {printable(output)}")
        save(converted, output, partial(converted.save, external_data=external_data or None))
    typer.echo(f"{summary(converted, output)}\n{parity}")
