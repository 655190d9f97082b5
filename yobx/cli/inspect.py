"""`yobx inspect`, which describes an ONNX file or a source."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from yobx._text import printable
from yobx.cli import options
from yobx.cli.command_lines import CommandLine
from yobx.cli.startup import load_library


def inspect(
    ctx: typer.Context,
    file: Annotated[Path, options.argument(f"An ONNX file, or a source. {options.SOURCES}")],
    target: Annotated[
        str | None, options.option("--target", "NAME", "Try only this target, and load it there.")
    ] = None,
    opset: Annotated[int | None, options.option("--opset", "N", "The opset to try a source on.")] = None,
    signature: options.Signature = None,
    tag: options.Tag = None,
    weights: options.Weights = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    shape: options.Shapes = None,
    tensors: Annotated[bool, typer.Option("--tensors", help="List the tensors at which a graph can be cut.")] = False,
    imports: options.Imports = None,
    trust_code: options.TrustCode = False,
    verbose: options.Verbose = False,
) -> None:
    """Show a model's inputs, outputs, ops and size. Also whether it converts, and for which targets."""
    io_arguments = options.input_output_arguments(inputs, shape, outputs)
    load_library(file)
    from yobx.cli.descriptions import (
        Section,
        function_section,
        kind_and_size,
        onnx_sections,
        source_sections,
        tensor_section,
    )
    from yobx.cli.summaries import print_table
    from yobx.cli.terminal import running_command
    from yobx.cli.user_code import loading_arguments
    from yobx.frontend.identification import is_onnx
    from yobx.frontend.load_options import LoadOptions
    from yobx.frontend.registry import source_at
    from yobx.targets import ONNXRUNTIME, find_target

    with running_command(verbose, CommandLine.of(ctx)) as show:
        show(f"Reading {printable(file)}")
        chosen = None if target is None else find_target(target)
        if is_onnx(file):
            sections = onnx_sections(file, chosen)
        else:
            source = source_at(file, weights)
            (chosen or ONNXRUNTIME).choose_opset(opset)
            loading = loading_arguments(source, imports, trust_code)
            sections = [Section([f"{file}: {kind_and_size(source)}"])]
            load_options = LoadOptions(signature=signature, tag=tag, weights=weights, **io_arguments, **loading)
            if tensors:
                sections.append(tensor_section(source, load_options))
            else:
                describe = partial(function_section, source, chosen, opset, CommandLine.of(ctx))
                sections += source_sections(source, load_options, describe)
    for section in sections:
        typer.echo("\n".join(map(printable, section.lines)))
        if section.ops:
            print_table(("Ops", f"{section.ops.total()}"), ((f"  {op}", n) for op, n in section.ops.most_common()))
        if section.verdict:
            typer.echo(section.verdict)
