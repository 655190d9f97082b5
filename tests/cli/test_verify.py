import json
import sys

import numpy as np
import onnx
import pytest
from matplotlib import image
from typer.testing import CliRunner

import yobx
from tests.diagnosis.support import cnn, wrong_in
from tests.support import floats, run
from yobx.cli import app


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("verify"), cnn()
    model.save(folder / "model.keras")
    yobx.to_onnx(model, input_names=["pixels:0"]).save(folder / "right.onnx")
    yobx.to_onnx(model, extra_converters=wrong_in("act1", "Tanh")).save(folder / "wrong.onnx")
    np.savez(folder / "data.npz", image=floats(2, 5, 5, 3, dtype=np.float64), labels=[1, 2])
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def invoke(*arguments):
    return CliRunner().invoke(app, ["verify", *map(str, arguments)], catch_exceptions=False)


def test_a_match_exits_with_0():
    result = invoke("model.keras", "right.onnx", "--locate", "--provider", "cpu")
    assert result.exit_code == 0
    assert "Parity: matches the source" in result.stdout
    assert "none is wrong" in result.stdout


def test_a_mismatch_exits_with_1_and_leaves_a_report_a_picture_and_a_case(tmp_path):
    options = "--json", tmp_path / "r.json", "--plot", tmp_path / "errors.png", "--case", tmp_path / "case"
    result = invoke("model.keras", "wrong.onnx", "--feeds", "data.npz", *options)
    assert result.exit_code == 1
    assert "First wrong op: Tanh at net/act1/Tanh" in result.stdout
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["ok"], report["runs"], report["outputs"][0]["name"]) == (False, 1, "head")
    assert report["divergence"]["path"] in [layer["path"] for layer in report["layers"]]
    pixels = image.imread(tmp_path / "errors.png")
    assert ((pixels[..., 0] > 0.7) & (pixels[..., 1] < 0.4)).sum() > 200  # The red line at the wrong op.
    (got,) = run(tmp_path / "case/model.onnx", *np.load(tmp_path / "case/inputs.npz").values())
    np.testing.assert_allclose(got, 1.05 * np.load(tmp_path / "case/expected.npz")["result"], atol=1e-5)


@pytest.mark.parametrize("place", [0, 2])
def test_json_alone_prints_nothing_else(place):
    arguments = ["model.keras", "right.onnx", "--feeds", "data.npz", "--engine", "reference"]
    arguments.insert(place, "--json")
    assert json.loads(invoke(*arguments).stdout)["ok"] is True


def test_json_has_no_infinity(tmp_path):
    model = onnx.load("right.onnx")
    next(node for node in model.graph.node if node.op_type == "Tanh").op_type = "Sqrt"
    onnx.save(model, tmp_path / "nan.onnx")
    text = invoke("model.keras", tmp_path / "nan.onnx", "--feeds", "data.npz", "--json").stdout
    assert json.loads(text, parse_constant=pytest.fail)["divergence"]["error"] is None


def test_tolerances_decide():
    arguments = "model.keras", "wrong.onnx", "--feeds", "data.npz", "--no-locate", "--rtol", "0"
    assert [invoke(*arguments, "--atol", atol).exit_code for atol in (1e-4, 1)] == [1, 0]


def test_feeds_go_by_either_sides_names_or_by_position(tmp_path):
    x = floats(1, 4, 4, 3)
    np.savez(tmp_path / "a.npz", pixels=x, other=x[0])
    np.savez_compressed(tmp_path / "b.npz", x)
    np.save(tmp_path / "c.npy", x)
    options = (part for path in tmp_path.iterdir() for part in ("--feeds", path))
    assert "matches the source (3 runs)" in invoke("model.keras", "right.onnx", *options).stdout


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "has [], and the inputs are ['image']"),
        ({"a": floats(1), "b": floats(1)}, "has ['a', 'b']"),
        ({"image": floats(1, 4, 4, 2)}, "not [1, 4, 4, 2]"),
        ({"image": np.array([{}])}, "no archive of plain arrays"),
        ({"image": floats(0, 4, 4, 3)}, "Parity: FAILED"),
    ],
)
def test_it_never_passes_when_nothing_was_compared(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    result = invoke("model.keras", "wrong.onnx", "--feeds", tmp_path / "data.npz")
    assert result.exit_code == 1
    assert message in result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["right.onnx", "model.keras"], "swapped"),
        (["model.keras", "model.keras"], "is a Keras file, and not an ONNX model"),
        (["model.keras", "missing.onnx"], "does not exist"),
        (["model.keras", "right.onnx", "--feeds", "missing.npz"], "cannot read the feeds"),
        (["model.keras", "right.onnx", "--feeds", "right.onnx"], "cannot read the feeds"),
        (["model.keras", "right.onnx", "--provider", "Abacus"], "no provider 'Abacus'; it has"),
        (["model.keras", "wrong.onnx", "--atol", "nan"], "atol must be a finite number"),
        (["model.keras", "right.onnx", "--json=right.onnx"], "would overwrite"),
        (["model.keras", "right.onnx", "--plot", "nowhere/errors.png"], "cannot write"),
        (["model.keras", "right.onnx", "--plot", "errors.txt"], "must end in .png"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    result = invoke(*arguments)
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_plot_without_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "[plot]" in invoke("model.keras", "right.onnx", "--plot", "errors.png").stderr


def test_wrong_usage_exits_with_2():
    for options in (["--engine", "other"], ["--no-locate", "--plot", "errors.png"], ["--rtol", "small"]):
        assert invoke("model.keras", "right.onnx", *options).exit_code == 2
