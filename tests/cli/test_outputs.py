"""No command loses a file: neither one that it reads, nor the weights of an older model."""

import os
import signal
import stat
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
from typer.testing import CliRunner

import yobx
import yobx.tf2onnx.command
from tests.support import assert_same, floats, run
from yobx.cli import app
from yobx.output import model_writer

X = floats(2, 90)


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0], name="total")
    module.step = tf.function(lambda x: {"y": module.total.assign_add(x)}, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, "saved", module.step)


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def product(seed=0):
    return yobx.to_onnx(lambda x: x @ floats(90, 90, seed=seed), [tf.TensorSpec([None, 90])])


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc"}


def assert_refused(*arguments):
    before, result = contents(), invoke(*arguments)
    assert (result.exit_code, contents()) == (1, before)
    assert "would overwrite" in result.stderr


def test_optimize_keeps_its_inputs_weights_and_names_older_data_files():
    product().save("m.onnx", external_data=True)
    (older,) = Path().glob("*.data")
    os.rename("m.onnx", "original.onnx")
    output = invoke("optimize", "original.onnx", "-o", "m.onnx").output
    assert f"older model may need them: {older}" in output
    assert "must stay beside it" not in output
    assert "Older" not in invoke("optimize", "original.onnx", "-o", "m.onnx", "--external-data").output
    for path in ("original.onnx", "m.onnx"):
        assert_same(run(path, X), [X @ floats(90, 90)], atol=1e-4)


def test_the_data_file_of_a_constant_node_is_an_input():
    model = product().proto
    weight = model.graph.initializer.pop()
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [weight.name], value=weight))
    onnx.save(model, "in.onnx", save_as_external_data=True, location="in.data", convert_attribute=True)
    assert_refused("optimize", "in.onnx", "-o", "in.data")


@pytest.mark.parametrize("output", ["mine.py", "helper_of_mine.py", "settings.txt", "link", "hard_link"])
def test_imported_code_and_what_it_reads_are_inputs(output, monkeypatch):
    monkeypatch.delitem(sys.modules, "helper_of_mine", raising=False)
    Path("mine.py").write_text("import helper_of_mine")
    Path("helper_of_mine.py").write_text("import pathlib; pathlib.Path('settings.txt').read_text()")
    Path("settings.txt").write_text("precious")
    Path("link").symlink_to("helper_of_mine.py")
    Path("hard_link").hardlink_to("mine.py")
    assert_refused("convert", "saved", "--import", "mine.py", "-o", output, "--no-verify")


def test_verify_and_the_tf2onnx_command_spare_imported_code(capfd):
    Path("mine.py").write_text("x = 1")
    yobx.to_onnx("saved").save("m.onnx")
    assert_refused("verify", "saved", "m.onnx", "--import", "mine.py", "--json=mine.py")
    with pytest.raises(SystemExit):
        yobx.tf2onnx.command.main(["--saved-model", "saved", "--import", "mine.py", "--output", "mine.py"])
    assert "would overwrite" in capfd.readouterr().err
    assert "are the same file" in invoke("verify", "saved", "m.onnx", "--json=a.png", "--plot", "./a.png").stderr


def test_the_state_file_replaces_no_feeds_and_is_as_private_as_the_model():
    np.savez("m.onnx.state.npz", floats(2))
    assert_refused("convert", "saved", "--feeds", "m.onnx.state.npz", "-o", "m.onnx")
    Path("m.onnx").touch(0o600)
    assert invoke("convert", "saved", "-o", "m.onnx", "--no-verify").exit_code == 0
    assert stat.S_IMODE(os.stat("m.onnx.state.npz").st_mode) == 0o600


def test_a_source_folder_keeps_its_own_files_and_may_hold_the_output():
    (warmup := Path("saved/assets.extra/warmup")).parent.mkdir()
    warmup.write_text("requests")
    assert_refused("convert", "saved", "-o", str(warmup))
    for _ in range(2):
        assert invoke("convert", "saved", "-o", "saved/model.onnx", "--no-verify").exit_code == 0


def test_the_python_functions_spare_their_files_too():
    with pytest.raises(yobx.ConversionError, match="would overwrite"):
        yobx.to_onnx("saved").save("saved/saved_model.pb")
    spec = [tf.TensorSpec([3])]
    yobx.to_onnx(tf.sin, spec, extra_converters={"Sin": (wrong := lambda g, sts, _, op: sts[op.inputs[0].name])}).save(
        "model.onnx"
    )
    report = yobx.verify(tf.sin, "model.onnx", spec, extra_converters={"Sin": wrong})
    with pytest.raises(yobx.ConversionError, match="would overwrite"):
        report.save_case(".")


@pytest.mark.parametrize("flag", ["--verify", "--no-verify"])
def test_sigterm_leaves_no_draft_and_no_temporary_folder(monkeypatch, tmp_path, flag):
    def stop(array):
        assert callable(signal.getsignal(signal.SIGTERM))
        signal.raise_signal(signal.SIGTERM)

    product().save("in.onnx")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(model_writer, "_chunks", stop)
    before = sorted(tmp_path.iterdir())
    assert invoke("optimize", "in.onnx", "-o", "m.onnx", "--external-data", flag).exit_code == 128 + signal.SIGTERM
    assert sorted(tmp_path.iterdir()) == before
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_loop_of_links_is_a_plain_error():
    Path("m.onnx").symlink_to("m.onnx")
    assert "error: cannot write m.onnx" in invoke("convert", "saved", "-o", "m.onnx").stderr
