"""`verify` runs channels-first ops with TensorFlow's channels-last kernels, which every CPU has."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.parity.support import against, assert_tells_apart, spec
from tests.support import floats

PADS = [[0, 0], [0, 0], [1, 2], [0, 1]]
OPS = {
    "convolution": lambda x: tf.nn.conv2d(x, floats(3, 2, 4, 5), [2, 1], PADS, "NCHW"),
    "dilated": lambda x: tf.nn.conv2d(x, floats(3, 2, 4, 5), 1, "SAME", "NCHW", [1, 1, 2, 3]),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, floats(3, 2, 4, 2), [1, 1, 2, 2], "SAME", "NCHW"),
    "transposed": lambda x: tf.nn.conv2d_transpose(x, floats(3, 2, 5, 4), [2, 5, 12, 8], [2, 1], data_format="NCHW"),
    "max_pool": lambda x: tf.nn.max_pool2d(x, [3, 2], [2, 1], "SAME", "NCHW"),
    "max_pool_v2": lambda x: tf.raw_ops.MaxPoolV2(
        input=x, ksize=[1, 1, 3, 2], strides=[1, 1, 2, 1], padding="VALID", data_format="NCHW"
    ),
    "average_pool": lambda x: tf.nn.avg_pool2d(x, [3, 2], [2, 1], "VALID", "NCHW"),
    "volume": lambda x: tf.nn.max_pool3d(x[..., None], [3, 2, 1], [2, 1, 1], "SAME", "NCDHW"),
    "convolution_3d": lambda x: tf.nn.conv3d(x[..., None], floats(3, 2, 1, 4, 5), [1, 1, 2, 1, 1], "SAME", "NCDHW"),
    "depth_to_space": lambda x: tf.nn.depth_to_space(x, 2, "NCHW"),
    "space_to_depth": lambda x: tf.nn.space_to_depth(x, 2, "NCHW"),
}
IMAGE = [spec(2, 4, 6, 8)]


@pytest.mark.parametrize("name", OPS)
def test_a_channels_first_op_is_checked(name):
    assert_tells_apart(OPS[name], lambda x: OPS[name](x[:, :, ::-1]), IMAGE)


def test_it_gives_what_the_channels_last_op_gives():
    def channels_last(x):
        y = tf.nn.conv2d(
            tf.transpose(x, [0, 2, 3, 1]), floats(3, 2, 4, 5), [2, 1], np.take(PADS, [0, 2, 3, 1], 0).tolist()
        )
        return tf.transpose(y, [0, 3, 1, 2])

    assert against(OPS["convolution"], channels_last, IMAGE).ok


def test_a_frozen_graph_is_checked_without_onednn(tmp_path):
    function = tf.function(lambda x: OPS["max_pool"](OPS["convolution"](x))).get_concrete_function(*IMAGE)
    (tmp_path / "graph.pb").write_bytes(function.graph.as_graph_def().SerializeToString())
    command = [sys.executable, "-m", "yobx", "convert", tmp_path / "graph.pb", "-o", tmp_path / "graph.onnx"]
    result = subprocess.run(command, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}, capture_output=True, text=True)
    assert "Parity: matches the source" in result.stdout, result.stderr
    assert yobx.verify(tmp_path / "graph.pb", tmp_path / "graph.onnx").ok
