"""A front end for a toy format, written against `yobx.frontend` alone. The core needs no change to take it."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import yobx
from tests.support import assert_same, floats, op_counts, ports, run
from yobx.cli import app
from yobx.frontend import OpEntry, OpListWalk, Port, Signature, SourceOp, register_frontend

IMAGES = np.dtype("float32"), ("batch", 4, 5, 3)
KERNELS = {"double": lambda x: 2 * x, "negate": np.negative, "cube_root": np.cbrt, "spin": np.sin}
CONVERTERS = {
    "double": lambda g, sts, outputs, op: g.op.Mul(sts[op.inputs[0]], 2),
    "negate": lambda g, sts, outputs, op: g.op.Neg(sts[op.inputs[0]]),
}


class ToyModel:
    """A chain of elementwise ops, which a `.toy` file lists by name."""

    signature = Signature([Port("x", *IMAGES)], ["y"])

    def __init__(self, op_types, converters):
        self.converters = converters
        self.ops = [
            SourceOp(op_type, f"step{i}", [f"t{i}"], [Port(f"t{i + 1}", *IMAGES)]) for i, op_type in enumerate(op_types)
        ]

    def build(self, g, inputs):
        return [OpListWalk("Toy", self.converters).run(g, self.ops, {"t0": inputs[0]})[f"t{len(self.ops)}"]]

    def run(self, feed, state, seconds=None):
        (x,) = feed
        for op in self.ops:
            x = KERNELS[op.op_type](x)
        return [x]


class ToyFrontend:
    name = "toy"

    def accepts(self, source, inputs):
        return isinstance(source, Path) and source.suffix == ".toy"

    def load(self, source, options):
        options.refuse("outputs", "dynamic_shapes")
        return ToyModel(json.loads(source.read_text()), {**CONVERTERS, **options.extra_converters})

    def supported_ops(self):
        return [OpEntry(f"toy.{op_type}", True) for op_type in CONVERTERS]


@pytest.fixture
def toy_file(tmp_path, own_registries):
    def write(*op_types):
        (tmp_path / "model.toy").write_text(json.dumps(op_types))
        return tmp_path / "model.toy"

    register_frontend(ToyFrontend())
    return write


def test_it_converts_and_verifies(toy_file):
    converted = yobx.to_onnx(toy_file("double", "negate"))
    for x in (floats(1, 4, 5, 3), floats(3, 4, 5, 3)):
        assert_same(run(converted.proto, x), [-2 * x])
    assert converted.verify().ok


def test_it_gets_renaming_and_channels_first_from_the_core(toy_file):
    converted = yobx.to_onnx(toy_file("negate"), input_names=["image"], channels_first=["image", "y"])
    assert ports(converted.proto.graph.input) == {"image": ["batch", 3, 4, 5]}
    assert op_counts(converted.proto) == {"Neg": 1}
    assert converted.verify().ok


def test_the_walk_names_every_refused_op(toy_file):
    with pytest.raises(yobx.UnsupportedOpsError) as error:
        yobx.to_onnx(toy_file("cube_root", "double", "spin"))
    assert [(r.op_type, r.path) for r in error.value.refusals] == [("cube_root", "step0"), ("spin", "step2")]


def test_the_walk_checks_each_result(toy_file):
    halving = {"negate": lambda g, sts, outputs, op: g.op.Cast(sts[op.inputs[0]], to=np.float16)}
    with pytest.raises(yobx.UnsupportedOpsError, match="dtype float16 where Toy has float32"):
        yobx.to_onnx(toy_file("negate"), extra_converters=halving)


def test_the_walk_names_an_op_that_reads_an_undefined_tensor():
    with pytest.raises(yobx.ConversionError, match="'first' reads 'nowhere'"):
        OpListWalk("Toy", CONVERTERS).run(
            yobx.builder.GraphBuilder(), [SourceOp("negate", "first", ["nowhere"], [])], {}
        )


@pytest.mark.parametrize(
    ("member", "replacement", "message"),
    [
        ("signature", Signature([Port("x", *IMAGES)], []), "the model has no outputs"),
        ("build", lambda self, g, inputs: 2 * inputs, r"`build` must return a value for each of \['y'\]"),
        ("run", lambda self, feed, state, seconds=None: 2 * feed, r"`run` must return an array .*, got 2"),
    ],
    ids=["signature", "build", "run"],
)
def test_a_wrong_number_of_outputs_is_named(toy_file, monkeypatch, member, replacement, message):
    monkeypatch.setattr(ToyModel, member, replacement)
    with pytest.raises(yobx.ConversionError, match=message):
        yobx.to_onnx(toy_file("negate")).verify()


def test_it_can_refuse_an_option(toy_file):
    with pytest.raises(ValueError, match="does not take the option 'outputs'"):
        yobx.to_onnx(toy_file("negate"), outputs=["y"])


def test_a_wrong_converter_fails_verify_though_the_model_cannot_be_recorded(toy_file):
    wrong = {"spin": lambda g, sts, outputs, op: g.op.Cos(sts[op.inputs[0]])}
    report = yobx.to_onnx(toy_file("spin"), extra_converters=wrong).verify()
    assert not report.ok
    assert "cannot run it op by op" in report.notes[-1]


def test_the_commands_take_it(toy_file, tmp_path):
    def invoke(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)

    source, output = toy_file("double"), tmp_path / "model.onnx"
    assert "matches the source" in invoke("convert", source, "-o", output).stdout
    assert "1 node, opset 20" in invoke("convert", source, "-o", output, "--no-verify").stdout
    assert "matches the source" in invoke("verify", source, output).stdout
    assert "Converts at opset 20" in invoke("inspect", source).stdout
    assert "toy.negate" in invoke("ops", "toy.").stdout
    assert "output y" in invoke("inspect", toy_file("spin")).stdout
    assert "would overwrite the source" in invoke("convert", source, "-o", source).stderr


def test_a_source_that_no_front_end_takes_is_refused():
    with pytest.raises(yobx.ConversionError, match="cannot convert a dict"):
        yobx.to_onnx({})
