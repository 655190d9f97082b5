"""Builds models from ONNX's text format, and runs `yobx optimize` on them."""

import numpy as np
import onnx
from typer.testing import CliRunner

from yobx.cli import app


def parsed(text, opset=20, ir_version=8, domains="", **weights):
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]> g {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def invoke(model, folder, *options):
    onnx.save(model, folder / "in.onnx")
    arguments = ["optimize", folder / "in.onnx", "-o", folder / "out.onnx", *options]
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


def optimized(model, folder, *options, says="Parity: matches"):
    """Returns the optimised model, after checking that the command succeeds and prints `says`."""
    result = invoke(model, folder, *options)
    assert result.exit_code == 0, result.output
    assert says in result.output
    return onnx.load(folder / "out.onnx")
