"""Models whose files do less arithmetic than they do."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.passes.savings.test_savings import products
from tests.support import floats, nested_op_counts
from tests.tensorflow.oracle import Case, check, randomised


@pytest.mark.parametrize("position", [0, -1])
def test_a_transformer_computes_only_the_position_that_is_read(position):
    x = keras.Input((None, 6))
    y = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=position == -1))
    y = layers.Dense(9)(y + layers.Dense(6)(layers.Dense(12, activation="gelu")(y)))
    model, feeds = randomised(keras.Model(x, y[:, position])), [[floats(2, 5, 6)], [floats(3, 2, 6)]]
    proto = check(Case(lambda x: model(x), feeds, atol=1e-5)).proto
    assert sum(shape[1] == 5 for shape in products(proto, *feeds[0])) == 2  # The keys and the values.


@pytest.mark.parametrize(
    ("update", "is_guarded"), [(tf.tanh, False), (lambda x: 1e20 * x, True)], ids=["tanh", "grows"]
)
def test_a_decoder_whose_state_is_bounded_needs_no_guard_for_nan(update, is_guarded):
    embed, mix, project = (tf.constant(floats(*shape)) for shape in ((7, 4), (4, 4), (4, 7)))

    def decode(token, steps):
        def step(token, state):
            state = update(state @ mix + tf.gather(embed, token))
            return tf.argmax(state @ project, -1, output_type=tf.int32), state

        start = token, tf.zeros([tf.shape(token)[0], 4])
        return tf.while_loop(lambda *_: True, step, start, maximum_iterations=steps)[0]

    feeds = [[np.int32([1, 5]), np.int32(5)], [np.int32([2, 0, 6]), np.int32(1)]]
    assert bool(nested_op_counts(check(Case(decode, feeds)).proto)["IsNaN"]) == is_guarded
