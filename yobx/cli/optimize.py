"""`yobx optimize`, which runs the passes on an existing ONNX file."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from yobx._text import printable
from yobx.cli import options
from yobx.cli.command_lines import CommandLine
from yobx.cli.option_values import parse_metadata, parse_shapes
from yobx.cli.startup import load_library


def optimize(
    ctx: typer.Context,
    model: Annotated[Path, options.argument("An ONNX file, from any converter.")],
    output: options.Output,
    target: options.Target = None,
    opset: Annotated[int | None, options.option("--opset", "N", "The opset to write. By default the file's.")] = None,
    precision: options.Precision = None,
    calibration: options.Calibration = None,
    max_error: options.MaxError = None,
    shape: options.Shapes = None,
    metadata: options.Metadata = None,
    skip_pass: options.SkipPasses = None,
    verify: options.Verify = True,
    feeds: options.Feeds = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    external_data: options.ExternalData = False,
    verbose: options.Verbose = False,
) -> None:
    """Run the passes on any ONNX file, and check the result."""
    entries = parse_metadata(metadata)
    sizes = parse_shapes(shape)
    load_library(model)
    from yobx import _api
    from yobx.builder.onnx_io.reader import files_of, read_model
    from yobx.cli.output_steps import (
        NOT_CHECKED,
        FilesRead,
        check_parity,
        read_feeds,
        warning_lines,
        written_file_lines,
    )
    from yobx.cli.summaries import print_changes
    from yobx.cli.terminal import running_command
    from yobx.frontend.identification import require_onnx
    from yobx.optimizer.comparison import LacksOperators
    from yobx.output.model_writer import save_model
    from yobx.parity.comparison import Tolerance

    with running_command(verbose, CommandLine.of(ctx)) as show:
        require_onnx(model)
        feed_arrays = read_feeds(feeds)
        Tolerance(rtol, atol)  # This refuses a bad tolerance, before the slow steps.
        FilesRead([*files_of(model), *(feeds or ()), *(calibration or ())]).check_outputs(output)
        show(f"Optimising {printable(model)}")
        optimized = _api.optimize(
            model,
            target=target,
            opset=opset,
            precision=precision,
            calibration=calibration or None,
            max_error=max_error,
            dynamic_shapes=sizes or None,
            skip_passes=skip_pass or (),
            metadata=entries,
            verify_in_runtime=False,  # The command runs that check itself, with the user's feeds and tolerances.
        )
        parity = NOT_CHECKED
        try:
            if verify:
                show("Comparing the result with it")
                parity = check_parity(optimized, feed_arrays, rtol, atol, None)
        except LacksOperators:
            parity = f"{NOT_CHECKED}, since onnxruntime lacks some of its ops"
        show(f"Writing {printable(output)}")
        original, result = read_model(model), optimized.exported_model
        data_name = save_model(result, output, external_data or None)
    typer.echo("\n".join(map(printable, written_file_lines(result, output, data_name))))
    print_changes(original, result)
    typer.echo("\n".join([*warning_lines(optimized), parity]))
