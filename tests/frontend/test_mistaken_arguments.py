import json

import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import assert_same, floats, run
from tests.tflite.support import single_op, tensor


def test_a_shard_points_to_its_model(tmp_path):
    (tmp_path / "group1-shard1of1").write_bytes(b"\x0a" * 16)
    (tmp_path / "broken.json").write_text('{"modelTopology"')
    (tmp_path / "model.json").write_text(json.dumps({"weightsManifest": [{"paths": ["group1-shard1of1"]}]}))
    with pytest.raises(yobx.ConversionError, match=r"give \S+model\.json as the source"):
        yobx.to_onnx(tmp_path / "group1-shard1of1")


def test_swapped_arguments_and_a_shape_of_another_rank(tmp_path):
    (source := tmp_path / "m.tflite").write_bytes(single_op("NEG", [tensor((1, 2), name="x")], tensor((1, 2))))
    yobx.to_onnx(source).save(model := tmp_path / "m.onnx")
    with pytest.raises(yobx.ConversionError, match="swapped"):
        yobx.verify(model, source)
    with pytest.raises(yobx.ConversionError, match="'x' has 2 axes, and the shape that is given for it has 3"):
        yobx.to_onnx(source, dynamic_shapes={"x": [1, 2, 3]})


def test_an_axis_that_a_graph_reshapes_to_a_fixed_size_cannot_be_made_dynamic():
    def graph(sizes):
        with tf.Graph().as_default() as made:
            tf.reshape(tf.sin(tf.compat.v1.placeholder(tf.float32, [1, 4, 3], "x")), sizes, "y")
        return made.as_graph_def()

    with pytest.raises(yobx.ConversionError, match=r"axis 0 of 'x' cannot be dynamic.*\[1, 12\] at y") as caught:
        yobx.to_onnx(graph([1, 12]), dynamic_shapes={"x": {0: "batch"}})
    assert caught.value.remedy == {"dynamic_shapes": {"x": [1, 4, 3]}}
    model, x = yobx.to_onnx(graph([-1, 12]), dynamic_shapes={"x": {0: "batch"}}).proto, floats(2, 4, 3)
    assert_same(run(model, x), [np.sin(x).reshape(2, 12)])
