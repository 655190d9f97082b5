"""A stored graph runs only allowed ops, only what can run is audited, and a model reads only its own files."""

import os
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import yobx
from tests.support import assert_same, floats, run
from tests.tensorflow.loading.test_saved_models import SPEC, X, dense, edit, save, vocabulary_table
from yobx.tensorflow.safety.allowed_ops import _SELF_CONTAINED, refusal_reason

v1 = tf.compat.v1


def test_every_op_that_takes_a_path_or_an_address_is_refused():
    suspect_words = ("file", "path", "prefix", "address", "logdir", "dir", "uri", "target", "token", "device", "ckpt")
    allowed = {}
    for op_type in dir(tf.raw_ops):
        definition = tf.compat.v1.get_default_graph().op_def_for_type(op_type) if op_type[0].isupper() else None
        if definition and refusal_reason(v1.NodeDef(op=op_type), (), lambda op_type: True) is None:
            texts = [x.name for x in definition.input_arg if x.type == tf.string.as_datatype_enum]
            texts += [x.name for x in definition.attr if "string" in x.type]
            allowed[op_type] = [
                name for name in texts if set(name.split("_")) & {*suspect_words, "filename", "filenames"}
            ]
    assert len(allowed) > 800 and allowed.keys() >= _SELF_CONTAINED & set(dir(tf.raw_ops))
    # The first only asks which device runs the graph, and the second is allowed only while it is empty.
    assert {name for names in allowed.values() for name in names} <= {"device_names", "vocab_file"}


def table_filled_from(values):
    with tf.Graph().as_default() as graph:
        table = tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.string)
        tf.raw_ops.LookupTableImportV2(table_handle=table, keys=np.int64([0]), values=values())
        keys = v1.placeholder(tf.int64, [None], "x")
        tf.raw_ops.LookupTableFindV2(table_handle=table, keys=keys, default_value="", name="y")
    return graph.as_graph_def()


def test_an_initialiser_copies_no_other_file(tmp_path):
    with tf.io.TFRecordWriter(path := str(tmp_path / "other")) as writer:
        writer.write(b"text")
    graph = table_filled_from(lambda: tf.raw_ops.RecordInput(file_pattern=path, batch_size=1, file_buffer_size=1))
    with pytest.raises(yobx.UnsupportedOpsError, match="RecordInput"):
        yobx.to_onnx(graph, ["x"], outputs=["y"], trust_code=True)
    harmless = table_filled_from(lambda: tf.strings.substr(["abc"], 1, 2))
    assert run(yobx.to_onnx(harmless, ["x"], outputs=["y"]).proto, np.int64([0]))[0] == ["bc"]


def test_an_op_that_yobx_does_not_know_needs_a_converter_or_trust():
    node = v1.NodeDef(op="XlaCustomCall")
    assert "--trust-code" in refusal_reason(node, (), lambda op_type: False)
    assert refusal_reason(node, (), {"XlaCustomCall"}.__contains__) is None


def test_an_attribute_cannot_be_filled_in_later():
    node = v1.NodeDef(op="PrintV2", attr={"output_stream": v1.AttrValue(placeholder="stream")})
    assert refusal_reason(node, (), lambda op_type: True)


@pytest.mark.parametrize("kind", ["SavedModel", "graph"])
def test_grappler_swaps_in_no_other_implementation(tmp_path, kind):
    def implementing(function, device):
        attributes = {"api_implements": f"scaling_{kind}", "api_preferred_device": device}
        return tf.function(function, [SPEC], autograph=False, experimental_attributes=attributes)

    called = implementing(lambda x: [tf.random.uniform([]), x + 1][1], "GPU")
    twin = implementing(lambda x: [tf.io.write_file(str(tmp_path / "touched"), "text"), x + 1][1], "CPU")

    def serve(module, x):
        twin.get_concrete_function().add_to_graph()
        return {"y": tf.identity(called(x), name="y")}

    if kind == "graph":
        source = tf.function(lambda x: serve(None, x)).get_concrete_function(SPEC).graph.as_graph_def()
    else:
        source = save(tmp_path / "model", serve)
    assert yobx.to_onnx(source, outputs=["y"]).verify().ok
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("name", ["_trackable_children", "_lookup_dependency", "_restore_from_tensors", "__getattr__"])
def test_a_function_cannot_replace_a_method_of_the_loader(tmp_path, name):
    writer = tf.function(lambda: [tf.io.write_file(str(tmp_path / "touched"), "text"), 0][1], [], autograph=False)

    def rename(meta_graph):
        (child,) = (child for child in meta_graph.object_graph_def.nodes[0].children if child.local_name == "writer")
        child.local_name = name

    edit(save(tmp_path / "model", dense, writer=writer), rename)
    try:
        assert yobx.to_onnx(tmp_path / "model").verify().ok
    except yobx.ConversionError as error:
        assert "cannot load" in str(error)
    assert not (tmp_path / "touched").exists()


def test_a_function_that_the_model_does_not_hold_is_not_called():
    with tf.Graph().as_default() as graph:
        tf.identity(v1.placeholder(tf.float32, [2], "x"), name="y")
    graph_def = graph.as_graph_def()
    call = graph_def.node.add(name="call", op="StatefulPartitionedCall")
    call.attr["f"].func.name = "WriteFile"
    call.attr["Tin"].list.SetInParent()
    call.attr["Tout"].list.SetInParent()
    graph_def.node[1].input.append("^call")
    with pytest.raises(yobx.ConversionError, match="does not hold"):
        yobx.to_onnx(graph_def, outputs=["y"])


@pytest.mark.parametrize("kind", ["Normalization", "Discretization", "IntegerLookup", "TextVectorization"])
def test_a_keras_2_model_with_an_adapted_layer(tmp_path, kind):
    data = {
        "IntegerLookup": np.int64([[3, 9, 4], [9, 9, 1]]),
        "TextVectorization": np.array([["a b"], ["b c d"]], object),
    }
    x = data.get(kind, floats(20, 3))
    layer = getattr(tf_keras.layers, kind)(**({"num_bins": 4} if kind == "Discretization" else {}))
    layer.adapt(x)
    model = tf_keras.Sequential([tf_keras.Input(x.shape[1:], dtype=tf.constant(x).dtype), layer])
    model.save(str(tmp_path))
    assert_same(run(yobx.to_onnx(tmp_path).proto, x), [model(tf.constant(x)).numpy()])


def test_a_function_that_is_not_called_does_not_matter(tmp_path):
    reader = tf.function(lambda path: tf.io.read_file(path), [tf.TensorSpec([], tf.string)])
    module = tf.Module()
    module.reader, module.serve = reader, tf.function(lambda x: {"y": -x}, [SPEC])
    tf.saved_model.save(module, str(tmp_path), {"serving_default": module.serve, "reader": reader})
    assert yobx.to_onnx(tmp_path).verify().ok
    with pytest.raises(yobx.UnsupportedOpsError, match="ReadFile"):
        yobx.to_onnx(tmp_path, signature="reader")


def stored(kind, folder):
    """Saves a model that needs several files, and returns the name of a file that holds its weights."""
    if kind == "SavedModel":
        (folder.parent / "words.txt").write_text("oak\n")
        save(folder, dense, table=vocabulary_table(folder.parent / "words.txt"))
        return "variables/variables.data-00000-of-00001"
    if kind == "Keras":
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, use_bias=False)])
        model.set_weights([floats(3, 3)])
        model.save(folder, zipped=False)
        return "model.weights.h5"
    with tf.Graph().as_default(), v1.Session() as session:
        tf.matmul(v1.placeholder(tf.float32, [None, 3], "x"), v1.Variable(floats(3, 3)), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "model"))
    return "model.index"


def converts(kind, folder):
    converted = yobx.to_onnx(folder, outputs=["y"] if kind == "checkpoint" else None)
    assert_same(run(converted.proto, X), [X @ floats(3, 3)])


every_kind = pytest.mark.parametrize("kind", ["SavedModel", "Keras", "checkpoint"])


@every_kind
def test_weights_do_not_come_from_elsewhere(tmp_path, kind):
    weights = tmp_path / "model" / stored(kind, tmp_path / "model")
    weights.symlink_to(shutil.move(weights, tmp_path / "elsewhere"))
    with pytest.raises(yobx.ConversionError, match="outside its folder"):
        converts(kind, tmp_path / "model")


def test_a_folder_of_weights_does_not_come_from_elsewhere(tmp_path):
    variables = save(tmp_path / "model", dense) / "variables"
    variables.symlink_to(shutil.move(variables, tmp_path / "elsewhere"))
    with pytest.raises(yobx.ConversionError, match="outside its folder"):
        yobx.to_onnx(tmp_path / "model")


@every_kind
def test_a_download_cache_loads(tmp_path, kind):
    stored(kind, tmp_path / "snapshot")
    (tmp_path / "blobs").mkdir()
    for index, path in enumerate([path for path in (tmp_path / "snapshot").rglob("*") if path.is_file()]):
        path.symlink_to(os.path.relpath(shutil.move(path, tmp_path / "blobs" / str(index)), path.parent))
    converts(kind, tmp_path / "snapshot")


@every_kind
def test_loading_makes_no_links(tmp_path, monkeypatch, kind):
    stored(kind, tmp_path / "model")
    folder = (tmp_path / "model").rename(tmp_path / "model [1]")
    for name in ("symlink", "link"):
        monkeypatch.delattr(os, name)
    converts(kind, folder)
