"""Each kind of source, and the names, order and sizes of what goes in and out."""

import collections
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import yobx
from tests.support import assert_same, floats, ints, ports, run
from tests.tensorflow.oracle import chain, expected, randomised

SPEC = tf.TensorSpec([None, 3])
X, Y = floats(2, 3), floats(2, 3, seed=1)


def interface(converted):
    return ports(converted.proto.graph.input), ports(converted.proto.graph.output)


def names(converted):
    return tuple(map(list, interface(converted)))


def difference(zeta, alpha):
    return zeta - 2 * alpha


class Module(tf.Module):
    @tf.function(input_signature=[SPEC, SPEC])
    def __call__(self, zeta, alpha):
        return difference(zeta, alpha)


@pytest.mark.parametrize(
    "make",
    [
        lambda: (difference, [SPEC, SPEC]),
        lambda: (difference, (X, tf.constant(Y))),
        lambda: (functools.partial(lambda k, zeta, alpha: zeta - k * alpha, 2.0), [SPEC, SPEC]),
        lambda: (lambda zeta, alpha, k=np.float32([2]): zeta - k * alpha, [SPEC, SPEC]),  # noqa: B008
        lambda: (lambda zeta, k, alpha: zeta - k * alpha, [SPEC, 2, SPEC]),
        lambda: (tf.function(difference), [SPEC, SPEC]),
        lambda: (tf.function(difference, jit_compile=True), [SPEC, SPEC]),
        lambda: (tf.function(difference, input_signature=[SPEC, SPEC]), None),
        lambda: (tf.function(difference).get_concrete_function(SPEC, SPEC), None),
        lambda: (tf.function(difference).get_concrete_function(SPEC, SPEC), [tf.TensorSpec([2, 3]), Y]),
        lambda: (Module(), None),
    ],
)
def test_functions(make):
    converted = yobx.convert_tf_function(*make())
    assert names(converted) == (["zeta", "alpha"], ["output_0"])
    assert_same(run(converted.proto, X, Y), expected(difference, [X, Y]))
    assert converted.verify().ok


def test_python_control_flow_and_nested_calls_with_captures():
    weight, offset = tf.Variable(floats(3, 3)), tf.constant(floats(200, 3))
    inner = tf.function(lambda x: (x @ weight, tf.linalg.svd(x)[1]))

    def outer(x):
        for _ in range(len(x.shape)):
            x = inner(x)[0] + offset[:1]
        return x

    converted = yobx.convert_tf_function(outer, [SPEC])
    assert_same(run(converted.proto, X), expected(outer, [X]))
    assert sum(list(tensor.dims) == [3, 3] for tensor in converted.proto.graph.initializer) == 1


def test_nests_flatten_as_tensorflow_does_and_keys_name_their_entries():
    Pair = collections.namedtuple("Pair", "second first")

    def function(features, extra):
        return {"z": features["b"], "a": [extra[0], None, extra[1]]}, features["a"] * 2, Pair(extra[0], extra[0] + 1)

    signature = [{"b": SPEC, "a": SPEC}, [SPEC, tf.TensorSpec([None, 3], name="last:0")]]
    converted = yobx.convert_tf_function(function, signature)
    assert names(converted) == (["a", "b", "extra_0", "last"], ["a_0", "a_2", "z", "output_3", "second", "first"])
    a, b, c, d = (floats(2, 3, seed=seed) for seed in range(4))
    assert_same(run(converted.proto, a, b, c, d), [c, d, b, a * 2, c, c + 1])
    assert (
        converted.verify([[{"a": a, "b": b}, [c, d]], [a, b, c, d], {"last": d, "extra_0": c, "a": a, "b": b}]).runs
        == 3
    )
    concrete = tf.function(function).get_concrete_function({"b": SPEC, "a": SPEC}, [SPEC, SPEC])
    assert names(yobx.convert_tf_function(concrete))[0] == ["a", "b", "extra_0", "extra_1"]


def test_colliding_names_get_a_suffix_and_any_text_is_a_name():
    signature = [tf.TensorSpec([2, 3], name=name) for name in ("x", "x", "x_1", "größe [mm]")]
    converted = yobx.convert_tf_function(lambda a, b, c, d: {"x": a, "Mul": b * c + d, "same": a}, signature)
    assert names(converted) == (["x", "x_2", "x_1", "größe [mm]"], ["Mul", "same", "x_3"])
    assert_same(run(converted.proto, X, Y, Y, X), [Y * Y + X, X, X])


def test_unused_inputs_stay_and_outputs_may_be_constants_or_variables():
    variable = tf.Variable(ints(2))
    converted = yobx.convert_tf_function(lambda x: (variable, 1.5, tf.constant("é")), [SPEC])
    assert_same(run(converted.proto, X), [ints(2), np.float32(1.5), np.array("é", object)])
    assert converted.verify().ok


def test_each_dynamic_axis_has_a_name_of_its_own_unless_the_user_shares_one():
    spec = tf.TensorSpec([None, None])
    assert interface(yobx.to_onnx(lambda x: tf.transpose(x), [spec])) == (
        {"x": ["batch", "x_dim1"]},
        {"output_0": ["x_dim1", "batch"]},
    )
    assert interface(yobx.to_onnx(difference, [SPEC, SPEC])) == (
        {"zeta": ["zeta_batch", 3], "alpha": ["alpha_batch", 3]},
        {"output_0": ["output_0_dim0", 3]},
    )
    for shapes in (({0: "n"}, ["n", None]), {"alpha": {-2: "n"}, "zeta": {0: "n"}}):
        assert interface(yobx.to_onnx(difference, [X, Y], dynamic_shapes=shapes)) == (
            {"zeta": ["n", 3], "alpha": ["n", 3]},
            {"output_0": ["n", 3]},
        )


def test_an_example_is_static_unless_the_source_says_otherwise():
    assert interface(yobx.to_onnx(lambda x: x, X))[0] == {"x": [2, 3]}
    model = keras.Sequential([keras.Input((3,), name="x"), layers.Dense(2, name="scores")])
    assert interface(yobx.to_onnx(model, [X.astype(np.float64)])) == ({"x": ["batch", 3]}, {"scores": ["batch", 2]})
    assert interface(yobx.to_onnx(model, [tf.TensorSpec([1, 3])]))[0] == {"x": [1, 3]}


def test_a_spec_may_free_the_sizes_that_a_keras_model_was_built_with():
    model = keras.Sequential([keras.Input((8, 2), batch_size=4, name="x"), layers.Conv1D(2, 3)])
    assert interface(yobx.to_onnx(model))[0] == {"x": [4, 8, 2]}
    converted = yobx.to_onnx(model, [tf.TensorSpec([None, None, 2])])
    assert_same(run(converted.proto, floats(1, 5, 2)), [model.layers[0](floats(1, 5, 2)).numpy()])


def test_a_sequential_without_an_input_takes_any_batch_if_it_can(tmp_path):
    model = keras.Sequential([layers.Dense(2)])
    model.compile("sgd", "mse")
    model.fit(floats(64, 3), floats(64, 2), verbose=0)
    model.save(tmp_path / "model.keras")
    for source in (model, tmp_path / "model.keras"):
        assert_same(run(yobx.to_onnx(source).proto, X), [model(X).numpy()])
    fixed = keras.Sequential([layers.Lambda(lambda x: x * x.shape[0])])
    fixed(X)
    assert list(interface(yobx.to_onnx(fixed))[0].values()) == [[2, 3]]


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_functional_model_keeps_its_names_and_order(as_dict):
    zeta, alpha = keras.Input((3,), name="zeta"), keras.Input((3,), dtype="int32", name="alpha")
    heads = {name: layers.Dense(2, name=name)(zeta - keras.ops.cast(alpha, "float32")) for name in ("score", "box")}
    inputs = {"z": zeta, "a": alpha} if as_dict else [zeta, alpha]
    model = randomised(keras.Model(inputs, heads if as_dict else list(heads.values())))
    feed = {"z": X, "a": ints(2, 3)} if as_dict else [X, ints(2, 3)]
    for given in (None, feed):
        converted = yobx.to_onnx(model, given)
        assert names(converted) == (
            (["a", "z"], ["box", "score"]) if as_dict else (["zeta", "alpha"], ["score", "box"])
        )
        assert_same(run(converted.proto, *tf.nest.flatten(feed)), [y.numpy() for y in tf.nest.flatten(model(feed))])


class TakesList(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.dropout = layers.Dense(2, name="head"), layers.Dropout(0.5)

    def call(self, inputs, training=True):
        return self.dropout(self.dense(difference(*inputs)), training=training)


class TakesTwo(TakesList):
    def call(self, zeta, alpha, training=True):
        return super().call([zeta, alpha], training)


@pytest.mark.parametrize(("kind", "inputs"), [(TakesList, ["inputs_0", "inputs_1"]), (TakesTwo, ["zeta", "alpha"])])
def test_a_subclassed_model_runs_in_inference_mode(kind, inputs):
    model = kind()
    want = model([X, Y], training=False) if kind is TakesList else model(X, Y, training=False)
    converted = yobx.to_onnx(model, [SPEC, SPEC])
    assert names(converted)[0] == inputs
    assert_same(run(converted.proto, X, Y), [want.numpy()])
    assert any("head" in node.name for node in converted.proto.graph.node)
    assert not converted.warnings


def test_a_model_that_was_not_built_gets_a_warning():
    assert "not built" in yobx.to_onnx(layers.Dense(2), [SPEC]).warnings[0]
    assert not yobx.to_onnx(layers.ReLU(), [SPEC]).warnings


@pytest.mark.parametrize("rows", [5, 3000])
def test_a_result_is_a_snapshot_and_the_source_is_untouched(rows):
    model = chain((4,), layers.Embedding(rows, 3), layers.BatchNormalization(), layers.Dense(2), dtype="int32")
    ids, weights = ints(6, 4, low=0, high=5), model.get_weights()
    want = model(ids).numpy()
    converted = yobx.to_onnx(model)
    assert_same(model.get_weights(), weights, rtol=0, atol=0)
    model.compile("sgd", "mse")
    model.fit(ids, floats(6, 4, 2), epochs=2, verbose=0)
    model.weights[0].value.scatter_add(tf.IndexedSlices(floats(1, 3), [1]))
    assert_same(run(converted.proto, ids), [want])
    assert not converted.verify().ok


def test_a_weight_is_not_copied():
    variable = tf.Variable(floats(100, 100))
    (weight,) = yobx.to_onnx(lambda x: x @ variable, [tf.TensorSpec([None, 100])]).exported_model.weights
    assert np.shares_memory(
        weight.read(), np.asarray(tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=tf.float32))
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: yobx.to_onnx(difference), "does not declare its inputs"),
        (lambda: yobx.to_onnx(difference, [SPEC]), "alpha"),
        (lambda: yobx.to_onnx(difference, [SPEC, tf.TensorSpec([None, 4])]), "Dimensions must be equal"),
        (lambda: yobx.to_onnx(difference, [SPEC, object()]), "'alpha' must be a tf.TensorSpec"),
        (lambda: yobx.to_onnx(lambda x: x, [(2, 3)]), "no tensor among"),
        (lambda: yobx.to_onnx(lambda x: None, [SPEC]), "returns no tensor"),
        (lambda: yobx.to_onnx(lambda x: x, [tf.TensorSpec([1], tf.qint8)]), "qint8"),
        (lambda: yobx.to_onnx(lambda x: x, [tf.TensorArraySpec()]), "not a dense, ragged or sparse"),
        (lambda: yobx.to_onnx(chain((3,), layers.Dense(2)), [SPEC, SPEC]), "takes 1 input"),
        (lambda: yobx.to_onnx(chain((4,), layers.Dense(2)), [X]), r"the model takes \[\?, 4\]"),
        (lambda: yobx.to_onnx(lambda x: x, [X], dynamic_shapes=({2: "n"},)), "axis 2"),
        (lambda: yobx.to_onnx(lambda x: x, [X], dynamic_shapes={"y": {0: "n"}}), "'y'"),
        (lambda: yobx.to_onnx(lambda x: x, [X], dynamic_shapes={0: "n"}), "an entry for each"),
        (lambda: yobx.to_onnx(lambda x: x, [X], opset=12), "choose 13 to"),
        (lambda: yobx.to_onnx(42), "cannot convert a"),
        (lambda: yobx.to_onnx("nowhere.keras"), "does not exist"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(yobx.ConversionError, match=message):
        call()
