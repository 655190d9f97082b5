"""A file that holds no model, or too large a model, is refused with the cause, and an earlier output is kept."""

import gzip
import pickle
import shutil
from pathlib import Path

import h5py
import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from typer.testing import CliRunner

import yobx
from tests.tensorflow.tf1.support import frozen, network, old_session, v1
from yobx.cli import app
from yobx.frontend.identification import identify

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
CAUSES = {
    **dict.fromkeys(
        ("half.keras", "half.h5", "half.pb", "half.pbtxt", "half_graph", "half_data"), "cut short or damaged"
    ),
    **dict.fromkeys(("m.weights.h5", "old_weights.h5", "ckpt", "ckpt.index", "m.npz", "m.safetensors"), "only weights"),
    **dict.fromkeys(("pointer.h5", "pointer_graph", "pointer_data"), "git lfs pull"),
    **dict.fromkeys(("web", "web/model.json"), "TensorFlow.js"),
    **dict.fromkeys(("saved.zip", "m.gz"), "unpack it"),
    **dict.fromkeys(("notes.pb", "picture.keras"), "is not a model that yobx reads"),
    "empty.keras": "is empty",
    "no_variables": "variables are missing",
    "lite.pb": "cut short or damaged",
    "page.h5": "web page",
    "layers.json": "no weights",
    "m.onnx": "ONNX model already",
    "m.pkl": "pickle",
    "versions": "choose one of",
    "nothing": "holds no saved_model.pb",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root := tmp_path_factory.mktemp("bad"))
        model = keras.Sequential([keras.Input((30,)), keras.layers.Dense(20)])
        for name in ("m.keras", "m.h5"):
            model.save(name)
        model.save_weights("m.weights.h5")
        model.export("saved", verbose=False)
        tf_keras.Sequential([tf_keras.layers.Dense(2, input_shape=[3])]).save_weights("old_weights.h5")
        tf.train.Checkpoint(weight=tf.Variable(1.0)).write("ckpt")
        np.savez("m.npz", np.ones(3))
        onnx.save(yobx.to_onnx(model).proto, "m.onnx")
        shutil.make_archive("saved", "zip", "saved")
        for name in ("half_graph", "half_data", "pointer_graph", "pointer_data", "no_variables", "versions/1"):
            shutil.copytree("saved", name)
        shutil.rmtree("no_variables/variables")
        with old_session() as session:
            graph_def = frozen(session, network()[2])
        data = "variables/variables.data-00000-of-00001"
        whole = {"half.pb": graph_def.SerializeToString(), "half.pbtxt": str(graph_def).encode()}
        whole |= {name: Path(name.replace("half", "m")).read_bytes() for name in ("half.keras", "half.h5")}
        whole |= {name: Path(name).read_bytes() for name in ("half_graph/saved_model.pb", f"half_data/{data}")}
        contents = {name: x[: len(x) // 2] for name, x in whole.items()} | {
            **dict.fromkeys(("pointer.h5", "pointer_graph/saved_model.pb", f"pointer_data/{data}"), POINTER),
            "empty.keras": b"",
            "lite.pb": b"\x1c\0\0\0TFL3" + bytes(64),
            "web/model.json": b'{"format": "graph-model", "modelTopology": {}}',
            "page.h5": b"\n<!DOCTYPE html><html>404</html>",
            "layers.json": model.to_json().encode(),
            "notes.pb": b"Remember to train the model.\n",
            "picture.keras": b"\x89PNG\r\n\x1a\n" + bytes(20),
            "m.safetensors": (2).to_bytes(8, "little") + b'{"',
            "m.gz": gzip.compress(b"model"),
            "m.pkl": pickle.dumps([1]),
            "nothing/README": b"",
        }
        for name, content in contents.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(content)
    return root


@pytest.mark.parametrize("name", CAUSES)
def test_a_bad_file_gets_its_cause(folder, tmp_path, name):
    (output := tmp_path / "out.onnx").write_text("earlier")
    result = CliRunner().invoke(app, ["convert", str(folder / name), "-o", str(output)], catch_exceptions=False)
    assert result.exit_code == 1
    assert CAUSES[name] in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def graph_of(function):
    with tf.Graph().as_default() as graph:
        tf.identity(function(v1.placeholder(tf.float32, [], "x")), "y")
    return graph.as_graph_def()


@pytest.mark.parametrize("dtype", [tf.float32, tf.string])
def test_a_constant_expands_only_so_far(dtype):
    graph_def = graph_of(lambda x: tf.constant("a" if dtype == tf.string else 1.0, dtype, [2], "big"))
    graph_def.node[1].attr["value"].tensor.tensor_shape.dim[0].size = 1 << 40
    with pytest.raises(yobx.ConversionError, match=r"'big' would expand by .* limit is 2 GiB"):
        yobx.to_onnx(graph_def, outputs=["y"])


def test_a_fill_expands_only_so_far(tmp_path):
    function = tf.function(lambda x: tf.reduce_sum(tf.fill([1 << 20, 1 << 20], x)))
    tf.saved_model.save(tf.Module(), str(tmp_path), function.get_concrete_function(tf.TensorSpec([])))
    with pytest.raises(yobx.ConversionError, match="would expand"):
        yobx.to_onnx(tmp_path)


@pytest.mark.parametrize(
    ("depth", "calls", "is_cycle", "message"),
    [(2000, 1, False, "more than 50 deep"), (40, 2, False, "more than 1,000,000 ops"), (3, 1, True, "calls itself")],
)
def test_functions_nest_and_multiply_only_so_far(depth, calls, is_cycle, message):
    graph_def = graph_of(tf.tanh)
    graph_def.node[1].op = "f0"
    for level in range(depth):
        function = graph_def.library.function.add()
        function.signature.name = f"f{level}"
        for index in range(calls):
            function.node_def.add(
                name=f"n{index}", op=f"f{level + 1}" if level + 1 < depth else "f0" if is_cycle else "Tanh"
            )
    with pytest.raises(yobx.ConversionError, match=message):
        yobx.to_onnx(graph_def)


def test_branches_nest_only_so_deep():
    def nested(x):
        for step in range(60):
            x = tf.raw_ops.Switch(data=x, pred=x > step)[1]
        return x

    with pytest.raises(yobx.ConversionError, match="more than 50 deep"):
        yobx.to_onnx(graph_of(nested), outputs=["y"])


def test_a_placeholder_of_a_negative_size_is_refused():
    with tf.Graph().as_default() as graph:
        tf.abs(v1.placeholder(tf.float32, [2, 3], "x"))
    graph_def = graph.as_graph_def()
    graph_def.node[0].attr["shape"].shape.dim[1].size = -7
    with pytest.raises(yobx.ConversionError, match="negative size"):
        yobx.to_onnx(graph_def)


def test_damage_deep_in_an_hdf5_file_is_found_before_it_is_loaded(tmp_path):
    with h5py.File(path := tmp_path / "model.h5", "w") as file:
        file.attrs["model_config"] = "{}"
        file.create_group("first")
        file.create_group("last").attrs["names"] = "x" * 10_000  # HDF5 puts such a long text in a separate heap.
    identify(path)
    before, _, after = path.read_bytes().rpartition(b"GCOL")
    assert b"GCOL" in before
    path.write_bytes(before + b"????" + after)
    with pytest.raises(yobx.ConversionError, match="cut short or damaged"):
        identify(path)
