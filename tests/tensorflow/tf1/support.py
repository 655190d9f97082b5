"""Graphs as TensorFlow 1 built them, with a session as the oracle."""

from contextlib import contextmanager

import tensorflow as tf

from tests.support import floats

v1 = tf.compat.v1


@contextmanager
def old_session():
    """Yields a session in which branches and loops are Switch and Merge ops, and a TensorArray is a TensorArrayV3."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            yield session
    finally:
        v1.enable_control_flow_v2()


def weight(name, *shape, is_resource=False):
    values = floats(*shape, low=-0.5, high=0.5, seed=name)
    return v1.get_variable(name, initializer=lambda *_, **__: values, shape=shape, use_resource=is_resource)


def frozen(session, *outputs):
    session.run(v1.global_variables_initializer())
    return v1.graph_util.convert_variables_to_constants(session, session.graph_def, [y.op.name for y in outputs])


def network(is_resource=False):
    """Builds a small classifier, and returns its tensors `image`, `features` and `scores`."""
    image = v1.placeholder(tf.float32, [None, 6, 6, 3], "image")
    features = tf.tanh(
        tf.nn.conv2d(image, weight("filters", 3, 3, 3, 4, is_resource=is_resource), 1, "SAME"), "features"
    )
    logits = tf.reduce_mean(features, [1, 2]) @ weight("dense", 4, 5, is_resource=is_resource)
    return image, features, tf.nn.softmax(logits, name="scores")


class Cell:
    def __init__(self, name, is_block=False):
        self.state_size, self.output_size, self._is_block = (3, 3), 3, is_block
        self._weights, self._bias = weight(f"{name}_kernel", 7, 12), weight(f"{name}_bias", 12)

    def zero_state(self, batch, dtype):
        return (tf.zeros([batch, 3]),) * 2

    def __call__(self, x, state):
        cell, h = state
        if self._is_block:
            peepholes = dict.fromkeys(("wci", "wcf", "wco"), tf.zeros([3]))
            out = tf.raw_ops.LSTMBlockCell(x=x, cs_prev=cell, h_prev=h, w=self._weights, b=self._bias, **peepholes)
            return out.h, (out.cs, out.h)
        i, j, f, o = tf.split(tf.nn.bias_add(tf.concat([x, h], 1) @ self._weights, self._bias), 4, 1)
        cell = cell * tf.sigmoid(f + 1) + tf.sigmoid(i) * tf.tanh(j)
        h = tf.tanh(cell) * tf.sigmoid(o)
        return h, (cell, h)
