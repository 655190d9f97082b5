"""SavedModels, and what they may do while they load."""

import gc

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import yobx
from tests.support import assert_same, floats, ports, run, texts
from tests.tensorflow.loading.test_keras_files import own_loss, scale_layer
from tests.tensorflow.oracle import randomised
from tests.tensorflow.tf1.support import old_session, v1
from yobx.tensorflow.internals import SavedModel

SPEC = tf.TensorSpec([None, 3], name="x")
X = floats(2, 3)


def save(folder, *functions, **members):
    """Saves a module with a variable, the given members, and a signature per function. The first is the default."""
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
def test_a_tensorflow_1_saved_model_is_audited_too(tmp_path, writes):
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


@pytest.mark.parametrize("place", ["модель [1]/", "модель [1]/saved_model.pb", "модель [1]/renamed.PB", "text"])
def test_a_saved_model_is_found_from_any_of_its_paths(tmp_path, place):
    (tmp_path / "words.txt").write_text("oak\nelm\n")

    def lookup(module, x):
        return dense(module, x) | {"ids": module.table.lookup(tf.where(x > 0, "elm", "yew"))}

    folder = save(tmp_path / "model", lookup, table=vocabulary_table(tmp_path / "words.txt"))
    (tmp_path / "words.txt").unlink()
    graph = folder.rename(tmp_path / place.partition("/")[0]) / "saved_model.pb"
    if place == "text":
        graph.with_suffix(".pbtxt").write_text(str(SavedModel.FromString(graph.read_bytes())))
        graph.unlink()
    elif "renamed" in place:
        graph.rename(tmp_path / place)
    converted = yobx.to_onnx(f"{tmp_path}/{place}", outputs=["y", "ids"])
    gc.collect()
    assert_same(run(converted.proto, X), [X @ floats(3, 3), np.where(X > 0, 1, -1)])
    assert converted.verify().ok


def test_a_saved_model_of_keras_2(tmp_path):
    x = tf_keras.Input((None, 3), name="series")
    model = tf_keras.Model(
        x, tf_keras.layers.Dense(2, name="score")(scale_layer(tf_keras)()(tf_keras.layers.GRU(4)(x)))
    )
    model.compile("adam", own_loss)
    model.save(str(tmp_path))
    proto = yobx.to_onnx(tmp_path).proto
    assert (list(ports(proto.graph.input)), list(ports(proto.graph.output))) == (["series"], ["score"])
    for series in (floats(2, 5, 3), floats(1, 2, 3)):
        assert_same(run(proto, series), [model(series).numpy()])


def test_without_a_signature_a_stored_function_is_chosen(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(floats(3, 3))
    module.__call__ = tf.function(lambda x, training: x @ module.weight * (2 if training else 1))
    for training in (False, True):
        module.__call__.get_concrete_function(SPEC, training)
    tf.saved_model.save(module, str(tmp_path))
    with pytest.raises(yobx.ConversionError, match=r"__call__:1 \(float32\[\?, 3\], True\)"):
        yobx.to_onnx(tmp_path)
    converted = yobx.to_onnx(tmp_path, signature="__call__:1")
    gc.collect()
    assert_same(run(converted.proto, X), [X @ floats(3, 3) * 2])
    assert converted.verify().ok


def test_a_size_that_was_traced_cannot_be_changed(tmp_path):
    save(tmp_path, dense)
    assert ports(yobx.to_onnx(tmp_path, dynamic_shapes={"x": [5, 3]}).proto.graph.output) == {"y": [5, 3]}
    with pytest.raises(yobx.ConversionError, match=r"traced as \[\?, 3\]"):
        yobx.to_onnx(tmp_path, dynamic_shapes={"x": {1: "width"}})


def test_an_output_that_cannot_convert_can_be_left_out(tmp_path):
    save(tmp_path, lambda module, x: dense(module, x) | {"vectors": tf.linalg.svd(x)[1]})
    with pytest.raises(yobx.UnsupportedOpsError):
        yobx.to_onnx(tmp_path)
    assert_same(run(yobx.to_onnx(tmp_path, outputs=["y"]).proto, X), [X @ floats(3, 3)])


def test_inputs_have_the_signatures_keys(tmp_path):
    specs = [tf.TensorSpec([3], name=name) for name in ("Zeta", "my/in-1")]
    tf.saved_model.save(tf.Module(), str(tmp_path), tf.function(lambda b, a: b - a).get_concrete_function(*specs))
    assert list(ports(yobx.to_onnx(tmp_path).proto.graph.input)) == ["Zeta", "my/in-1"]


def old_text_model(folder, words, uses_table=True):
    """Saves a model of TensorFlow 1 with the vocabulary file `words` as its asset, and a table of constants."""
    words.write_text("oak\nelm\n")
    with old_session() as session:
        x = v1.placeholder(tf.string, [None])
        whole, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
        y = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["ash"], np.int64([7])), 0).lookup(x)
        if uses_table:
            initializer = tf.lookup.TextFileInitializer(str(words), tf.string, whole, tf.int64, number)
            y += v1.lookup.StaticVocabularyTable(initializer, 1).lookup(x)
        else:
            v1.add_to_collection(v1.GraphKeys.ASSET_FILEPATHS, tf.constant(str(words)))
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        signature = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signature, assets, main_op=v1.tables_initializer())
        builder.save()
    words.unlink()
    return folder


@pytest.mark.parametrize("route", ["file", "loaded", "signature", "saved_again", "saved_twice", "cut"])
def test_the_tables_of_a_model_of_tensorflow_1_after_tensorflow_2_has_loaded_it(tmp_path, route):
    source = old_text_model(tmp_path / "old", tmp_path / "words.txt")
    loaded = tf.saved_model.load(source)
    if route in ("loaded", "signature"):
        source = loaded if route == "loaded" else loaded.signatures["serving_default"]
    for number in range({"saved_again": 1, "cut": 1, "saved_twice": 2}.get(route, 0)):
        module = tf.Module()
        module.inner = loaded
        serve = tf.function(lambda x, inner=loaded: inner.signatures["serving_default"](tf.identity(x, "words")))
        source = tmp_path / f"new{number}"
        tf.saved_model.save(module, source, serve.get_concrete_function(tf.TensorSpec([None], tf.string, "x")))
        loaded = tf.saved_model.load(source)
    converted = yobx.to_onnx(source, ["StatefulPartitionedCall/words"] if route == "cut" else None)
    assert_same(run(converted.proto, texts("elm", "ash", "oak", "yew")), [np.int64([1, 9, 0, 2])])
    assert converted.verify().ok


def test_a_missing_asset_matters_only_if_something_reads_it(tmp_path):
    unread, read = (old_text_model(tmp_path / str(x), tmp_path / "words.txt", x) for x in (False, True))
    (tmp_path / "words.txt").write_text("oak\n")
    new_unread = save(tmp_path / "new", dense, notes=tf.saved_model.Asset(tmp_path / "words.txt"))
    new_read = save(tmp_path / "new_read", dense, table=vocabulary_table(str(tmp_path / "words.txt")))
    for folder in (unread, read, new_unread, new_read):
        (folder / "assets" / "words.txt").unlink()
    assert yobx.to_onnx(unread).verify().ok
    assert yobx.to_onnx(new_unread).verify().ok
    for folder in (read, new_read):
        with pytest.raises(yobx.ConversionError, match=r"asset .*words\.txt is missing"):
            yobx.to_onnx(folder)
