"""`yobx convert`, which converts a model file to ONNX, checks the result and writes it."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any

import typer

from yobx._errors import UndeclaredInputs
from yobx._text import printable
from yobx.cli import options
from yobx.cli.command_lines import CommandLine
from yobx.cli.option_values import parse_metadata, parse_names, parse_new_names
from yobx.cli.options import Repeated, option
from yobx.cli.startup import load_library


def convert(
    ctx: typer.Context,
    source: options.Source,
    output: options.Output,
    target: options.Target = None,
    opset: Annotated[int | None, option("--opset", "N", "The opset to write. By default the target's.")] = None,
    precision: options.Precision = None,
    calibration: options.Calibration = None,
    max_error: options.MaxError = None,
    signature: options.Signature = None,
    tag: options.Tag = None,
    weights: options.Weights = None,
    dequantize: options.Dequantize = False,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    shape: options.Shapes = None,
    rename_inputs: Annotated[Repeated, option("--rename-inputs", "NAMES", "New names, in order or as OLD=NEW.")] = None,
    rename_outputs: Annotated[Repeated, option("--rename-outputs", "NAMES", "The same for the outputs.")] = None,
    channels_first: options.ChannelsFirst = None,
    metadata: options.Metadata = None,
    imports: options.Imports = None,
    trust_code: options.TrustCode = False,
    verify: options.Verify = True,
    feeds: options.Feeds = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    locate: Annotated[bool, typer.Option("--locate", help="Compare each op even if the outputs match.")] = False,
    external_data: options.ExternalData = False,
    skip_pass: options.SkipPasses = None,
    verbose: options.Verbose = False,
) -> None:
    """Convert a model to ONNX, and check the result against it."""
    io_arguments = options.input_output_arguments(inputs, shape, outputs)
    io_arguments["input_names"] = parse_new_names(rename_inputs, "--rename-inputs")
    io_arguments["output_names"] = parse_new_names(rename_outputs, "--rename-outputs")
    entries = parse_metadata(metadata)
    load_library(source)
    from yobx._api import to_onnx
    from yobx._pipeline import check_skipped_passes
    from yobx.cli.output_steps import NOT_CHECKED, FilesRead, check_parity, read_feeds, save
    from yobx.cli.terminal import running_command
    from yobx.cli.user_code import loading_arguments
    from yobx.frontend.registry import source_at
    from yobx.output.model_writer import save_model
    from yobx.output.protection import source_files
    from yobx.parity.comparison import Tolerance
    from yobx.precision import PrecisionRequest
    from yobx.targets import ONNXRUNTIME, find_target

    with running_command(verbose, CommandLine.of(ctx)) as show:
        runtime = find_target(target or ONNXRUNTIME)
        # These refuse bad options, before the slow import of a framework.
        runtime.choose_opset(opset)
        check_skipped_passes(skip_pass or (), runtime)
        PrecisionRequest.of(precision, calibration or None, max_error)
        file = source_at(source, weights)
        feed_arrays = read_feeds(feeds)
        Tolerance(rtol, atol)  # This refuses a bad tolerance, before the slow conversion.
        files_read = FilesRead([source, *source_files(file), *(feeds or ()), *(calibration or ())], imports)
        files_read.check_outputs(output)
        show(f"Converting {printable(source)}")
        conversion = partial(
            to_onnx,
            file,
            target=runtime,
            opset=opset,
            precision=precision,
            calibration=calibration or None,
            max_error=max_error,
            metadata=entries,
            verify_in_runtime=False,  # The command runs that check itself, with the user's feeds and tolerances.
            signature=signature,
            tag=tag,
            weights=weights,
            dequantize=dequantize,
            channels_first=parse_names(channels_first),
            skip_passes=skip_pass or (),
            **io_arguments,
            **loading_arguments(file, imports, trust_code),
        )
        try:
            converted = conversion()
        except UndeclaredInputs:
            if not feed_arrays:
                raise
            converted = conversion(**_by_example(feed_arrays[0], io_arguments["dynamic_shapes"]))
        parity = NOT_CHECKED
        if verify:
            show(f"Comparing {runtime.installed_engine} with the source")
            parity = check_parity(converted, feed_arrays, rtol, atol, locate or None)
        show(f"Writing {printable(output)}")
        summary = save(converted, output, files_read, partial(save_model, external_data=external_data or None))
    typer.echo(f"{summary}\n{parity}")


def _by_example(feed: Any, dynamic_shapes: Any) -> dict[str, Any]:
    """Returns arguments for `to_onnx` that take the arrays of `feed` as examples, by default with a dynamic batch."""
    arrays = list(feed.values() if isinstance(feed, dict) else feed)
    return {"inputs": arrays, "dynamic_shapes": dynamic_shapes or [{0: "batch"} if x.ndim else None for x in arrays]}
