"""`yobx optimize`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from yobx import optimizing
from yobx._formats import require_onnx
from yobx._text import printable
from yobx.builder.export import ExportedModel
from yobx.builder.importing import opsets_of
from yobx.builder.reading import files_of, read_model
from yobx.cli import options
from yobx.cli.parsing import read_feeds
from yobx.cli.showing import op_counts, print_table
from yobx.cli.terminal import working
from yobx.cli.writing import NOT_CHECKED, FilesRead, checked, written
from yobx.output.saving import save_model
from yobx.parity.comparison import Tolerance
from yobx.passes import check_pass_names
from yobx.passes.opsets import check_opset


def optimize(
    model: Annotated[Path, options.argument("An ONNX file, from any converter.")],
    output: options.Output,
    opset: Annotated[int | None, options.option("--opset", "N", "The opset to write. By default the file's.")] = None,
    skip_pass: options.SkipPasses = None,
    verify: options.Verify = True,
    feeds: options.Feeds = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    external_data: options.ExternalData = False,
    verbose: options.Verbose = False,
) -> None:
    """Run the passes on any ONNX file, and check the result."""
    with working(verbose) as show:
        require_onnx(model)
        runs, tolerance = read_feeds(feeds), Tolerance(rtol, atol)
        FilesRead([*files_of(model), *(feeds or ())]).check_outputs(output)
        check_pass_names(skip_pass or ())
        if opset is not None:
            check_opset(opset)
        show(f"Optimising {printable(model)}")
        original = read_model(model)
        optimized, parity = optimizing.optimize(original, opset, skip_pass or ()), NOT_CHECKED
        if verify:
            from yobx.optimizing.comparing import compare_with_original  # It loads the second engine.

            show("Comparing the result with it")
            report = compare_with_original(model, original, optimized, runs, tolerance)
            parity = f"{NOT_CHECKED}, since onnxruntime lacks some of its ops" if report is None else checked(report)
        show(f"Writing {printable(output)}")
        data_name = save_model(optimized.model, output, external_data or None)
    typer.echo("\n".join(map(printable, written(optimized.model, output, data_name))))
    _print_changes(original, optimized.model)
    typer.echo("\n".join([*(printable(f"Warning: {warning}") for warning in optimized.warnings), parity]))


def _print_changes(*models: ExportedModel) -> None:
    before, after = counts = [op_counts(model) for model in models]
    changed = sorted(
        (name for name in before | after if before[name] != after[name]), key=lambda x: (after[x] - before[x], x)
    )
    rows = [
        ("opset", *(opsets_of(model.skeleton).get("", "") for model in models)),
        ("size", *(decimal(model.nbytes) for model in models)),
        ("nodes", *(count.total() for count in counts)),
        *((f"  {name}", before[name], after[name]) for name in changed),
    ]
    print_table(("", "before", "after"), rows)
