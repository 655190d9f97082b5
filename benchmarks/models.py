"""The benchmark's models, built without downloads and with weights that keep activations alive."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from keras import applications, layers, ops

from benchmarks import large_models, pipelines
from benchmarks.subjects import Subject, as_if_trained, integers, seeded, uniform


def application(factory: Callable[..., keras.Model], brightest: float = 1.0) -> Subject:
    model = factory(weights=None, classifier_activation=None, input_shape=(224, 224, 3))
    as_if_trained(model, uniform((4, 224, 224, 3), 0, brightest))
    return Subject(model, [[uniform((batch, 224, 224, 3), 0, brightest)] for batch in (1, 2)])


def unet() -> Subject:
    x = image = keras.Input((None, None, 3), name="image")
    skips = []
    for width in (16, 32, 64):
        x = layers.Conv2D(width, 3, padding="same")(x)
        skips.append(layers.Activation("silu")(layers.GroupNormalization(8)(x)))
        x = layers.MaxPooling2D()(skips[-1])
    for depth, skip in enumerate(reversed(skips)):
        width = skip.shape[-1]
        up = layers.UpSampling2D() if depth % 2 else layers.Conv2DTranspose(width, 3, 2, "same")
        x = layers.Conv2D(width, 3, padding="same")(layers.Concatenate()([up(x), skip]))
        x = layers.ReLU()(layers.BatchNormalization()(x))
    model = as_if_trained(keras.Model(image, layers.Conv2D(4, 1, activation="softmax")(x)), uniform((2, 64, 64, 3)))
    return Subject(model, [[uniform((1, 128, 128, 3))], [uniform((2, 64, 96, 3))]])


class Positions(layers.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight((512, shape[-1]), "random_normal", name="table")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + self.table[: ops.shape(x)[1]]

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape


def transformer(x: keras.KerasTensor, depth: int, heads: int, **masking: object) -> keras.KerasTensor:
    width = x.shape[-1]
    x = Positions()(x)
    for _ in range(depth):
        attended = layers.MultiHeadAttention(heads, width // heads)(x, x, **masking)
        x = layers.LayerNormalization(epsilon=1e-6)(x + attended)
        hidden = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization(epsilon=1e-6)(x + layers.Dense(width)(hidden))
    return x


def text_encoder() -> Subject:
    tokens, mask = (keras.Input((None,), dtype="int32", name=name) for name in ("tokens", "mask"))
    visible = ops.expand_dims(ops.not_equal(mask, 0), 1)
    model = keras.Model(
        [tokens, mask], transformer(layers.Embedding(30522, 384)(tokens), 6, 12, attention_mask=visible)
    )
    feeds = []
    for batch, length in ((1, 128), (3, 17)):
        filled = np.arange(length) < integers((batch, 1), length // 2, length)
        feeds.append([integers((batch, length), 0, 30522), filled.astype(np.int32)])
    return Subject(as_if_trained(model), feeds)


def causal_decoder() -> Subject:
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = transformer(layers.Embedding(8000, 256)(tokens), 4, 8, use_causal_mask=True)
    model = as_if_trained(keras.Model(tokens, layers.Dense(8000)(x)))
    return Subject(model, [[integers(shape, 0, 8000)] for shape in ((1, 64), (2, 9))])


def vision_transformer() -> Subject:
    image = keras.Input((224, 224, 3), name="image")
    x = transformer(layers.Reshape((196, 192))(layers.Conv2D(192, 16, 16)(image)), 12, 3)
    model = as_if_trained(keras.Model(image, layers.Dense(1000)(layers.GlobalAveragePooling1D()(x))))
    return Subject(model, [[uniform((batch, 224, 224, 3))] for batch in (1, 2)])


def bilstm_tagger() -> Subject:
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = layers.Embedding(5000, 128)(tokens)
    for _ in range(2):
        x = layers.Bidirectional(layers.LSTM(128, return_sequences=True))(x)
    model = as_if_trained(keras.Model(tokens, layers.Dense(17)(x)))
    return Subject(model, [[integers(shape, 0, 5000)] for shape in ((1, 100), (4, 11))])


def gru_forecaster() -> Subject:
    series = keras.Input((None, 8), name="series")
    x = layers.Conv1D(32, 3, padding="causal", dilation_rate=2, activation="relu")(series)
    x = layers.GRU(64)(layers.GRU(64, return_sequences=True)(x))
    model = as_if_trained(keras.Model(series, layers.Dense(3)(x)))
    return Subject(model, [[uniform((1, 168, 8))], [uniform((5, 24, 8))]])


MODELS: dict[str, Callable[[], Subject]] = {
    "resnet50": partial(application, applications.ResNet50),
    "mobilenet_v2": partial(application, applications.MobileNetV2),
    "mobilenet_v3_small": partial(application, applications.MobileNetV3Small, 255),
    "efficientnet_b0": partial(application, applications.EfficientNetB0, 255),
    "convnext_tiny": partial(application, applications.ConvNeXtTiny, 255),
    "densenet121": partial(application, applications.DenseNet121),
    "unet": unet,
    "text_encoder": text_encoder,
    "causal_decoder": causal_decoder,
    "vision_transformer": vision_transformer,
    "bilstm_tagger": bilstm_tagger,
    "gru_forecaster": gru_forecaster,
    "keyword_spotter": pipelines.keyword_spotter,
    "tabular_ranker": pipelines.tabular_ranker,
    "detector": pipelines.detector,
    "greedy_decoder": pipelines.greedy_decoder,
}
#: These show how time and memory grow, and count towards no mean.
SCALING: dict[str, Callable[[], Subject]] = {
    "blocks_100": partial(large_models.convolution_blocks, 100),
    "blocks_1000": partial(large_models.convolution_blocks, 1000),
    "heavy": large_models.heavy,
    "append": large_models.appending,
}


def build(name: str) -> Subject:
    return seeded((MODELS | SCALING)[name])
