"""Small, varied models for `verdicts`. Each has its own way to draw inputs, which shares no code with `verify`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import torch
from keras import layers
from torch import nn

Rng = np.random.Generator
_WORDS = [f"word{number}" for number in range(400)]


@dataclass(frozen=True)
class Subject:
    source: Any
    #: Draws the inputs of one run.
    draw: Callable[[Rng], list[np.ndarray]]
    inputs: Any = None
    dynamic_shapes: Any = None


SUBJECTS: dict[str, Callable[[], Subject]] = {}


def _subject(make: Callable[[], Subject]) -> Callable[[], Subject]:
    SUBJECTS[make.__name__] = make
    return make


def _floats(rng: Rng, *shape: int) -> np.ndarray:
    """Draws a batch of normal values, at a scale from a hundredth to a hundred."""
    x = rng.standard_normal((rng.integers(1, 17), *shape)) + rng.choice([0, 0, 1, -1])
    return (x * rng.choice([0.01, 0.3, 1, 1, 3, 10, 100])).astype(np.float32)


def _length(rng: Rng, least: int = 1, most: int = 200) -> int:
    return int(np.exp(rng.uniform(np.log(least), np.log(most + 1))))


def _ids(rng: Rng, count: int, most: int = 200, least: int = 1, dtype: Any = np.int32) -> np.ndarray:
    """Draws rows of ids, some of which are padded with 0."""
    ids = rng.integers(0, count, (rng.integers(1, 17), _length(rng, least, most)))
    lengths = rng.integers(1, 2 * ids.shape[1], (len(ids), 1))
    return np.where(np.arange(ids.shape[1]) < lengths, ids, 0).astype(dtype)


def _image(rng: Rng, least: int, multiple: int = 1) -> np.ndarray:
    return _floats(rng, *(multiple * _length(rng, least, 48 // multiple) for _ in range(2)), 3)


def _alive(model: keras.Model) -> keras.Model:
    """Moves the biases and the normalisations' weights off their initial 0 and 1."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1 and weight.dtype == "float32":
            weight.assign(weight + rng.uniform(-0.3, 0.3, weight.shape))
    return model


def _chain(shape: tuple[int | None, ...], *parts: Any, dtype: str = "float32") -> keras.Model:
    return _alive(keras.Sequential([keras.Input(shape, dtype=dtype), *parts]))


def _weights(*shape: int) -> np.ndarray:
    return (np.random.default_rng(shape).standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)


@_subject
def perceptron() -> Subject:
    parts = layers.Dense(32, "relu"), layers.BatchNormalization(), layers.Dense(16, "elu"), layers.Dense(5, "softmax")
    return Subject(_chain((12,), *parts), lambda rng: [_floats(rng, 12)])


@_subject
def convolutional_classifier() -> Subject:
    model = _chain(
        (None, None, 3),
        layers.Rescaling(0.5, -0.2),
        layers.Conv2D(8, 3, 2, "same", activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(8, 3, padding="same", activation="leaky_relu"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(4, "sigmoid"),
    )
    return Subject(model, lambda rng: [_image(rng, 4)])


@_subject
def inverted_residual() -> Subject:
    image = keras.Input((None, None, 3))
    x = layers.Conv2D(8, 1, activation="hard_swish")(image)
    y = layers.ReLU(6)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(x)))
    gate = layers.Conv2D(8, 1, activation="hard_sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    return Subject(_alive(keras.Model(image, x + layers.Conv2D(8, 1)(y * gate))), lambda rng: [_image(rng, 1)])


@_subject
def u_net() -> Subject:
    image = keras.Input((None, None, 3))
    x = layers.Conv2D(4, 3, padding="same", activation="relu")(image)
    low = layers.Conv2D(8, 3, padding="same", activation="tanh")(layers.AveragePooling2D(2)(x))
    parts = [x, layers.UpSampling2D(interpolation="bilinear")(low), layers.Conv2DTranspose(4, 2, 2)(low)]
    model = _alive(keras.Model(image, layers.Conv2D(3, 1, activation="softmax")(layers.Concatenate()(parts))))
    return Subject(model, lambda rng: [_image(rng, 1, 2)])


@_subject
def masked_lstm() -> Subject:
    parts = layers.Embedding(5000, 8, "normal", mask_zero=True), layers.Bidirectional(layers.LSTM(6)), layers.Dense(3)
    return Subject(_chain((None,), *parts, dtype="int32"), lambda rng: [_ids(rng, 5000)])


@_subject
def masked_gru() -> Subject:
    def draw(rng: Rng) -> list[np.ndarray]:
        x = _floats(rng, _length(rng, 1, 60), 4)
        return [np.where(rng.random((*x.shape[:2], 1)) < 0.3, np.float32(-1), x)]

    return Subject(_chain((None, 4), layers.Masking(-1.0), layers.GRU(6, return_sequences=True), layers.Dense(2)), draw)


@_subject
def causal_transformer() -> Subject:
    tokens = keras.Input((None, 16))
    x = layers.LayerNormalization()(tokens)
    x = tokens + layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True)
    y = layers.Dense(16)(layers.Dense(32, "gelu")(layers.LayerNormalization()(x)))
    return Subject(_alive(keras.Model(tokens, x + y)), lambda rng: [_floats(rng, _length(rng, 1, 100), 16)])


@_subject
def text_classifier() -> Subject:
    def draw(rng: Rng) -> list[np.ndarray]:
        words = [*_WORDS, "Word7!", "unknown", "WORD3,"]
        return [np.array([[" ".join(rng.choice(words, _length(rng, 1, 40)))] for _ in range(8)], object)]

    vectorizer = layers.TextVectorization(vocabulary=_WORDS, output_sequence_length=12)
    parts = vectorizer, layers.Embedding(402, 6, "normal"), layers.GlobalAveragePooling1D(), layers.Dense(2)
    return Subject(_chain((1,), *parts, dtype="string"), draw)


@_subject
def tabular_features() -> Subject:
    codes = list(range(1000, 9000, 37))
    age, code = keras.Input((1,), name="age"), keras.Input((1,), dtype="int64", name="code")
    bucket = layers.Embedding(6, 3, "normal")(layers.Discretization([18.0, 25.0, 40.0, 65.0, 90.0])(age))
    kind = layers.Embedding(len(codes) + 1, 3, "normal")(layers.IntegerLookup(vocabulary=codes)(code))
    features = [layers.Flatten()(bucket), layers.Flatten()(kind), layers.Normalization(mean=40, variance=400)(age)]
    model = _alive(keras.Model([age, code], layers.Dense(2)(layers.Dense(8, "relu")(layers.Concatenate()(features)))))

    def draw(rng: Rng) -> list[np.ndarray]:
        return [(rng.integers(0, 480, (32, 1)) / 4).astype(np.float32), rng.choice([*codes, 0, -1, 5], (32, 1))]

    return Subject(model, draw)


@_subject
def log_mel_spectrogram() -> Subject:
    def function(audio: tf.Tensor) -> tf.Tensor:
        mel = tf.abs(tf.signal.stft(audio, 64, 32)) @ tf.signal.linear_to_mel_weight_matrix(8, 33, 8000, 100, 3800)
        return tf.maximum(tf.math.log(mel + 1e-3), -4.0)

    return Subject(function, lambda rng: [_floats(rng, _length(rng, 64, 2000))], [tf.TensorSpec([None, None])])


@_subject
def box_decoder() -> Subject:
    def function(x: tf.Tensor) -> list[tf.Tensor]:
        centres, sizes, scores = x[..., :2] * 20 + 112, tf.exp(tf.minimum(x[..., 2:4], 4.0)) * 8, tf.sigmoid(x[..., 4])
        boxes = tf.clip_by_value(tf.concat([centres - sizes, centres + sizes], -1), 0, 224)
        best = tf.math.top_k(x[..., 4], tf.minimum(tf.shape(x)[1], 20)).indices
        return [tf.gather(boxes, best, batch_dims=1), tf.where(scores > 0.3, scores, 0)]

    return Subject(function, lambda rng: [_floats(rng, _length(rng), 5)], [tf.TensorSpec([None, None, 5])])


@_subject
def branches_and_loop() -> Subject:
    def function(x: tf.Tensor) -> tf.Tensor:
        x = tf.cond(tf.reduce_mean(x) > 5, lambda: x * 0.1 - 1, lambda: tf.nn.softplus(x))
        return tf.foldl(lambda state, row: tf.tanh(0.7 * state + row @ _weights(3, 3)), x, tf.zeros([2, 3]))

    return Subject(function, lambda rng: [_floats(rng, 2, 3)], [tf.TensorSpec([None, 2, 3])])


@_subject
def pad_or_cut() -> Subject:
    def function(ids: tf.Tensor) -> list[tf.Tensor]:
        ids = tf.pad(ids[:, :48], [[0, 0], [0, tf.maximum(48 - tf.shape(ids)[1], 0)]])
        is_word = tf.cast(ids != 0, tf.float32)
        vectors = tf.gather(_weights(300, 4), ids) * is_word[..., None]
        return [tf.reduce_sum(vectors, 1) / tf.maximum(tf.reduce_sum(is_word, 1, True), 1), ids % 7]

    return Subject(function, lambda rng: [_ids(rng, 300)], [tf.TensorSpec([None, None], tf.int32)])


@_subject
def image_to_image() -> Subject:
    def function(image: tf.Tensor) -> tf.Tensor:
        x = tf.pad(tf.cast(image, tf.float32) / 255, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
        y = tf.nn.depth_to_space(tf.nn.conv2d(x, _weights(3, 3, 3, 12) / 2, 1, "VALID") + 0.4, 2)
        return tf.cast(tf.round(tf.clip_by_value(y, 0, 1) * 255), tf.uint8)

    def draw(rng: Rng) -> list[np.ndarray]:
        return [rng.integers(0, 256, _image(rng, 2).shape).astype(np.uint8)]

    return Subject(function, draw, [tf.TensorSpec([None, None, None, 3], tf.uint8)])


@_subject
def two_towers() -> Subject:
    def function(user: tf.Tensor, item: tf.Tensor) -> dict[str, tf.Tensor]:
        a, b = tf.nn.l2_normalize(user @ _weights(6, 4), -1), tf.nn.l2_normalize(tf.gather(_weights(900, 4), item), -1)
        score = tf.reduce_sum(a * b, -1)
        return {"score": score, "label": score >= 0.25, "price": tf.concat([user[:, :2] * 1e4, tf.tanh(a)], 1)}

    def draw(rng: Rng) -> list[np.ndarray]:
        user = _floats(rng, 6)
        return [user, rng.integers(0, 900, len(user), np.int32)]

    return Subject(function, draw, [tf.TensorSpec([None, 6]), tf.TensorSpec([None], tf.int32)])


class _Module(nn.Module):
    def __init__(self, function: Callable[..., Any], **parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleDict(parts)

    def forward(self, x: torch.Tensor) -> Any:
        return self.function(x, **self.parts)


def _torch(module: nn.Module, draw: Callable[[Rng], np.ndarray], example: torch.Tensor, *axes: int) -> Subject:
    with torch.no_grad():
        for x in (x for x in module.state_dict().values() if x.ndim == 1 and x.is_floating_point()):
            x += torch.empty_like(x).uniform_(-0.3, 0.3)
    return Subject(module.eval(), lambda rng: [draw(rng)], (example,), ({axis: f"axis{axis}" for axis in (0, *axes)},))


def _channels_first_image(rng: Rng) -> np.ndarray:
    return np.ascontiguousarray(_image(rng, 8).transpose(0, 3, 1, 2))


@_subject
def torch_perceptron() -> Subject:
    parts = nn.Linear(10, 24), nn.LayerNorm(24), nn.SiLU(), nn.Linear(24, 8), nn.Hardtanh(-2, 3), nn.LogSoftmax(-1)
    return _torch(nn.Sequential(*parts), lambda rng: _floats(rng, 10), torch.randn(2, 10))


@_subject
def torch_residual_network() -> Subject:
    module = _Module(
        lambda x, stem, block, head: head(((y := stem(x)) + block(y)).relu().mean((2, 3))),
        stem=nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        block=nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU6(), nn.Conv2d(8, 8, 1)),
        head=nn.Linear(8, 5),
    )
    return _torch(module, _channels_first_image, torch.randn(2, 3, 16, 20), 2, 3)


@_subject
def torch_style_transfer() -> Subject:
    parts = nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.PReLU(8), nn.Upsample(scale_factor=2)
    module = nn.Sequential(*parts, nn.Conv2d(8, 3, 3), nn.InstanceNorm2d(3, affine=True), nn.Tanh())
    return _torch(module, _channels_first_image, torch.randn(2, 3, 9, 11), 2, 3)


@_subject
def torch_language_model() -> Subject:
    def forward(ids: torch.Tensor, words: Any, places: Any, norm: Any, mix: Any, head: Any) -> torch.Tensor:
        x = words(ids) + places(torch.arange(ids.shape[1]))
        q, k, v = mix(norm(x)).unflatten(-1, (6, 8)).transpose(1, 2).chunk(3, 1)
        x = x + nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return head(nn.functional.gelu(x))

    tables = {"words": nn.Embedding(3000, 16), "places": nn.Embedding(96, 16)}
    module = _Module(forward, **tables, norm=nn.RMSNorm(16, 1e-5), mix=nn.Linear(16, 48), head=nn.Linear(16, 10))
    return _torch(module, lambda rng: _ids(rng, 3000, 96, dtype=np.int64), torch.randint(3000, (2, 5)), 1)


@_subject
def torch_tagger() -> Subject:
    def forward(ids: torch.Tensor, words: Any, lstm: Any, head: Any) -> list[torch.Tensor]:
        scores = head(lstm(words(ids))[0])
        return [scores.masked_fill((ids == 0)[..., None], -5), scores.argmax(-1)]

    lstm = nn.LSTM(6, 5, batch_first=True, bidirectional=True)
    module = _Module(forward, words=nn.Embedding(700, 6, 0), lstm=lstm, head=nn.Linear(10, 4))
    return _torch(module, lambda rng: _ids(rng, 700, dtype=np.int64), torch.randint(700, (2, 5)), 1)


@_subject
def torch_temporal_convolutions() -> Subject:
    def forward(x: torch.Tensor, gate: Any, head: Any) -> torch.Tensor:
        y = nn.functional.glu(gate(nn.functional.pad(x, (4, 0))), 1)
        return head(torch.cat([y.amax(-1), y.std(-1), y.cumsum(-1)[..., -1].clamp(-10, 10)], 1))

    module = _Module(forward, gate=nn.Conv1d(4, 8, 3, dilation=2), head=nn.Linear(12, 3))
    return _torch(module, lambda rng: _floats(rng, 4, _length(rng, 2)), torch.randn(2, 4, 9), 2)


@_subject
def torch_mixture_of_experts() -> Subject:
    def forward(x: torch.Tensor, router: Any, experts: Any) -> torch.Tensor:
        scores, chosen = router(x).topk(2)
        results = nn.functional.leaky_relu(experts(x), 0.2).unflatten(-1, (4, 6))
        return (results.gather(1, chosen[..., None].expand(-1, -1, 6)) * scores.softmax(-1)[..., None]).sum(1)

    module = _Module(forward, router=nn.Linear(8, 4), experts=nn.Linear(8, 24))
    return _torch(module, lambda rng: _floats(rng, 8), torch.randn(2, 8))


@_subject
def torch_robust_loss() -> Subject:
    def forward(x: torch.Tensor, model: Any) -> list[torch.Tensor]:
        error = (model(x[:, :5]) - x[:, 5:]).abs()
        levels = torch.bucketize(x[:, 0] * 10, torch.tensor([-50.0, 0, 30, 200]))
        return [torch.where(error < 1.5, 0.5 * error**2, 1.5 * error - 1.125).mean(1), levels]

    return _torch(_Module(forward, model=nn.Linear(5, 2)), lambda rng: _floats(rng, 7), torch.randn(2, 7))
