"""The benchmark's models that do more than run a network: audio, tables, detection and a decoding loop."""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from benchmarks.subjects import Subject, as_if_trained, integers, uniform


def keyword_spotter() -> Subject:
    mel = tf.signal.linear_to_mel_weight_matrix(40, 257, 16000, 20.0, 7600.0)
    stack = [layers.Conv2D(32, 3, 2, "same", activation="relu")]
    stack += [layers.SeparableConv2D(32, 3, padding="same", activation="relu") for _ in range(3)]
    stack += [layers.GlobalAveragePooling2D(), layers.Dense(12)]
    network = as_if_trained(keras.Sequential([keras.Input((None, 40, 1)), *stack]))

    def spot(audio: tf.Tensor) -> tf.Tensor:
        power = tf.abs(tf.signal.stft(audio, 400, 160, 512)) ** 2
        return network(tf.math.log(tf.matmul(power, mel) + 1e-6)[..., None])

    return Subject(spot, [[uniform((1, 16000))], [uniform((2, 7000))]], [[None, None]])


def tabular_ranker() -> Subject:
    cities = ["Oslo", "Lima", "Zürich", "東京"]
    city, item = keras.Input((1,), dtype="string", name="city"), keras.Input((1,), dtype="int64", name="item")
    numbers = keras.Input((6,), name="numbers")
    features = [
        layers.StringLookup(vocabulary=cities, output_mode="one_hot")(city),
        layers.Flatten()(layers.Embedding(101, 16)(layers.IntegerLookup(vocabulary=list(range(0, 700, 7)))(item))),
        layers.Normalization(mean=uniform((6,)), variance=uniform((6,), 0.5, 2))(numbers),
    ]
    x = layers.Concatenate()([ops.cast(feature, "float32") for feature in features])
    for width in (128, 64):
        x = layers.Dense(width, activation="relu")(x)
    model = as_if_trained(keras.Model([city, item, numbers], layers.Dense(1, activation="sigmoid")(x)))
    names = np.array([*cities, "elsewhere"], object)
    feeds = [[names[integers((n, 1), 0, 5)], integers((n, 1), 0, 30, np.int64), uniform((n, 6))] for n in (64, 1)]
    return Subject(model, feeds)


def detector() -> Subject:
    stack = [layers.Conv2D(width, 3, 2, "same", activation="leaky_relu") for width in (16, 32, 64, 64)]
    network = as_if_trained(keras.Sequential([keras.Input((160, 160, 3)), *stack, layers.Conv2D(7, 1)]))

    def detect(image: tf.Tensor) -> tuple[tf.Tensor, ...]:
        raw = tf.reshape(network(tf.image.resize(image, (160, 160)) / 32.0), [tf.shape(image)[0], -1, 7])
        centre, size = tf.sigmoid(raw[..., :2]), 0.3 * tf.sigmoid(raw[..., 2:4])
        boxes = tf.concat([centre - size, centre + size], -1)[:, :, None]
        return tuple(tf.image.combined_non_max_suppression(boxes, tf.sigmoid(raw[..., 4:]), 5, 10))

    feeds = [[integers(shape, 0, 256, np.uint8)] for shape in ((1, 240, 320, 3), (2, 100, 90, 3))]
    return Subject(detect, feeds, [[None, None, None, 3]])


def greedy_decoder() -> Subject:
    embed, mix, project = (tf.Variable(uniform(shape)) for shape in ((200, 64), (64, 64), (64, 200)))

    def generate(start: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        tokens = tf.TensorArray(tf.int32, size=0, dynamic_size=True)
        state, token = tf.zeros([tf.shape(start)[0], 64]), start
        for step in tf.range(steps):
            state = tf.tanh(0.1 * state @ mix + tf.gather(embed, token))
            token = tf.argmax(state @ project, -1, output_type=tf.int32)
            tokens = tokens.write(step, token)
            if tf.reduce_all(token == 0):
                break
        return tf.transpose(tokens.stack())

    feeds = [[integers((batch,), 1, 200), np.array(steps, np.int32)] for batch, steps in ((2, 50), (5, 3))]
    return Subject(generate, feeds, [[None], []])
