"""Saved files, and what a SavedModel may do while it loads."""

import gc

import keras
import pytest
import tensorflow as tf
from keras import layers

import yobx
from tests.support import assert_same, floats, ports, run
from tests.tensorflow.oracle import chain, randomised
from yobx.tensorflow.internals import SavedModel

SPEC = tf.TensorSpec([None, 3], name="x")
X = floats(2, 3)


def save(folder, *functions, **members):
    """A module with a variable, one signature per function (the first is the default), and the given members."""
    module = tf.Module()
    module.weight = tf.Variable(floats(3, 3))
    for name, member in members.items():
        setattr(module, name, member)
    traces = [tf.function(lambda x, f=f: f(module, x)).get_concrete_function(SPEC) for f in functions]
    tf.saved_model.save(module, str(folder), dict(zip(("serving_default", "second"), traces, strict=False)))
    return folder


def dense(module, x):
    return {"y": x @ module.weight}


def edit(folder, change):
    path = folder / "saved_model.pb"
    proto = SavedModel.FromString(path.read_bytes())
    change(proto.meta_graphs[0])
    path.write_bytes(proto.SerializeToString())


def vocabulary_table(path):
    whole, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(path), tf.string, whole, tf.int64, number), -1)


@pytest.mark.parametrize("kind", ["keras", "export"])
def test_a_saved_keras_model_keeps_its_order(tmp_path, kind):
    inputs = [keras.Input((3,), name=name) for name in ("zeta", "alpha")]
    model = randomised(keras.Model(inputs, [layers.Dense(n + 1)(inputs[0] - 2 * inputs[1]) for n in range(12)]))
    path = tmp_path / "my model.keras"
    model.save(path) if kind == "keras" else model.export(path, verbose=False)
    converted = yobx.to_onnx(path)
    gc.collect()
    assert list(ports(converted.proto.graph.input)) == ["zeta", "alpha"]
    assert list(ports(converted.proto.graph.output)) == (
        model.output_names if kind == "keras" else [f"output_{n}" for n in range(12)]
    )
    assert_same(run(converted.proto, X, -X), [y.numpy() for y in model([X, -X])])
    assert converted.verify().ok
    assert yobx.to_onnx(path).proto.SerializeToString() == converted.proto.SerializeToString()


def test_signatures_can_be_chosen(tmp_path):
    save(tmp_path, dense, lambda module, x: {"negated": -x})
    assert_same(run(yobx.to_onnx(tmp_path).proto, X), [X @ floats(3, 3)])
    assert_same(run(yobx.to_onnx(tf.saved_model.load(str(tmp_path))).proto, X), [X @ floats(3, 3)])
    assert ports(yobx.to_onnx(str(tmp_path), signature="second").proto.graph.output) == {"negated": ["batch", 3]}
    with pytest.raises(yobx.ConversionError, match=r"\['second', 'serving_default'\]"):
        yobx.to_onnx(tmp_path, signature="third")


def test_a_keras_file_runs_no_code(tmp_path):
    chain((3,), layers.Lambda(lambda x: x * 2)).save(tmp_path / "model.keras")
    with pytest.raises(yobx.ConversionError, match="Lambda"):
        yobx.to_onnx(tmp_path / "model.keras")


@pytest.mark.parametrize(
    ("act", "op_type"),
    [
        (lambda path: tf.io.write_file(path, "text"), "WriteFile"),
        (lambda path: tf.print("text", output_stream=f"file://{path}"), "PrintV2"),
        (lambda path: tf.print(tf.io.read_file(path)), "ReadFile"),
        (lambda path: tf.print(tf.io.matching_files(path)), "MatchingFiles"),
        (lambda path: tf.raw_ops.SaveV2(prefix=path, tensor_names=["a"], shape_and_slices=[""], tensors=[1]), "SaveV2"),
        (
            lambda path: tf.raw_ops.RestoreV2(
                prefix=path, tensor_names=["a"], shape_and_slices=[""], dtypes=[tf.int32]
            ),
            "RestoreV2",
        ),
        (lambda path: tf.numpy_function(lambda: 0, [], []), "PyFunc"),
    ],
)
@pytest.mark.parametrize("place", ["signature", "_initialize", "_destroy_resource"])
def test_an_op_that_reaches_outside_is_refused_before_it_runs(tmp_path, act, op_type, place):
    target = tmp_path / "touched"

    def misbehave(where):
        if where == place and not tf.executing_eagerly():
            tf.function(lambda: [act(str(target)), None][1])()

    class Resource(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="resource")

        def _initialize(self):
            misbehave("_initialize")

        def _destroy_resource(self):
            misbehave("_destroy_resource")

    save(tmp_path / "model", lambda module, x: misbehave("signature") or dense(module, x), resource=Resource())
    with pytest.raises(yobx.UnsupportedOpsError, match=f"{op_type} .*\n(.*\n)*.*was not loaded"):
        yobx.to_onnx(tmp_path / "model")
    assert not list(tmp_path.glob("touched*"))


def test_a_restore_function_may_read_only_the_models_variables(tmp_path):
    def redirect(meta_graph):
        for function in meta_graph.graph_def.library.function:
            for node in function.node_def:
                if node.op == "RestoreV2":
                    node.input[0] = node.input[1]

    edit(save(tmp_path, dense), redirect)
    with pytest.raises(yobx.ConversionError, match="RestoreV2"):
        yobx.to_onnx(tmp_path)


def test_a_signature_that_is_not_converted_does_not_matter(tmp_path):
    save(tmp_path, dense, lambda module, x: {"text": tf.io.read_file(str(tmp_path / "elsewhere"))})
    assert yobx.to_onnx(tmp_path).verify().ok


def test_a_model_may_read_its_own_assets_and_no_others(tmp_path):
    (tmp_path / "words.txt").write_text("oak\nelm\n")
    folder = save(tmp_path / "model", dense, table=vocabulary_table(tmp_path / "words.txt"))
    assert yobx.to_onnx(folder).verify().ok

    (folder / "assets" / "words.txt").unlink()
    (folder / "assets" / "words.txt").symlink_to(tmp_path / "words.txt")
    with pytest.raises(yobx.ConversionError, match="outside its folder"):
        yobx.to_onnx(folder)
    for name in ("../../words.txt", str(tmp_path / "words.txt")):
        edit(folder, lambda meta_graph, name=name: setattr(meta_graph.asset_file_def[0], "filename", name))
        with pytest.raises(yobx.ConversionError, match="outside its folder"):
            yobx.to_onnx(folder)


@pytest.mark.parametrize("writes", [False, True])
def test_a_tensorflow_1_saved_model_is_vetted_too(tmp_path, writes):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3])
        y = x @ v1.get_variable("weight", initializer=floats(3, 3), use_resource=True)
        session.run(v1.global_variables_initializer())
        start = tf.io.write_file(str(tmp_path / "touched"), "text") if writes else None
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y}, start)
    if writes:
        with pytest.raises(yobx.ConversionError, match="WriteFile"):
            yobx.to_onnx(tmp_path / "model")
    else:
        assert_same(run(yobx.to_onnx(tmp_path / "model").proto, X), [X @ floats(3, 3)])
    assert not (tmp_path / "touched").exists()
