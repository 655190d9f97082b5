import re

import onnx
import pytest
import tensorflow as tf
import torch
from typer.testing import CliRunner

import yobx
from tests.diagnosis.support import cnn
from tests.optimizer.support import parsed
from tests.support import floats
from tests.tensorflow.tf1.support import frozen, network, old_session
from yobx.cli import app


def shows(arguments, *lines):
    result = CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    for line in lines:
        assert re.search(rf"^ *{line} *$", result.stdout, re.MULTILINE), result.stdout
    return result.stdout


def test_a_keras_file_and_its_conversion(tmp_path):
    (model := cnn()).save(tmp_path / "m.keras")
    yobx.to_onnx(model).save(tmp_path / "m.bin")
    border = r"input  image: float32\[batch, \w+, \w+, 3\]", r"output head: float32\[batch, 8\]"
    facts = ".*: a Keras file, .* kB", f"Parameters: {model.count_params():,}", "Conv2D +3", r"Converts at opset 20\."
    shows([tmp_path / "m.keras"], *border, *facts)
    shows([tmp_path / "m.bin"], *border, ".*: an ONNX model, .* kB", "Opsets: ai.onnx 20;.*", "Conv +3", "Tanh +3")


def test_each_signature_says_which_ops_block_it(tmp_path):
    functions = {"good": tf.tanh, "bad": lambda x: tf.linalg.eig(x)[0]}
    signatures = {
        name: tf.function(lambda x, f=f: {"y": f(x)}).get_concrete_function(tf.TensorSpec([3, 3]))
        for name, f in functions.items()
    }
    tf.saved_model.save(tf.Module(), tmp_path, signatures)
    lines = "Signatures: good, bad", "Converts at .*", "Does not convert: 1 op .*", r"Eig \(1x\): .*"
    shows([tmp_path], *lines, r"output y: complex64\[3\]")
    assert "Eig" not in shows([tmp_path, "--signature", "good"], "Signature good:")


def test_a_frozen_graph(tmp_path):
    with old_session() as session:
        *_, scores = network()
        count = sum(variable.shape.num_elements() for variable in tf.compat.v1.global_variables())
        (tmp_path / "graph.pb").write_bytes(frozen(session, scores).SerializeToString())
    shows([tmp_path / "graph.pb"], f"Parameters: {count:,}", "Conv2D +1", "Converts at .*")


def test_a_pytorch_file(tmp_path):
    class Model(torch.nn.Linear):
        def forward(self, x):
            return torch.linalg.eigh(super().forward(x))[1]

    torch.export.save(torch.export.export(Model(3, 3), (torch.ones(3, 3),)), tmp_path / "m.pt2")
    shows([tmp_path / "m.pt2"], "Parameters: 12", "aten.linear.default +1", "Does not convert.*", r".*eigh.* \(1x\).*")


def test_an_onnx_file_with_bodies_sequences_and_odd_names(tmp_path):
    text = """(bool c, seq(float[2]) s) => (float[90, 90] y) {
        y = If (c) <then_branch = t () => (a) { a = my.Op (w) }, else_branch = e () => (b) { b = my.Op (w) }>
    }"""
    model = parsed(text, domains=', "my": 2', w=floats(90, 90))
    model.graph.node[0].op_type = model.graph.input[0].name = "[bold]\x1b[2J"
    onnx.save(model, tmp_path / "m.onnx")
    output = shows(
        [tmp_path / "m.onnx"], "my::Op +2", "Parameters: 8,100", "input  s: sequence", r"\[bold\].x1b\[2J +1"
    )
    assert "\x1b" not in output


@pytest.mark.parametrize(("contents", "message"), [(b"", "is empty"), (b"\x08\x08\x3a\x7f", "cannot read")])
def test_a_bad_file(contents, message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(contents)
    result = CliRunner().invoke(app, ["inspect", str(tmp_path / "m.onnx")], catch_exceptions=False)
    assert result.exit_code == 1
    assert message in result.stderr
