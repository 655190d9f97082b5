"""TensorFlow.js graph models, with TensorFlow as the oracle. `test_against_tfjs.py` runs the same in TensorFlow.js."""

import json

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import json_format
from typer.testing import CliRunner

import yobx
from tests.support import assert_same, floats, ports, run
from tests.tensorflow.loading.tfjs.graph_cases import GRAPH_CASES
from tests.tensorflow.loading.tfjs.support import edit, node, placeholder, signature_of, write_graph, write_nodes
from tests.tensorflow.tf1.support import frozen, network, old_session
from yobx.cli import app

X = floats(2, 3)


@pytest.mark.parametrize("name", GRAPH_CASES)
def test_a_graph_model_gives_its_answer(tmp_path, name):
    feeds, model = GRAPH_CASES[name](tmp_path / "model.json")
    converted = yobx.to_onnx(tmp_path)
    for feed in feeds:
        assert_same(run(converted.proto, *feed), [as_array(y) for y in model(*feed)], atol=1e-5)
    assert converted.verify(feeds).ok


def as_array(tensor):
    array = np.asarray(tensor)
    return np.vectorize(bytes.decode, [object])(array) if array.dtype == object else array


@pytest.fixture
def two_ways(tmp_path):
    nodes = [placeholder("a", -1, 3), placeholder("b", -1, 3), node("d", "Sub", "a", "b"), node("e", "Mul", "d", "w")]
    return write_nodes(tmp_path / "net.json", [*nodes, node("f", "Neg", "d")], {"w": X[0], "unread": X})


def names(converted):
    return list(ports(converted.proto.graph.input)), list(ports(converted.proto.graph.output))


def test_names_and_order_come_from_the_signature_that_tfjs_reads(two_ways):
    assert names(yobx.to_onnx(two_ways)) == (["a", "b"], ["e", "f"])
    signature = signature_of({"second": "b:0", "w:0": "w:0", "a:0": "a:0"}, {"z": "f:0", "y": "e"})
    converted = yobx.to_onnx(edit(two_ways, lambda document: document.update(signature=signature)))
    assert names(converted) == (["second", "a"], ["z", "y"])
    assert_same(run(converted.proto, X, X * X), [X - X * X, (X * X - X) * X[0]])
    edit(two_ways, lambda document: document.update(userDefinedMetadata={"signature": signature_of({}, {"d": "d"})}))
    assert names(yobx.to_onnx(two_ways)) == (["a", "b"], ["d"])


def test_the_commands_cut_a_graph_model(two_ways, tmp_path):
    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    listing = invoke("inspect", tmp_path, "--tensors")
    assert "a TensorFlow.js graph model" in listing
    assert "d:0 float32" in listing
    invoke("convert", two_ways, "-o", tmp_path / "m.onnx", "--inputs", "d[2,3]", "--outputs", "e")
    assert_same(run(str(tmp_path / "m.onnx"), X), [X * X[0]])


def test_a_placeholder_that_freezing_left_is_no_input(tmp_path):
    unused = "unused_control_flow_input_1"
    nodes = [placeholder("x", -1, 3), placeholder(unused), node("y", "Neg", "x", f"^{unused}")]
    signature = signature_of({"x": "x:0", f"{unused}:0": f"{unused}:0"}, {"y": "y:0"})
    assert_same(run(yobx.to_onnx(write_nodes(tmp_path / "m.json", nodes, {}, signature=signature)).proto, X), [-X])


def test_a_binary_graph_takes_its_weights_from_the_manifest_beside_it(tmp_path):
    with old_session() as session:
        image, _, scores = network()
        path = write_graph(tmp_path / "model.json", frozen(session, scores))
        want = session.run([scores], {image: (x := floats(2, 6, 6, 3))})
    document = json.loads(path.read_text())
    path.unlink()
    graph_def = json_format.ParseDict(document["modelTopology"], tf.compat.v1.GraphDef())
    (tmp_path / "tensorflowjs_model.pb").write_bytes(graph_def.SerializeToString())
    (tmp_path / "weights_manifest.json").write_text(json.dumps(document["weightsManifest"]))
    assert_same(run(yobx.to_onnx(tmp_path).proto, x), want)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("c", "Const"), node("y", "Add", "x", "c")], "no weight for the constant 'c'"),
        ([node("y", "Add", "x", "lost")], "reads 'lost', which it lacks"),
        ([node("y", "MyCustomOp", "x")], "MyCustomOp"),
        ([node("y", "_FusedMatMul", "x", "w", "w", fused_ops=["BiasAdd", "Mish"], num_args=1)], "_FusedMatMul"),
        ([node("text", "ReadFile", "path"), node("y", "StringToNumber", "text")], "not the model's own"),
    ],
)
def test_a_graph_is_refused_with_its_cause(tmp_path, nodes, message):
    weights = {"w": floats(3, 3), "path": str(tmp_path / "private.txt").encode()}
    path = write_nodes(tmp_path / "model.json", [placeholder("x", -1, 3), *nodes], weights)
    with pytest.raises(yobx.ConversionError, match=message):
        yobx.to_onnx(path, outputs=["y"])
