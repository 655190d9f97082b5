"""`yobx optimize`, which runs the passes on an existing ONNX file."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from yobx import optimizer
from yobx._pipeline import check_skipped_passes
from yobx._text import printable
from yobx.builder.export import ExportedModel
from yobx.builder.metadata import add_metadata, as_metadata
from yobx.builder.onnx_io.importer import opsets_of
from yobx.builder.onnx_io.reader import files_of, read_model
from yobx.cli import options
from yobx.cli.command_lines import CommandLine
from yobx.cli.option_values import parse_metadata, read_feeds
from yobx.cli.output_steps import NOT_CHECKED, FilesRead, require_parity, written_file_lines
from yobx.cli.summaries import op_counts, print_table
from yobx.cli.terminal import running_command
from yobx.frontend.formats import require_onnx
from yobx.output.model_writer import save_model
from yobx.parity.comparison import Tolerance
from yobx.targets import find_target, target_of


def optimize(
    ctx: typer.Context,
    model: Annotated[Path, options.argument("An ONNX file, from any converter.")],
    output: options.Output,
    target: options.Target = None,
    opset: Annotated[int | None, options.option("--opset", "N", "The opset to write. By default the file's.")] = None,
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
    with running_command(verbose, CommandLine.of(ctx)) as show:
        require_onnx(model)
        feed_arrays = read_feeds(feeds)
        tolerance = Tolerance(rtol, atol)
        FilesRead([*files_of(model), *(feeds or ())]).check_outputs(output)
        show(f"Optimising {printable(model)}")
        original = read_model(model)
        runtime = find_target(target or target_of(original.skeleton))
        check_skipped_passes(skip_pass or (), runtime)
        if opset is not None:
            runtime.choose_opset(opset)
        optimized = optimizer.optimize(original, runtime, opset, skip_pass or ())
        add_metadata(optimized.model.skeleton, as_metadata(entries))
        parity = NOT_CHECKED
        if verify:
            from yobx.optimizer.comparison import compare_with_original  # It loads the reference engine.

            show("Comparing the result with it")
            report = compare_with_original(model, original, optimized, feed_arrays, tolerance)
            if report is None:
                parity = f"{NOT_CHECKED}, since onnxruntime lacks some of its ops"
            else:
                parity = require_parity(report)
        show(f"Writing {printable(output)}")
        data_name = save_model(optimized.model, output, external_data or None)
    typer.echo("\n".join(map(printable, written_file_lines(optimized.model, output, data_name))))
    _print_changes(original, optimized.model)
    typer.echo("\n".join([*(printable(f"Warning: {warning}") for warning in optimized.warnings), parity]))


def _print_changes(original: ExportedModel, optimized: ExportedModel) -> None:
    """Prints both models' totals, and each op whose count changed, starting with the largest decrease."""
    models = original, optimized
    before, after = op_counts(original), op_counts(optimized)
    changed = [name for name in before | after if before[name] != after[name]]
    changed.sort(key=lambda name: (after[name] - before[name], name))
    rows = [
        ("opset", *(opsets_of(model.skeleton).get("", "") for model in models)),
        ("size", *(decimal(model.nbytes) for model in models)),
        ("nodes", before.total(), after.total()),
        *((f"  {name}", before[name], after[name]) for name in changed),
    ]
    print_table(("", "before", "after"), rows)
