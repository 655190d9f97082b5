import keras
import numpy as np
import tensorflow as tf
from keras import layers

from tests.support import floats
from tests.tensorflow.oracle import Case, chain, every_way

N = tf.nn
FILTERS = tf.Variable(floats(2, 3, 2, 4))


def gradients(function, *shapes, weights=(), **options):
    """Of a score that weighs every result differently, by the input and by `weights`."""

    def saliency(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            score = sum(tf.reduce_sum(tf.sin(y)) for y in tf.nest.flatten(function(x)))
        return [tf.convert_to_tensor(dx) for dx in tape.gradient(score, [x, *weights])]

    return Case(saliency, [[floats(*shape)] for shape in shapes], rtol=1e-4, atol=5e-5, **options)


def of_layers(shape, steps, *shapes, training=False):
    model = chain(shape, *steps)
    weights = [weight.value for weight in model.trainable_weights]
    return gradients(lambda x: model(x, training=training), *shapes, weights=weights, takes_unknown_sizes=False)


def activations(x):
    names = "relu relu6 leaky_relu elu selu softplus softsign tanh sigmoid gelu silu softmax log_softmax mish"
    return (
        [keras.activations.get(name)(x * 4) for name in names.split()],
        tf.sqrt(x + 3),
        tf.math.rsqrt(x + 3),
        1 / (x + 3),
        tf.math.reciprocal(x + 3),
    )


def moves(x):
    padded = [tf.pad(x, [[1, 0], [1, 1]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")]
    picked = x[::-1, 1], x[..., None, :2], tf.gather(x, [1, 1, 0]), tf.gather(x, [0, 0], axis=1)
    return (
        padded,
        picked,
        tf.concat([x, x * x], -1),
        tf.tile(x, [2, 1]),
        x * x[:1] + x[:, :1],
        tf.reduce_max(x, 0),
        tf.reduce_mean(x, 1),
    )


def pools(x):
    return [pool(x, 3, 2, padding) for pool in (N.max_pool, N.avg_pool) for padding in ("SAME", "VALID")]


def fused_norms(x):
    scale, offset, mean, variance = (tf.constant(floats(2, low=0.5, seed=seed)) for seed in range(4))
    norm = tf.compat.v1.nn.fused_batch_norm
    return (
        norm(x, scale, offset)[0],
        norm(x, scale, offset, mean, variance, is_training=False)[0],
        N.lrn(x, 1, 2.0, 0.3, 0.75),
    )


def forces(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        energy = tf.reduce_sum(tf.tanh(N.max_pool(N.conv2d(x, FILTERS, 1, "SAME"), 2, 2, "SAME")))
    return tape.gradient(energy, x)


def control_flow(x):
    y = tf.cond(tf.shape(x)[0] > 2, lambda: tf.tanh(x * x) * x, lambda: tf.exp(x + 1) * x)
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.sin(y) * x), (0, y))[1]


IMAGES = (2, 5, 6, 2), (1, 4, 7, 2)
ANY = (None, None, 2)

test_gradients = every_way(
    {
        "activations": gradients(activations, (2, 5), (3, 1)),
        "moves": gradients(moves, (2, 3), (4, 2)),
        "dense": of_layers(
            (None, 3), [layers.Dense(4, "tanh"), layers.LayerNormalization(), layers.Dense(2)], (2, 3, 3), (1, 4, 3)
        ),
        "convolutions": of_layers(
            ANY,
            [
                layers.Conv2D(4, 3, 2, "same"),
                layers.DepthwiseConv2D(2, depth_multiplier=2, padding="same"),
                layers.Conv2D(2, 2, padding="same", dilation_rate=2),
                layers.Conv2DTranspose(2, 3, 2),
                layers.UpSampling2D(),
            ],
            *IMAGES,
        ),
        "volumes": of_layers(
            (None, *ANY),
            [layers.Conv3D(2, 2), layers.MaxPool3D(2, 1), layers.AveragePooling3D(2, padding="same")],
            (1, 4, 3, 5, 2),
            (2, 3, 3, 3, 2),
        ),
        "batch_statistics": of_layers(
            ANY, [layers.BatchNormalization(), layers.GroupNormalization(1)], *IMAGES, training=True
        ),
        "pools": gradients(lambda x: (pools(x), N.max_pool_with_argmax(x, 2, 2, "SAME")[0]), *IMAGES),
        "fused_norms": gradients(fused_norms, *IMAGES),
        "resizes": gradients(
            lambda x: [tf.image.resize(x, (3, 9), m) for m in ("bilinear", "nearest", "bicubic", "lanczos3")], *IMAGES
        ),
        "morphology": gradients(
            lambda x: N.dilation2d(x, FILTERS[..., 0], [1] * 4, "SAME", "NHWC", [1] * 4), *IMAGES, weights=[FILTERS]
        ),
        "second_order": gradients(forces, *IMAGES, takes_unknown_sizes=False),
        "segments": gradients(lambda x: tf.sparse.segment_mean(x, [0, 1, 1], [0, 0, 2]), (2, 3), (3, 1)),
        "fake_quantisation": gradients(
            lambda x: (
                tf.quantization.fake_quant_with_min_max_args(x, -1, 1),
                tf.quantization.fake_quant_with_min_max_vars_per_channel(x, -tf.abs(x[0]) * 0.9, np.float32([1, 1.5])),
            ),
            (4, 2),
            (2, 2),
        ),
        "recurrent": of_layers(
            (None, 4),
            [layers.Bidirectional(layers.GRU(2, return_sequences=True)), layers.LSTM(3)],
            (2, 3, 4),
            (1, 5, 4),
        ),
        "scan": gradients(lambda x: tf.scan(lambda total, row: tf.tanh(total) * row, x), (2, 3), (4, 2)),
        "control_flow": gradients(control_flow, (2, 3), (3, 2)),
    },
    costly=["recurrent"],
)
