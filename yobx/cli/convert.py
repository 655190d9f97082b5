"""`yobx convert`."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any

import typer

from yobx._api import to_onnx
from yobx._errors import UndeclaredInputs
from yobx._formats import identify
from yobx._text import printable
from yobx.cli import options
from yobx.cli.options import Many, option
from yobx.cli.parsing import names_in, new_names_in, read_feeds
from yobx.cli.terminal import working
from yobx.cli.writing import NOT_CHECKED, FilesRead, checked, save
from yobx.output.protection import source_files
from yobx.output.saving import save_model


def convert(
    source: options.Source,
    output: options.Output,
    opset: Annotated[int, typer.Option(help="The ONNX opset to write.")] = 20,
    signature: options.Signature = None,
    tag: options.Tag = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    shape: options.Shapes = None,
    rename_inputs: Annotated[Many, option("--rename-inputs", "NAMES", "New names, in order or as OLD=NEW.")] = None,
    rename_outputs: Annotated[Many, option("--rename-outputs", "NAMES", "The same for the outputs.")] = None,
    channels_first: options.ChannelsFirst = None,
    imports: options.Imports = None,
    trust_code: options.TrustCode = False,
    verify: options.Verify = True,
    feeds: options.Feeds = None,
    locate: Annotated[bool, typer.Option("--locate", help="Compare each op even if the outputs match.")] = False,
    external_data: options.ExternalData = False,
    skip_pass: options.SkipPasses = None,
    verbose: options.Verbose = False,
) -> None:
    """Convert a model to ONNX, and check the result in onnxruntime."""
    border = options.border_arguments(inputs, shape, outputs)
    border["input_names"] = new_names_in(rename_inputs, "--rename-inputs")
    border["output_names"] = new_names_in(rename_outputs, "--rename-outputs")
    with working(verbose) as show:
        file, runs = identify(source), read_feeds(feeds)
        read = FilesRead([source, *source_files(file), *(feeds or ())], imports)
        read.check_outputs(output)
        show(f"Converting {printable(source)}")
        conversion = partial(
            to_onnx,
            file,
            opset=opset,
            signature=signature,
            tag=tag,
            channels_first=names_in(channels_first),
            skip_passes=skip_pass or (),
            **border,
            **options.loading_arguments(file, imports, trust_code),
        )
        try:
            converted = conversion()
        except UndeclaredInputs:
            if not runs:
                raise
            converted = conversion(**_by_example(runs[0], border["dynamic_shapes"]))
        show("Comparing onnxruntime with the source")
        parity = checked(converted.verify(runs, locate=locate or None)) if verify else NOT_CHECKED
        show(f"Writing {printable(output)}")
        summary = save(converted, output, read, partial(save_model, external_data=external_data or None))
    typer.echo(f"{summary}\n{parity}")


def _by_example(feed: Any, dynamic_shapes: Any) -> dict[str, Any]:
    """The arguments of `to_onnx` for inputs that are like the arrays of `feed`, in any batch size."""
    arrays = list(feed.values() if isinstance(feed, dict) else feed)
    return {"inputs": arrays, "dynamic_shapes": dynamic_shapes or [{0: "batch"} if x.ndim else None for x in arrays]}
