"""Custom ops that yobx has no converter for."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from typer.testing import CliRunner

import yobx
import yobx.tflite
from tests.support import assert_same, floats, run
from tests.tflite.graphs import Recorder
from tests.tflite.support import constant, convert, file_of, options, single_op, tensor
from yobx.cli import app
from yobx.tflite.graph import Op

pytestmark = pytest.mark.usefixtures("own_registries")

OPTIONS = bytes(flexbuffers.Dumps({"factor": 2.0}))
SCRIPT = """
import yobx.tflite

@yobx.tflite.converter("Scale")
def convert(g, sts, outputs, op):
    return g.op.Mul(sts[op.inputs[0].name], 2.0)
"""


def scale(g, sts, outputs, op):
    return g.op.Mul(sts[op.inputs[0].name], flexbuffers.Loads(op.custom_options)["factor"])


def scaling(*type_and_scale):
    x, y = (tensor((None, 3), *type_and_scale) for _ in range(2))
    return single_op("Scale", [x], y, custom_options=OPTIONS)


def test_a_registered_converter():
    yobx.tflite.converter("Scale")(scale)
    assert_same(run(convert(scaling()).proto, floats(2, 3)), [2 * floats(2, 3)])


def test_an_extra_converter_sees_real_numbers():
    converted = convert(scaling("INT8", 0.5, 10), extra_converters={"Scale": scale})
    assert_same(run(converted.proto, np.array([[9, 12, 100]], np.int8)), [np.array([[8, 14, 127]], np.int8)])


def test_the_command_says_that_the_model_cannot_be_checked(tmp_path):
    (tmp_path / "m.tflite").write_bytes(scaling())
    (tmp_path / "my_scale.py").write_text(SCRIPT)
    output = tmp_path / "m.onnx"
    command = ["convert", str(tmp_path / "m.tflite"), "-o", str(output), "--import", str(tmp_path / "my_scale.py")]
    result = CliRunner().invoke(app, command)
    assert (result.exit_code, output.exists()) == (1, False)
    assert "cannot be checked, since LiteRT has no kernel for the custom ops ['Scale']: --no-verify" in result.stderr
    assert CliRunner().invoke(app, [*command, "--no-verify"]).exit_code == 0
    assert_same(run(output, floats(2, 3)), [2 * floats(2, 3)])


def test_flex_and_unknown_ops_are_refused_by_name():
    x, between, y = (tensor((2,), name=name) for name in ("x", "erf", "y"))
    ops = [Op("FlexErf", [x], [between], custom_options=b""), Op("Scale", [between], [y], custom_options=OPTIONS)]
    with pytest.raises(yobx.UnsupportedOpsError, match="Convert the SavedModel") as caught:
        convert(file_of([x], [y], ops))
    assert [(refusal.op_type, refusal.path) for refusal in caught.value.refusals] == [
        ("FlexErf", "erf"),
        ("Scale", "y"),
    ]
    assert "yobx.tflite.converter" not in str(caught.value)
    with pytest.raises(yobx.UnsupportedOpsError, match=r"yobx\.tflite\.converter"):
        convert(file_of([between], [y], ops[1:]))


@pytest.mark.parametrize("is_offered", [True, False])
def test_a_cut_is_offered_only_if_it_keeps_the_weights(is_offered):
    g = Recorder(tensor((50,)))
    weights = [constant(floats(50)), constant(floats(1))][:: 1 if is_offered else -1]
    before = g("SIN", g("COS", g("MUL", *g.inputs, weights[0], table=options("Mul"))))
    g.ops.append(Op("Scale", [before], [behind := tensor((50,))], custom_options=OPTIONS))
    with pytest.raises(yobx.UnsupportedOpsError) as caught:
        convert(g.file([g("MUL", behind, weights[1], table=options("Mul"))]))
    assert caught.value.remedy == ({"outputs": [before.name]} if is_offered else {})
