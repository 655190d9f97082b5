"""`yobx verify`, which compares an existing ONNX file with its source."""

from __future__ import annotations

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from yobx._text import printable
from yobx.cli import options
from yobx.cli.command_lines import CommandLine, RememberingCommand
from yobx.cli.option_values import parse_names
from yobx.cli.options import argument, option
from yobx.cli.startup import load_library

if TYPE_CHECKING:
    from yobx.parity import Report

_STANDARD_OUTPUT = Path("-")


class _Engine(StrEnum):
    onnxruntime = "onnxruntime"
    reference = "reference"
    openvino = "openvino"
    opencv = "opencv"
    tract = "tract"


class VerifyCommand(RememberingCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Rewrites a bare `--json` as `--json=-`, since Typer has no option whose value may be left out."""
        rewritten = [
            f"--json={_STANDARD_OUTPUT}" if word == "--json" and not _is_report_path(next_word) else word
            for word, next_word in zip(args, [*args[1:], "--"], strict=False)
        ]
        return super().parse_args(ctx, rewritten)


def _is_report_path(word: str) -> bool:
    """Whether the word after `--json` is the report's path, and not the next option or one of the models."""
    return word == "-" or word.lower().endswith(".json") or not (word.startswith("-") or Path(word).exists())


def verify(
    ctx: typer.Context,
    source: options.Source,
    model: Annotated[Path, argument("The ONNX file, from any converter.")],
    feeds: options.Feeds = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    max_error: options.MaxError = None,
    engine: Annotated[_Engine, typer.Option(help="What runs the file.")] = _Engine.onnxruntime,
    provider: Annotated[str | None, option("--provider", "NAME", "onnxruntime's execution provider.")] = None,
    locate: Annotated[bool | None, typer.Option(help="Compare each op. By default, if the check fails.")] = None,
    report_path: Annotated[Path | None, option("--json", "[FILE]", "Print the report as JSON, or save it.")] = None,
    plot: Annotated[Path | None, option("--plot", "ERRORS.png", "Draw the error op by op.")] = None,
    case: Annotated[Path | None, option("--case", "FOLDER", "Save the op that differs, with its data.")] = None,
    signature: options.Signature = None,
    tag: options.Tag = None,
    weights: options.Weights = None,
    dequantize: options.Dequantize = False,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    shape: options.Shapes = None,
    channels_first: options.ChannelsFirst = None,
    imports: options.Imports = None,
    trust_code: options.TrustCode = False,
    verbose: options.Verbose = False,
) -> None:
    """Compare an ONNX file with its source, and say where they diverge. The exit status is 1 if they differ."""
    if locate is False and (plot or case):
        raise typer.BadParameter("--plot and --case show what it finds", param_hint="--no-locate")
    io_arguments = options.input_output_arguments(inputs, shape, outputs)
    prints_json = report_path == _STANDARD_OUTPUT
    json_path = None if prints_json else report_path
    load_library(source)
    from yobx import _api
    from yobx.builder.onnx_io.reader import files_of
    from yobx.cli.output_steps import FilesRead, read_feeds
    from yobx.cli.terminal import running_command
    from yobx.cli.user_code import loading_arguments
    from yobx.frontend.identification import check_order, require_onnx
    from yobx.frontend.registry import source_at
    from yobx.output.protection import source_files
    from yobx.parity.divergence import CASE_FILES
    from yobx.parity.error_plot import picture_format

    with running_command(verbose, CommandLine.of(ctx)) as show:
        check_order(source, model)
        file = source_at(source, weights)
        feed_arrays = read_feeds(feeds)
        require_onnx(model)
        files_read = FilesRead([source, *source_files(file), *files_of(model), *(feeds or ())], imports)
        reports = [path for path in (json_path, plot) if path]
        case_files = [case / name for name in CASE_FILES] if case else []
        files_read.check_outputs(*reports)
        files_read.check_not_overwritten(*reports, *case_files)
        if plot:
            picture_format(plot)  # This refuses a plot that cannot be drawn, before the slow comparison.
        show(f"Comparing {printable(model)} with {printable(source)}")
        report = _api.verify(
            file,
            model,
            feeds=feed_arrays,
            rtol=rtol,
            atol=atol,
            max_error=max_error,
            engine=engine.value,
            provider=provider,
            locate=True if plot else locate,
            signature=signature,
            tag=tag,
            weights=weights,
            dequantize=dequantize,
            channels_first=parse_names(channels_first),
            **io_arguments,
            **loading_arguments(file, imports, trust_code),
        )
    text = json.dumps(report.to_dict(), indent=2)
    typer.echo(text if prints_json else str(report))
    with running_command(verbose):
        files_read.check_not_overwritten(*reports, *case_files)
        _save(report, text, json_path, plot, case)
    raise typer.Exit(0 if report.ok else 1)


def _save(report: Report, text: str, report_path: Path | None, plot: Path | None, case: Path | None) -> None:
    from yobx.output.atomic import atomic_write

    if report_path:
        with atomic_write(report_path) as file:
            file.write(f"{text}\n".encode())
    if plot:
        report.plot(plot)
    if case and (report.divergence or not report.ok):
        report.save_case(case)
