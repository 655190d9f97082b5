"""Converters write plain ONNX. What onnxruntime needs beyond that comes from its target alone."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import yobx
from tests.support import assert_same, floats, nested_op_counts, run, run_by_specification
from yobx.targets import ONNXRUNTIME

PLAIN = ONNXRUNTIME.without_workarounds()
LARGE = np.array([[2**31 - 1, 7, 2**30], [-3, 2**29, 5]], np.int32)
WITH_NAN = np.array([[1, np.nan, 3], [np.nan, -1, 2]], np.float32)

#: A function, the one node that it is by the specification, and an input that onnxruntime's kernel gets wrong.
ONE_NODE = {
    "sum": (lambda x: tf.reduce_sum(x, 1), "ReduceSum", LARGE),
    "product": (lambda x: tf.reduce_prod(x, 1), "ReduceProd", LARGE),
    "power": (lambda x: x**3, "Pow", LARGE.astype(np.int64)),
    "remainder": (lambda x: tf.truncatemod(x, 10), "Mod", LARGE.astype(np.int64) * 2**31 + 1),
    "maximum": (lambda x: tf.reduce_max(x, 1), "ReduceMax", WITH_NAN),
    "mean": (lambda x: tf.reduce_mean(x, 1), "ReduceMean", floats(2, 0)),
}


@pytest.mark.parametrize(("function", "op_type", "x"), ONE_NODE.values(), ids=ONE_NODE)
def test_an_op_is_one_node_until_the_target_guards_it(function, op_type, x):
    spec, want = [tf.TensorSpec([None, None], x.dtype)], [function(tf.constant(x))]
    plain = yobx.to_onnx(function, spec, target=PLAIN).proto
    assert nested_op_counts(plain) == {op_type: 1}
    assert_same(run_by_specification(plain, x), want)
    assert_same(run(yobx.to_onnx(function, spec).proto, x), want)


def test_a_keras_lstm_has_no_if_without_the_workarounds():
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.LSTM(4)])
    plain = yobx.to_onnx(model, target=PLAIN).proto
    counts = nested_op_counts(plain)
    assert (counts["LSTM"], counts["If"], counts["Loop"], counts["Pad"]) == (1, 0, 0, 0)
    assert nested_op_counts(yobx.to_onnx(model).proto)["If"] == 1
    for x in (floats(1, 2, 3), floats(3, 7, 3)):
        assert_same(run(plain, x), [model(x)])


@pytest.mark.parametrize(
    ("module", "shape"), [(torch.nn.LSTM(3, 4), (5, 2, 3)), (torch.nn.MaxPool2d(2), (1, 3, 6, 6))], ids=["lstm", "pool"]
)
def test_a_pytorch_layer_has_no_if_without_the_workarounds(module, shape):
    converted = yobx.to_onnx(module.eval(), torch.from_numpy(floats(*shape)), target=PLAIN)
    assert "If" not in nested_op_counts(converted.proto)
    assert converted.verify().ok


def test_a_target_owns_its_opsets_and_its_load_check():
    def refuse_relu(model):
        if any(node.op_type == "Relu" for node in model.skeleton.graph.node):
            raise yobx.ConversionError("this runtime has no Relu")
        return ["loaded"]

    target = replace(PLAIN, name="small", default_opset=14, opsets=lambda: range(13, 16), check_load=refuse_relu)
    spec = [tf.TensorSpec([3])]
    converted = yobx.to_onnx(tf.abs, spec, target=target)
    assert (converted.proto.opset_import[0].version, converted.warnings) == (14, ["loaded"])
    with pytest.raises(yobx.ConversionError, match="choose 13 to 15"):
        yobx.to_onnx(tf.abs, spec, target=target, opset=20)
    with pytest.raises(yobx.ConversionError, match="has no Relu"):
        yobx.to_onnx(tf.nn.relu, spec, target=target)


def test_an_unknown_target_is_refused():
    with pytest.raises(yobx.ConversionError, match="no target 'abacus'; choose one of onnxruntime, portable"):
        yobx.to_onnx(tf.abs, [tf.TensorSpec([3])], target="abacus")
