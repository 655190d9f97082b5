"""Keras 2 models that TensorFlow.js can load, each with its feeds."""

import numpy as np
import tf_keras
from tf_keras import layers as L

from tests.support import floats

IMAGES = [[floats(1, 6, 7, 3)], [floats(2, 6, 7, 3)]]
STEPS = [[floats(1, 5, 3)], [floats(3, 5, 3)]]
#: The zeros are masked.
TOKENS = [[np.float32([[3, 1, 0, 0, 0]])], [np.float32([[0, 0, 2, 0, 4], [0, 0, 0, 0, 0], [1, 2, 3, 4, 1]])]]


def chain(feeds, *layers):
    return tf_keras.Sequential([tf_keras.Input(feeds[0][0].shape[1:]), *layers]), feeds


def functional(feeds, function):
    inputs = [tf_keras.Input(x.shape[1:]) for x in feeds[0]]
    return tf_keras.Model(inputs, function(*inputs)), feeds


def masked():
    return L.Embedding(5, 3, mask_zero=True)


def nested_and_shared(x):
    """Two layers have names that begin alike, and a frozen one changes the order of the inner model's weights."""
    inner, _ = functional(IMAGES, lambda x: L.BatchNormalization(name="a/b")(L.Conv2D(3, 1, name="a")(x)))
    inner.layers[1].trainable = False
    shared = L.Dense(2, name="b")
    return [shared(inner(inner(x))), shared(L.DepthwiseConv2D(2)(x))]


def decoder(tokens, x):
    _, *state = L.LSTM(3, return_state=True)(L.Masking()(x))
    return L.LSTM(3, return_sequences=True)(masked()(tokens), initial_state=state)


#: The models for which Keras and TensorFlow.js agree.
ALIKE = {
    "nested_and_shared": lambda: functional(IMAGES, nested_and_shared),
    "wrappers": lambda: chain(
        STEPS,
        L.Bidirectional(L.GRU(3, reset_after=False, return_sequences=True), "sum"),
        L.TimeDistributed(L.Dense(3, "hard_sigmoid")),
        L.SimpleRNN(3),
    ),
}
#: The models for which they differ. Only TensorFlow.js can tell the right answer.
DIFFERENT = {
    "bilinear_upsampling": lambda: chain(IMAGES, L.UpSampling2D((2, 3), interpolation="bilinear")),
    "relu_slope": lambda: chain(STEPS, L.ReLU(1.5, negative_slope=0.3, threshold=0.5)),
    "dilated_depthwise": lambda: chain(IMAGES, L.DepthwiseConv2D(3, padding="same", dilation_rate=2)),
    "output_padding": lambda: chain(IMAGES, L.Conv2DTranspose(2, 3, 2, output_padding=1)),
    "kept_axes": lambda: chain(IMAGES, L.GlobalAveragePooling2D(keepdims=True), L.Dense(2)),
    "training": lambda: functional(
        STEPS, lambda x: L.Dropout(0.5)(L.BatchNormalization()(x, training=True), training=True)
    ),
    "masked_mean": lambda: chain(TOKENS, masked(), L.GlobalAveragePooling1D()),
    "masked_both_ways": lambda: chain(TOKENS, masked(), L.Bidirectional(L.LSTM(2, return_sequences=True))),
    "masked_from_a_state": lambda: functional([[*x, *y] for x, y in zip(TOKENS, STEPS, strict=True)], decoder),
    "small_cosine": lambda: functional([[floats(2, 3) / 1e4, floats(2, 3, seed=1)]], lambda *xs: L.Dot(1, True)(xs)),
    "mixed_precision": lambda: chain(STEPS, L.Dense(8, dtype="mixed_float16"), L.Dense(2)),
}
