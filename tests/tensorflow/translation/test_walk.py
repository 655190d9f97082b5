"""Refusals, dropped ops and users' converters."""

import pickle
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import yobx
from tests.support import assert_same, floats, op_counts, run, run_passes
from tests.tensorflow.oracle import chain, check, unary
from yobx._pipeline import load_source
from yobx.builder import editor
from yobx.frontend import LoadOptions
from yobx.frontend.translation import translate
from yobx.tensorflow import registry

SQUARES = [tf.TensorSpec([None, 3, 3], name="x")]


def singular_vector(x):
    return tf.linalg.svd(x)[1][..., 0]


def refusal(function, **options):
    with pytest.raises(yobx.UnsupportedOpsError) as caught:
        yobx.to_onnx(function, SQUARES, **options)
    return caught.value


def test_one_error_lists_every_op_with_counts_layers_and_advice():
    model = chain(
        (3, 3),
        layers.Lambda(lambda x: x * singular_vector(x)[..., None], name="first"),
        layers.Lambda(tf.function(lambda x: tf.linalg.eigh(x)[1][..., 0][..., None] * x), name="second"),
        layers.Lambda(singular_vector, name="third"),
    )
    error = refusal(model)
    text = str(error)
    assert [r.op_type for r in error.refusals] == ["Svd", "SelfAdjointEigV2", "Svd"]
    for part in (
        "Svd (2x)",
        "SelfAdjointEigV2 (1x)",
        "/first",
        "/second",
        "/third",
        "test_walk.py:",
        "converter('Svd')",
    ):
        assert part in text
    assert str(pickle.loads(pickle.dumps(error))) == text


class Parts(keras.Model):
    def build(self, shape):
        self.scale = self.add_weight(shape=(), initializer="ones")
        self.parts = [layers.Lambda(singular_vector, name=name) for name in ("part", "part_5")]

    def call(self, x):
        return [part(x * self.scale) for part in self.parts]


def test_a_path_has_the_layers_own_names():
    x = keras.Input((3, 3))
    model = keras.Model(x, Parts(name="block_2")(x), name="net")
    assert [r.path for r in refusal(model).refusals] == ["net/block_2/part/Svd", "net/block_2/part_5/Svd"]
    assert [r.path for r in refusal(Parts(name="unbuilt")).refusals] == ["unbuilt/part/Svd", "unbuilt/part_5/Svd"]


def test_ops_behind_a_refused_value_and_inside_bodies_are_listed_too():
    def function(x):
        values = tf.math.real(tf.linalg.eigvals(x))
        return values, tf.data.Dataset.range(3).reduce(x, lambda y, _: tf.math.real(tf.linalg.logm(tf.complex(y, y))))

    assert {"Eig", "ReduceDataset", "MatrixLogarithm"} <= {r.op_type for r in refusal(function).refusals}


def test_an_op_that_no_output_needs_does_not_stand_in_the_way():
    assert op_counts(check(unary(lambda x: [singular_vector(x), -x][1], floats(2, 3, 3))).proto) == {"Neg": 1}


def test_an_op_in_a_body_is_reported_once_with_the_path_to_it():
    def step(y):
        return tf.cond(y[0, 0, 0] > 0, lambda: y * singular_vector(y)[..., None], lambda: y, name="branch")

    def grow(x):
        return tf.while_loop(lambda y: tf.size(y) < 99, lambda y: [tf.concat([step(y), y], 0)], [x], name="loop")[0]

    (found,) = refusal(chain((3, 3), layers.Lambda(tf.function(grow), name="layer", output_shape=(3, 3)))).refusals
    assert re.fullmatch(r"sequential\w*/layer\w*/loop/branch/Svd", found.path)
    assert found.line == f"test_walk.py:{singular_vector.__code__.co_firstlineno + 1}"


def test_ops_in_conditions_in_every_branch_and_beside_a_refused_operand_are_listed():
    def function(x):
        values = tf.linalg.eigvals(x)
        branches = [lambda: tf.math.real(values), lambda: tf.linalg.eigh(x)[1][..., 0]]
        y = tf.switch_case(tf.shape(x)[0], branches)
        return tf.while_loop(lambda y: tf.reduce_sum(singular_vector(y)) < 9, lambda y: [2 * y], [y])

    assert {r.op_type for r in refusal(function).refusals} >= {"Eig", "SelfAdjointEigV2", "Svd"}


def test_python_is_refused_and_never_run():
    ran = []
    assert "calls Python" in str(refusal(lambda x: tf.numpy_function(lambda y: ran.append(y) or y, [x], tf.float32)))
    assert not ran


def test_prints_and_checks_that_cannot_convert_are_dropped_with_a_warning():
    def function(x):
        tf.debugging.assert_less(singular_vector(x), 100.0)
        tf.print("shape", tf.shape(x))
        return tf.debugging.check_numerics(-x, "negated")

    converted = check(unary(function, floats(2, 3, 3), floats(1, 3, 3)))
    assert op_counts(converted.proto) == {"Neg": 1}
    assert sorted(warning.split()[1] for warning in converted.warnings) == ["Assert", "CheckNumerics", "PrintV2"]


def test_an_assignment_beside_an_assertion_is_not_dropped_with_it():
    calls = tf.Variable(0)

    def function(x):
        if tf.reduce_sum(x) > 0:
            tf.Assert(x[0, 0, 0] > 0, [x])
            calls.assign_add(1)
        return x

    assert len(yobx.to_onnx(function, SQUARES).initial_state) == 1


def convert_l2_loss(g, sts, outputs, op):
    x = sts[op.inputs[0].name]
    g.op.Div(g.op.ReduceSumSquare(x, keepdims=0), 2, outputs=outputs, name=op.name)
    return outputs[0]


def test_a_registered_converter(monkeypatch):
    monkeypatch.setitem(registry.USER, "L2Loss", None)  # So that the test's registration is undone.
    assert yobx.tensorflow.converter("L2Loss")(convert_l2_loss) is convert_l2_loss
    check(unary(tf.nn.l2_loss, floats(2, 3), floats(4, 3)), opset=13)


def test_an_extra_converter_replaces_a_built_in_one_for_one_call():
    def erfc(g, sts, outputs, op):
        return g.op.Sub(1, g.op.Erf(sts[op.inputs[0].name]))

    case = unary(tf.nn.gelu, floats(5))
    assert "Erf" in op_counts(check(case, extra_converters={"Erfc": erfc}).proto)
    assert "Erf" not in op_counts(check(case).proto)


def test_a_converter_may_write_a_custom_op():
    def contrib(g, sts, outputs, op):
        return g.make_node("QuickGelu", [sts[op.inputs[0].name]], domain="com.microsoft", alpha=1.0)

    def unknown(g, sts, outputs, op):
        return g.make_node("Mine", [sts[op.inputs[0].name]], domain="example")

    x = floats(2, 3, 3)
    converted = yobx.to_onnx(lambda x: tf.tanh(x) + 1, SQUARES, extra_converters={"Tanh": contrib})
    assert_same(run(converted.proto, x), [tf.nn.silu(x).numpy() + 1])
    assert "custom ops (example)" in yobx.to_onnx(tf.tanh, SQUARES, extra_converters={"Tanh": unknown}).warnings[0]


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda g, x: g.op.Cast(x, to=np.int32), "dtype int32 where TensorFlow has float32"),
        (lambda g, x: g.op.Concat(x, x, axis=1), "shape [?, 6, 3] where TensorFlow has [?, 3, 3]"),
        (lambda g, x: None, "no value name for output 0"),
        (lambda g, x: (x, x), "2 results"),
        (lambda g, x: "made up", "no value called 'made up'"),
        (lambda g, x: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_faulty_converter_is_caught_at_its_op(convert, message):
    converters = {"Tanh": lambda g, sts, outputs, op: convert(g, sts[op.inputs[0].name])}
    assert "Tanh (1x): " in (text := str(refusal(lambda x: -tf.tanh(x), extra_converters=converters)))
    assert message in text


def test_a_result_that_the_checker_rejects_is_refused():
    def convert(g, sts, outputs, op):
        return g.op.LRN(g.op.Flatten(sts[op.inputs[0].name], axis=7), size=1)

    with pytest.raises(yobx.ConversionError, match="ONNX checker"):
        yobx.to_onnx(tf.tanh, SQUARES, extra_converters={"Tanh": convert})


def test_nodes_keep_their_source_op_through_the_passes():
    def function(x):
        return tf.tanh(tf.nn.conv2d(x, floats(1, 1, 3, 2), 1, "SAME", name="conv"), name="squash")

    g = translate(load_source(function, LoadOptions(inputs=[tf.TensorSpec([1, 4, 5, 3])])))
    run_passes(g, 20)
    (node,) = (node for _, node in editor.walk(g) if node.kind == "Tanh")
    assert (node.origin.op_type, node.origin.path) == ("Tanh", "squash")
    assert node.origin.line() == f"test_walk.py:{function.__code__.co_firstlineno + 1}"
