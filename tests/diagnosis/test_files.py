"""The diagnosis of edited files and of other converters' files, whose values must be paired by their contents."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import torch

import yobx
from tests.diagnosis.support import assert_case_reproduces, assert_divergence, cnn, transformer, wrong_in
from tests.support import all_nodes, floats, ints
from tests.torch.oracle import alive, rand

IMAGES, ROWS = [[floats(2, 6, 6, 3)]], [tf.TensorSpec([None, 3], name="x")]


def nodes(model, op_type):
    return [node for node in all_nodes(model.graph) if node.op_type == op_type]


def anonymous(model):
    model.producer_name = "another"
    for number, node in enumerate(all_nodes(model.graph)):
        node.name = f"n{number}"
    return model


def scale_weight(model, name, factor):
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * np.float32(factor), name))


@pytest.mark.parametrize("block", range(3))
def test_a_wrong_node(block, tmp_path):
    file = anonymous(yobx.to_onnx(model := cnn()).proto)
    nodes(file, "Tanh")[block].op_type = "Sin"
    report = yobx.verify(model, file, feeds=IMAGES)
    found = assert_divergence(report, "file", "Tanh", f"act{block}")
    assert (found.fused_with, found.nodes) == ([], [f"Sin '{nodes(file, 'Sin')[0].name}'"])
    assert "(another)" in found.explanation
    assert "head" in report.layers[-1].path
    assert_case_reproduces(report, tmp_path, most_nodes=2)


def test_a_wrong_weight_names_the_ops_that_are_fused(tmp_path):
    file = yobx.to_onnx(model := cnn()).proto
    scale_weight(file, nodes(file, "Conv")[1].input[1], 1.01)
    report = yobx.verify(model, file, feeds=IMAGES)
    found = assert_divergence(report, "file", "Conv2D", "conv1")
    assert {op.split("/")[1][:5] for op in found.fused_with} == {"conv1", "norm1"}
    assert_case_reproduces(report, tmp_path, most_nodes=2)


def test_a_source_that_was_trained_further():
    converted = yobx.to_onnx(model := cnn())
    model.get_layer("conv2").kernel.assign_add(floats(3, 3, 6, 6) / 9)
    assert (
        "weights that have changed"
        in assert_divergence(converted.verify(IMAGES), "file", "Conv2D", "conv2").explanation
    )


def transformer_report(layer, op_type):
    file = anonymous(yobx.to_onnx(model := transformer(), extra_converters=wrong_in(layer, op_type)).proto)
    return yobx.verify(model, file, feeds=[[ints(2, 5, low=0, high=30)]])


def test_in_a_transformers_normalization():
    assert_divergence(transformer_report("norm1", "Rsqrt"), "file", "Mean", "norm1")


def test_in_a_transformers_dense_layer():
    # Which op multiplies depends on the version of Keras.
    graph = tf.function(keras.layers.Dense(2)).get_concrete_function(tf.TensorSpec([None, None, 2])).graph
    (product,) = {op.type for op in graph.get_operations() if "MatMul" in op.type}
    assert_divergence(transformer_report("dense2", product), "file", product, "dense2")


def test_extra_nodes_between_two_ops():
    file = yobx.to_onnx(model := cnn(), extra_converters=wrong_in("act1", "Tanh")).proto
    assert assert_divergence(yobx.verify(model, file, feeds=IMAGES), "file", "Tanh", "act1").fused_with == []
    found = assert_divergence(yobx.verify(model, anonymous(file), feeds=IMAGES), "file", "Tanh", "act1")
    assert (len(found.nodes), found.fused_with) == (1, ["AddV2 at net/add1/Add"])


def test_a_file_from_yobx_is_traced_to_the_converter_that_is_given():
    converters = wrong_in("conv1", "BiasAdd")
    file = yobx.to_onnx(model := cnn(), extra_converters=converters).proto
    assert_divergence(
        yobx.verify(model, file, feeds=IMAGES, extra_converters=converters), "converter", "BiasAdd", "conv1"
    )
    assert_divergence(yobx.verify(model, file, feeds=IMAGES), "file", "Conv2D", "conv1")


def test_in_a_loop():
    def function(x):
        for _ in tf.range(tf.shape(x)[0]):
            x = tf.cos(tf.tanh(x) * 2)
        return x

    file = anonymous(yobx.to_onnx(function, ROWS).proto)
    nodes(file, "Tanh")[0].op_type = "Sin"
    assert assert_divergence(yobx.verify(function, file), "file", "Tanh", "while/").iterations == (0,)


def test_a_size_that_agrees_does_not_show_that_its_tensor_is_right():
    def function(x):
        y = tf.tanh(x)
        return tf.cos(tf.exp(y) + tf.sin(tf.range(tf.cast(tf.shape(y)[0], tf.float32)))[:, None])

    file = anonymous(yobx.to_onnx(function, ROWS, skip_passes=["sizes"]).proto)
    nodes(file, "Tanh")[0].op_type = "Sin"
    nodes(file, "Shape")[0].input[0] = nodes(file, "Sin")[0].output[0]
    assert assert_divergence(yobx.verify(function, file), "file", "Tanh").fused_with == []


def test_a_wrong_order_of_axes():
    def function(x):
        return tf.tanh(tf.transpose(tf.sin(x), [1, 2, 0]) @ floats(4, 2))

    file = anonymous(yobx.to_onnx(function, [tf.TensorSpec([4, 4, 4])], skip_passes=["layout"]).proto)
    nodes(file, "Transpose")[0].attribute[0].ints[:] = [1, 0, 2]
    assert_divergence(yobx.verify(function, file), "file", "Transpose")
    nodes(file, "Transpose")[0].attribute[0].ints[:] = [2, 1, 0]
    assert "order of axes" in yobx.verify(function, file).divergence.explanation


def test_outputs_in_another_order():
    file = yobx.to_onnx(lambda x: (tf.cos(x), tf.sin(x)), ROWS, output_names=["a", "b"]).proto
    report = yobx.verify(lambda x: (tf.sin(x), tf.cos(x)), file)
    assert "another order: it returns this value as 'b'" in report.divergence.explanation


def test_an_output_that_no_op_of_the_source_computes():
    file = anonymous(yobx.to_onnx(torch.sin, rand(3)).proto)
    found = yobx.verify(lambda x: x, file, rand(3)).divergence
    assert (found.cause, found.op_type) == ("file", None)


def test_a_pytorch_module_at_sizes_that_only_the_file_declares():
    nn = torch.nn
    module = alive(nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(2), nn.Softsign(), nn.AdaptiveAvgPool1d(1)))
    file = anonymous(yobx.to_onnx(module, rand(2, 3, 8, 8), dynamic_shapes=[{0: "n", 2: "h"}]).proto)
    nodes(file, "Tanh")[0].op_type = "Sin"
    report = yobx.verify(module, file, rand(2, 3, 8, 8), feeds=[[floats(3, 3, 5, 8)]])
    assert_divergence(report, "file", "aten.tanh.default", "1/")


@pytest.mark.slow
@pytest.mark.parametrize("opset", [11, 18])
def test_a_file_from_tf2onnx(opset):
    import tf2onnx

    model, specs = cnn(), [tf.TensorSpec([None, None, None, 3], name="image")]
    file, _ = tf2onnx.convert.from_function(tf.function(lambda x: model(x)), specs, opset=opset)
    assert yobx.verify(model, file, locate=True).layers
    nodes(file, "Tanh")[1].op_type = "Sin"
    assert_divergence(yobx.verify(model, file), "file", "Tanh", "act1")
