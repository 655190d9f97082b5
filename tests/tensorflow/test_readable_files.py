"""A converted file names its weights and nodes after the model, and holds nothing of the machine."""

import getpass

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import yobx
from tests.support import ROOT, all_nodes, assert_same, floats, run


def nodes_by_type(model):
    return {node.op_type: node for node in all_nodes(model.graph)}


def test_weights_and_fused_nodes_are_named_after_their_layers():
    y = x = keras.Input((4, 4, 2))
    for layer in (
        layers.ZeroPadding2D(),
        layers.Conv2D(3, 3, use_bias=False, name="conv"),
        layers.BatchNormalization(),
        layers.PReLU(shared_axes=[1, 2], name="prelu"),
        layers.Conv2DTranspose(3, 1, name="up"),
        layers.Reshape((16, 3)),
        layers.LayerNormalization(name="norm"),
        layers.GRU(2, name="gru"),
    ):
        y = layer(y)
    model = keras.Model(x, y, name="net")
    model.set_weights([floats(*w.shape, low=0.1, high=0.9, seed=i) for i, w in enumerate(model.get_weights())])
    proto = yobx.to_onnx(model).proto
    nodes = nodes_by_type(proto)
    assert nodes["Conv"].input[1:] == ["conv/kernel", "conv/bias"]
    assert nodes["ConvTranspose"].input[1:] == ["up/kernel", "up/bias"]
    assert nodes["LayerNormalization"].input[1:] == ["norm/gamma", "norm/beta"]
    assert nodes["GRU"].input[1:4] == [f"gru/gru_cell/{name}" for name in ("kernel", "recurrent_kernel", "bias")]
    assert "prelu/alpha" in {tensor.name for tensor in proto.graph.initializer}
    assert (nodes["Conv"].name, nodes["LayerNormalization"].name) == (
        "net/conv/convolution",
        "net/norm/LayerNormalization",
    )
    for batch in (1, 3):
        assert_same(run(proto, floats(batch, 4, 4, 2)), [model(floats(batch, 4, 4, 2))], atol=1e-4)


def test_the_constants_of_a_frozen_graph_keep_their_names(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 3], name="x")
        y = tf.matmul(x, tf.constant(floats(2, 3), name="fc/weights"), transpose_b=True)
        tf.add(y, tf.constant(0.5, shape=[2], name="fc/biases"), name="y")
    (tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    proto = yobx.to_onnx(tmp_path / "frozen.pb").proto
    assert {tensor.name for tensor in proto.graph.initializer} == {"fc/weights", "fc/biases"}


def test_nothing_of_the_machine_or_the_process_enters_the_file(tmp_path):
    def convert(folder):
        module, scale = tf.Module(), tf.constant(floats(3))
        module.bias = tf.Variable(floats(3, seed=1))

        @tf.function(input_signature=[tf.TensorSpec([None, 3])])
        def serve(x):
            tf.debugging.assert_less(x, np.float32(100), message=__file__)
            return tf.cond(x[0, 0] > 0, tf.function(lambda: x * scale), lambda: x + module.bias)

        tf.saved_model.save(module, str(folder), serve)
        return [yobx.to_onnx(source).proto.SerializeToString() for source in (serve, folder)]

    files = convert(tmp_path / "one")
    assert files == convert(tmp_path / "other")
    for trace in (tmp_path.name, str(ROOT), f"/{getpass.getuser()}/", ".py", "__inference"):
        assert not any(trace.encode() in file for file in files)
