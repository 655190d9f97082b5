import importlib
import os
import pty
import subprocess
import sys
from contextlib import suppress

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers
from typer.testing import CliRunner

from tests.support import assert_same, floats, op_counts, run
from tests.tensorflow.oracle import chain, randomised
from tests.tensorflow.tf1.support import frozen, network, old_session
from yobx.cli import app, options
from yobx.precision import PRECISIONS
from yobx.targets import TARGETS
from yobx.tensorflow import registry

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
ODD_NAME = "[bold]in\x1b[2Jput"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = chain((8, 8, 3), layers.Conv2D(40, 3, activation="tanh"), layers.Flatten(), layers.Dense(2))
    model.save("model.keras")
    return model


def invoke(*arguments):
    return CliRunner().invoke(app, ["convert", *arguments], catch_exceptions=False)


def command(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], text=True, env=ENVIRONMENT, check=False, **options)


def test_a_real_run_logs_only_its_steps_and_gives_the_same_bytes_in_every_process(model, tmp_path):
    result = command("-m", "yobx", "convert", "model.keras", "-o", "out.onnx", capture_output=True)
    steps = ["Converting model.keras", "Comparing onnxruntime with the source", "Writing out.onnx"]
    assert (result.returncode, result.stderr.splitlines()) == (0, steps)
    for part in ("Wrote out.onnx", "float32[batch, 8, 8, 3]", "Parity: matches the source"):
        assert part in result.stdout
    assert_same(run("out.onnx", floats(3, 8, 8, 3)), [model(floats(3, 8, 8, 3)).numpy()], atol=1e-4)
    assert invoke("model.keras", "-o", "again.onnx", "--no-verify").exit_code == 0
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "again.onnx").read_bytes()


@pytest.mark.parametrize(("source", "imports_keras"), [("model.keras", True), ("saved", False)])
def test_a_conversion_imports_only_what_its_file_needs(model, source, imports_keras):
    model.export("saved", verbose=False)
    script = (
        "import sys, yobx.cli\n"
        f"yobx.cli.app(['convert', {source!r}, '-o', 'out.onnx'], standalone_mode=False)\n"
        "print(sorted(set(sys.modules) & {'jax', 'keras', 'matplotlib', 'scipy', 'torch'}))"
    )
    result = command("-c", script, capture_output=True)
    assert result.stdout.splitlines()[-1] == str(["keras"] * imports_keras)
    assert_same(run("out.onnx", floats(3, 8, 8, 3)), [model(floats(3, 8, 8, 3)).numpy()], atol=1e-4)


def test_state_is_in_the_summary_and_its_start_in_a_file_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = tf.Module()
    module.total, module.word = tf.Variable([1.0, 2.0], name="total"), tf.Variable("é", name="word")
    module.step = tf.function(
        lambda x: {"y": module.total.assign_add(x), "z": module.word.assign(module.word + "!")},
        input_signature=[tf.TensorSpec([2])],
    )
    tf.saved_model.save(module, "saved", module.step)
    result = invoke("saved", "-o", "out.onnx")
    for part in ("input  total_in: float32[2]", "output word_out: string[]", "State: the last 2", "out.onnx.state.npz"):
        assert part in result.stdout
    state = np.load("out.onnx.state.npz")
    assert_same(run("out.onnx", np.float32([3, 3]), *state.values())[2:], [np.float32([4, 5]), np.array("é!", object)])


def test_a_terminal_shows_progress(model):
    reader, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "yobx", "convert", "model.keras", "-o", "out.onnx"]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=terminal, env=ENVIRONMENT | {"TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(reader, 4096):
                shown += chunk
    os.close(reader)
    assert b"Converting model.keras" in shown


def test_help_and_the_builder_load_no_framework():
    script = (
        "import sys, yobx, yobx.builder, yobx.cli\n"
        "yobx.cli.app(['convert', '--help'], standalone_mode=False)\n"
        "sys.exit(any(name in sys.modules for name in ('tensorflow', 'keras', 'torch')))"
    )
    result = command("-c", script, capture_output=True)
    assert result.returncode == 0
    assert "--no-verify" in result.stdout


@pytest.mark.parametrize("words", [["--help"], ["convert", "m.keras"], ["convert", "missing.keras", "-o", "m.onnx"]])
def test_help_a_usage_error_and_a_missing_file_import_nothing_slow(words):
    result = command("-X", "importtime", "-m", "yobx", *words, capture_output=True)
    assert "typer" in result.stderr
    assert "numpy" not in result.stderr
    assert ("missing.keras does not exist" in result.stderr) == ("missing.keras" in words)


def test_the_help_lists_the_targets_and_precisions():
    assert (tuple(TARGETS), tuple(PRECISIONS)) == (options.TARGETS, options.PRECISIONS)


def test_public_names_load_on_first_use_and_an_earlier_front_end_keeps_its_turn():
    script = (
        "import sys, types, yobx\n"
        "assert 'numpy' not in sys.modules and 'to_onnx' in dir(yobx) and not hasattr(yobx, 'nothing')\n"
        "yobx.frontend.register_frontend(types.SimpleNamespace(name='mine'))\n"
        "from yobx import *\n"
        "print(*yobx.frontend.registry.FRONTENDS)"
    )
    first, *_, last = command("-c", script, capture_output=True).stdout.split()
    assert (first, last) == ("tensorflow", "mine")


def test_the_command_loads_sympy_only_when_it_is_used():
    script = (
        "import contextlib, sys, yobx.__main__\n"
        "with contextlib.suppress(SystemExit): yobx.__main__.main()\n"
        "assert 'sympy' not in sys.modules\n"
        "import onnx_ir\n"
        "print(onnx_ir.SymbolicDim('n') + 1)"
    )
    assert command("-c", script, "inspect", ".", capture_output=True).stdout.splitlines()[-1] == "n + 1"


def test_a_saved_model_with_options(model, tmp_path):
    model.export("exported", verbose=False)
    result = invoke("exported/", "-o", "out.onnx", "--opset", "15", "--external-data", "--skip-pass", "layout")
    assert result.exit_code == 0
    assert "opset 15" in result.output
    (data,) = tmp_path.glob("out.onnx.*")
    assert data.name in result.output


def test_a_failed_check_writes_nothing_unless_it_is_skipped(model, tmp_path, monkeypatch):
    monkeypatch.setitem(registry.USER, "Tanh", lambda g, sts, outputs, op: g.op.Sigmoid(sts[op.inputs[0].name]))
    result = invoke("model.keras", "-o", "out.onnx")
    assert result.exit_code == 1
    assert "values differ" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.keras"]
    assert "not checked" in invoke("model.keras", "-o", "out.onnx", "--no-verify").output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.keras"], "missing.keras does not exist"),
        (["half.keras"], "cut short"),
        (["."], "choose one of"),
        (["model.keras", "--import", "missing.py"], "cannot import missing.py"),
        (["unsupported/saved_model.pb", "-o", "unsupported/variables/variables.index"], "overwrite the source"),
        (["unsupported"], "Svd (1x)"),
        (["unsupported", "--signature", "nope"], "no signature 'nope'"),
        (["model.keras", "--opset", "7"], "opset 7"),
        (["model.keras", "-o", "nowhere/out.onnx"], "cannot write"),
        (["model.keras", "-o", "model.keras"], "overwrite the source"),
    ],
)
def test_a_refusal_names_its_cause_and_loses_nothing(model, tmp_path, arguments, message):
    (tmp_path / "half.keras").write_bytes((tmp_path / "model.keras").read_bytes()[:2000])
    (tmp_path / "out.onnx").write_text("earlier")
    svd = tf.function(lambda x: tf.linalg.svd(x)[1]).get_concrete_function(tf.TensorSpec([3, 3]))
    tf.saved_model.save(tf.Module(), "unsupported", svd)
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    result = invoke("-o", "out.onnx", *arguments)
    assert result.exit_code == 1
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


def test_wrong_usage_exits_with_2():
    assert invoke("model.keras").exit_code == 2
    for option in (["--shape", "1,2"], ["--inputs", "x[1"], ["--rename-inputs", "a=b,c"]):
        assert invoke("model.keras", "-o", "out.onnx", *option).exit_code == 2


def test_names_from_a_model_stay_text(tmp_path):
    x = keras.Input((3,), name=ODD_NAME)
    randomised(keras.Model(x, layers.Dense(2)(x))).save(tmp_path / "odd.keras")
    result = invoke(str(tmp_path / "odd.keras"), "-o", str(tmp_path / "odd.onnx"))
    assert r"[bold]in\x1b[2Jput" in result.output
    assert "\x1b" not in result.output


def test_options_set_the_border_of_a_graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with old_session() as session:
        image, features, scores = network()
        (tmp_path / "graph.pb").write_bytes(frozen(session, scores).SerializeToString())
        want = session.run([features, scores], {image: floats(2, 6, 6, 3)})
    border = ["--rename-inputs", "image=pixels", "--rename-outputs", "map, p", "--channels-first", "pixels,map"]
    for sizes in (["--inputs", "image:0[n, h, 6, 3]"], ["--shape", "image=n,h,6,3"]):
        result = invoke("graph.pb", "-o", "out.onnx", "--outputs", "features:0", "--outputs", "scores", *sizes, *border)
        for part in ("pixels: float32[n, 3, h, 6]", "map: float32[n, 4, h, 6]", "p: float32[n, 5]"):
            assert part in result.output
    got = run("out.onnx", floats(2, 6, 6, 3).transpose(0, 3, 1, 2))
    assert_same(got, [want[0].transpose(0, 3, 1, 2), want[1]], atol=1e-5)


@pytest.mark.parametrize(
    ("target", "package"), [("own code/parts.py", "keras"), pytest.param("parts", "tf_keras", marks=pytest.mark.slow)]
)
def test_import_loads_layers_and_converters(tmp_path, target, package):
    (folder := tmp_path / "own code").mkdir()
    code = (
        "import tensorflow as tf, yobx\n"
        "class Twice(tf.keras.layers.Layer):\n"
        "    def call(self, x):\n"
        "        return tf.tanh(x) * 2\n"
        "@yobx.tensorflow.converter('Tanh')\n"
        "def convert(g, sts, outputs, op):\n"
        "    x = sts[op.inputs[0].name]\n"
        "    return g.op.Tanh(g.op.Sinh(g.op.Asinh(x)))\n"
    )
    (folder / "parts.py").write_text(code)
    k = importlib.import_module(package)
    twice = type("Twice", (k.layers.Layer,), {"call": lambda self, x: tf.tanh(x) * 2, "__module__": "__main__"})
    k.Sequential([k.Input((3,)), twice()]).save(str(tmp_path / "model.keras"))
    arguments = ["convert", tmp_path / "model.keras", "-o", tmp_path / "out.onnx", "--import", target]
    result = command("-m", "yobx", *arguments, cwd=tmp_path if "/" in target else folder, capture_output=True)
    assert result.returncode == 0
    assert [line.split()[0] for line in result.stderr.splitlines()] == ["Converting", "Comparing", "Writing"]
    assert "Sinh" in op_counts(onnx.load(tmp_path / "out.onnx"))
    assert_same(run(tmp_path / "out.onnx", floats(2, 3)), [np.tanh(floats(2, 3)) * 2])


def test_the_check_takes_tolerances(model):
    assert "Parity: FAILED" in invoke("model.keras", "-o", "m.onnx", "--rtol", "0", "--atol", "0").output
    assert not os.path.exists("m.onnx")
    assert invoke("model.keras", "-o", "m.onnx", "--rtol", "1e-3", "--atol", "1e-3").exit_code == 0
    assert "atol must be" in invoke("model.keras", "-o", "m.onnx", "--atol", "-1").output


def test_files_that_were_read_after_an_earlier_command_may_be_overwritten(model, tmp_path):
    (output := tmp_path / "out.onnx").write_text("earlier")
    for _ in range(2):
        assert "cannot import missing.py" in invoke("model.keras", "-o", "out.onnx", "--import", "missing.py").stderr
        assert output.read_text() == "earlier"
