"""The arguments and options that several commands take."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from yobx.cli.option_values import parse_names, parse_shapes, parse_tensors


def option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, readable=False, show_default=False)


def argument(text: str) -> Any:
    return typer.Argument(help=text, readable=False, show_default=False)


#: The value of an option that may be given several times.
Repeated = list[str] | None
#: The help lists these without importing the modules that define them.
TARGETS = ("onnxruntime", "portable", "openvino", "opencv", "tract", "tensorrt")
PRECISIONS = ("float16", "int8-weights", "int8")
SOURCES = (
    "A Keras file (.keras, .h5 or .json), a SavedModel, a frozen graph, a checkpoint's .meta file, a .tflite file, a"
    " TensorFlow.js model, a .pt2 file or a serialised JAX export."
)

Source = Annotated[Path, argument(SOURCES)]
Output = Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.", readable=False)]
Target = Annotated[str | None, option("--target", "NAME", f"The runtime that the file is for: {', '.join(TARGETS)}.")]
Precision = Annotated[str | None, option("--precision", "NAME", f"A smaller file, in {', '.join(PRECISIONS)}.")]
Calibration = Annotated[
    list[Path] | None, option("--calibration", "DATA.npz", "Typical inputs, which int8 needs. Repeat it for more.")
]
MaxError = Annotated[
    float | None, option("--max-error", "SHARE", "The L2 error that a lower precision may give an output, as in 0.02.")
]
Metadata = Annotated[Repeated, option("--metadata", "KEY=VALUE", "Store labels, a version or the like.")]
Signature = Annotated[str | None, option("--signature", "NAME", "Which signature of a SavedModel or a TFLite file.")]
Tag = Annotated[str | None, option("--tag", "TAGS", "Which graph of a SavedModel, as in serve,gpu.")]
Weights = Annotated[Path | None, option("--weights", "FILE", "The weights for a Keras architecture in JSON.")]
Dequantize = Annotated[bool, typer.Option("--dequantize", help="Take the float model of a quantised TFLite file.")]
Inputs = Annotated[Repeated, option("--inputs", "NAMES", "The tensors to feed, as in x:0[1,-1,3],y.")]
Outputs = Annotated[Repeated, option("--outputs", "NAMES", "The outputs to keep; in a graph, any tensors.")]
Shapes = Annotated[Repeated, option("--shape", "NAME=SIZES", "Set or name sizes, as in x=batch,224,-1,3.")]
ChannelsFirst = Annotated[
    Repeated, option("--channels-first", "NAMES", "Inputs and outputs that are NCHW in the file.")
]
Imports = Annotated[Repeated, option("--import", "FILE_OR_MODULE", "Load your layers and converters.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Let the Python code in the source run.")]
Feeds = Annotated[list[Path] | None, option("--feeds", "DATA.npz", "Compare on these inputs. Repeat it for more runs.")]
Rtol = Annotated[float | None, option("--rtol", "NUMBER", "The relative tolerance, as in numpy.allclose.")]
Atol = Annotated[float | None, option("--atol", "NUMBER", "The absolute tolerance.")]
Verify = Annotated[bool, typer.Option(help="Compare with the source, and write nothing if it differs.")]
ExternalData = Annotated[bool, typer.Option("--external-data", help="Put the weights in a second file.")]
SkipPasses = Annotated[Repeated, option("--skip-pass", "NAME", "Leave out an optimisation pass.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the framework's logs, and tracebacks.")]


def input_output_arguments(inputs: Repeated, shapes: Repeated, outputs: Repeated) -> dict[str, Any]:
    """Turns `--inputs`, `--shape` and `--outputs` into keyword arguments for `to_onnx`."""
    tensors = parse_tensors(inputs)
    sizes = {name: sizes for name, sizes in tensors.items() if sizes is not None} | parse_shapes(shapes)
    return {"inputs": list(tensors) or None, "dynamic_shapes": sizes or None, "outputs": parse_names(outputs) or None}
