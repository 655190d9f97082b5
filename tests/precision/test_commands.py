"""`--precision` on the commands, and `optimize` in Python and with `--shape`."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from keras import layers
from typer.testing import CliRunner

import yobx
from tests.optimizer.support import parsed
from tests.precision.support import error, perceptron
from tests.support import assert_same, floats, op_counts, ports, run
from tests.tensorflow.oracle import chain
from yobx.cli import app

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def invoke(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_convert_prints_the_figures(capfd):
    (model := chain((32,), layers.Dense(64, "relu"), layers.Dense(10))).save("m.keras")
    np.savez("data.npz", x := floats(64, 32))
    output = invoke("convert m.keras -o m.onnx --precision int8 --calibration data.npz --metadata a=b")
    for pattern in ("size: .* before, .* after", "error .*%, cosine .*, top-1", "latency", "before the precision"):
        assert re.search(pattern, output)
    assert "Calibrating" in capfd.readouterr().err
    assert error(run("m.onnx", x)[0], model(x)) < 0.1
    assert {entry.key for entry in onnx.load("m.onnx").metadata_props} == {"a", "yobx.precision"}
    assert "the layers that lose most" in invoke("verify m.keras m.onnx --feeds data.npz")
    assert "would overwrite" in invoke("convert m.keras -o data.npz --precision int8 --calibration data.npz", 1)


def test_no_file_is_written_outside_its_error():
    onnx.save(perceptron(), "in.onnx")
    np.savez("large.npz", floats(4, 32) * 1e6)
    assert "--calibration" in invoke("optimize in.onnx -o out.onnx --precision float16 --feeds large.npz", 1)
    assert "nothing is gained" in invoke(
        "optimize in.onnx -o out.onnx --precision float16 --max-error 1e-6 --no-verify", 1
    )
    assert not Path("out.onnx").exists()
    assert "generated inputs" in invoke("optimize in.onnx -o out.onnx --precision float16")


FLATTEN = """(float[n, m, 4] x) => (float[n, k] y) {
    sizes = Shape(x)  batch = Slice(sizes, zero, one)  shape = Concat<axis=0>(batch, rest)  y = Reshape(x, shape)}"""
NUMBERS = {"zero": [0], "one": [1], "rest": [-1]}


def test_optimize_fixes_and_names_sizes():
    onnx.save(parsed(FLATTEN, **NUMBERS), "in.onnx")
    invoke("optimize in.onnx -o out.onnx --shape x=2,3,4")
    model = onnx.load("out.onnx")
    assert ports([*model.graph.input, *model.graph.output]) == {"x": [2, 3, 4], "y": [2, 12]}
    assert op_counts(model) == {"Reshape": 1}
    assert_same(run(model, floats(2, 3, 4)), run("in.onnx", floats(2, 3, 4)))
    assert ports(yobx.optimize("in.onnx", dynamic_shapes=[{0: "batch"}]).proto.graph.input) == {"x": ["batch", "m", 4]}
    assert "fixes axis 2 of 'x' at 4" in invoke("optimize in.onnx -o out.onnx --shape x=2,3,5", 1)
    assert "has no input 'z'" in invoke("optimize in.onnx -o out.onnx --shape z=2,3,4", 1)


def test_optimize_in_python_gives_a_result_like_a_conversion():
    original = parsed("(float[n] x) => (float[n] y) {a = Identity(x)  y = Relu(a)}")
    before = original.SerializeToString()
    optimized = yobx.optimize(original, metadata={"labels": ["a"]})
    assert original.SerializeToString() == before
    assert op_counts(optimized.proto) == {"Relu": 1} and optimized.warnings == [] and optimized.precision is None
    assert optimized.verify().ok and optimized.verify([floats(3)], engine="reference").runs == 1
    optimized.save("out.onnx")
    with pytest.raises(yobx.ConversionError, match="would overwrite"):
        yobx.optimize("out.onnx").save("out.onnx")


def test_no_error_can_be_measured_behind_an_unknown_operator():
    original = parsed("(float[n] x) => (float[n] y) {y = mine.Magic(x)}", domains=', "mine": 1')
    with pytest.raises(yobx.ConversionError, match="onnxruntime lacks Magic"):
        yobx.optimize(original, precision="float16")
