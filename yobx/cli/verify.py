"""`yobx verify`."""

from __future__ import annotations

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from yobx import _api
from yobx._formats import identify, require_onnx
from yobx._text import printable
from yobx.builder.reading import files_of
from yobx.cli import options
from yobx.cli.options import argument, option
from yobx.cli.parsing import names_in, read_feeds
from yobx.cli.terminal import working
from yobx.cli.writing import FilesRead
from yobx.output.atomic import writing
from yobx.output.protection import source_files
from yobx.parity import Report
from yobx.parity.divergence import CASE_FILES
from yobx.parity.plotting import picture_format

_STANDARD_OUTPUT = Path("-")


class _Engine(StrEnum):
    onnxruntime = "onnxruntime"
    reference = "reference"


class VerifyCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer has no option whose value may be left out."""
        pairs = zip(args, [*args[1:], "--"], strict=False)
        bare = f"--json={_STANDARD_OUTPUT}"
        return super().parse_args(ctx, [bare if x == "--json" and not _names_report(y) else x for x, y in pairs])


def _names_report(word: str) -> bool:
    """Otherwise it is the next option, or one of the models."""
    return word == "-" or word.lower().endswith(".json") or not (word.startswith("-") or Path(word).exists())


def verify(
    source: options.Source,
    model: Annotated[Path, argument("The ONNX file, from any converter.")],
    feeds: options.Feeds = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    engine: Annotated[_Engine, typer.Option(help="What runs the file.")] = _Engine.onnxruntime,
    provider: Annotated[str | None, option("--provider", "NAME", "onnxruntime's execution provider.")] = None,
    locate: Annotated[bool | None, typer.Option(help="Compare each op. By default, if an output differs.")] = None,
    report_path: Annotated[Path | None, option("--json", "[FILE]", "Write the report as JSON, or print it so.")] = None,
    plot: Annotated[Path | None, option("--plot", "ERRORS.png", "Draw the error op by op.")] = None,
    case: Annotated[Path | None, option("--case", "FOLDER", "Save the op that differs, with its data.")] = None,
    signature: options.Signature = None,
    tag: options.Tag = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    shape: options.Shapes = None,
    channels_first: options.ChannelsFirst = None,
    imports: options.Imports = None,
    trust_code: options.TrustCode = False,
    verbose: options.Verbose = False,
) -> None:
    """Compare an ONNX file with its source, and say where they part. The exit status is 1 if they differ."""
    if locate is False and (plot or case):
        raise typer.BadParameter("--plot and --case show what it finds", param_hint="--no-locate")
    border, prints_json = options.border_arguments(inputs, shape, outputs), report_path == _STANDARD_OUTPUT
    with working(verbose) as show:
        file, runs = identify(source), read_feeds(feeds)
        require_onnx(model)
        read = FilesRead([source, *source_files(file), *files_of(model), *(feeds or ())], imports)
        reports = [*filter(None, (None if prints_json else report_path, plot))]
        case_files = [case / name for name in CASE_FILES] if case else []
        read.check_outputs(*reports)
        read.check_survival(*reports, *case_files)
        if plot:
            picture_format(plot)
        show(f"Comparing {printable(model)} with {printable(source)}")
        report = _api.verify(
            file,
            model,
            feeds=runs,
            rtol=rtol,
            atol=atol,
            engine=engine.value,
            provider=provider,
            locate=True if plot else locate,
            signature=signature,
            tag=tag,
            channels_first=names_in(channels_first),
            **border,
            **options.loading_arguments(file, imports, trust_code),
        )
    text = json.dumps(report.to_dict(), indent=2)
    typer.echo(text if prints_json else str(report))
    with working(verbose):
        read.check_survival(*reports, *case_files)
        _save(report, text, None if prints_json else report_path, plot, case)
    raise typer.Exit(0 if report.ok else 1)


def _save(report: Report, text: str, report_path: Path | None, plot: Path | None, case: Path | None) -> None:
    if report_path:
        with writing(report_path) as file:
            file.write(f"{text}\n".encode())
    if plot:
        report.plot(plot)
    if case and (report.divergence or not report.ok):
        report.save_case(case)
