"""Activations, folded weights, padding, dilation, upsampling and pooling, with TensorFlow as the oracle."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import yobx
from tests.support import SPECIAL, floats, run, session_for
from tests.tensorflow.fusing import counts, spoiled, trained

NUMBERS = np.concatenate([SPECIAL, floats(40, low=-5, high=5), np.float32([3, -3])]), floats(0)
IMAGES = floats(2, 9, 12, 4), floats(1, 14, 11, 4), floats(3, 10, 10, 4)
FILTERS, SCALE, SHIFT = floats(3, 3, 4, 4), floats(4, seed=1), floats(4, seed=2)


def conv(x, padding="SAME", **options):
    return tf.nn.conv2d(x, FILTERS, options.pop("strides", 1), padding, **options)


def tanh_gelu(x, cubic=0.044715):
    return x * (0.5 + 0.5 * tf.tanh(x * math.sqrt(2 / math.pi) * (1 + cubic * x * x)))


ACTIVATIONS = {
    "erf": (lambda x: 0.5 * x * (1 + tf.math.erf(x / math.sqrt(2))), "Gelu"),
    "erf, regrouped": (lambda x: x * ((tf.math.erf(0.7071067811865476 * x) + 1) / 2), "Gelu"),
    "tanh": (lambda x: tf.nn.gelu(x, approximate=True), "Gelu"),
    "tanh, regrouped": (tanh_gelu, "Gelu"),
    "hard sigmoid": (ops.hard_sigmoid, "HardSigmoid"),
    "hard sigmoid, shifted": (lambda x: tf.nn.relu6(x + 2.5) * (1 / 6), "HardSigmoid"),
    "hard swish": (ops.hard_silu, "HardSwish"),
    "hard swish, regrouped": (lambda x: x * tf.nn.relu6(3 + x) / 6, "HardSwish"),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name):
    function, kind = ACTIVATIONS[name]
    assert counts(function, *NUMBERS) == {kind: 1}
    assert kind not in counts(function, *NUMBERS, skip_passes=["activations"])
    assert counts(lambda x: function(2 * x + 1), *NUMBERS)[kind] == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 0.5 * x * (1 + tf.math.erf(x / 1.414)),
        lambda x: 0.5 * (x + 1) * (1 + tf.math.erf(x / math.sqrt(2))),
        lambda x: [0.5 * x * (gate := 1 + tf.math.erf(x / math.sqrt(2))), gate],
        lambda x: tanh_gelu(x, 0.0447),
        lambda x: x * tf.nn.relu6(x + 3) / 5,
        lambda x: [(clipped := tf.nn.relu6(x + 3)) / 6, clipped],
        lambda x: tf.nn.relu6(x + 3) / np.full((2, 1), 6, np.float32),
    ],
)
def test_near_activations_stay(function):
    assert not counts(function, *NUMBERS).keys() & {"Gelu", "HardSigmoid", "HardSwish"}


SEQUENCES = floats(2, 9, 4), floats(1, 14, 4)


@pytest.mark.parametrize("activation", ["relu", "relu6", "silu"])
def test_convolutions_of_sequences_stay_images(activation):
    block = [layers.Conv1D(4, 3, padding="same"), layers.BatchNormalization(), layers.Activation(activation)]
    model = trained(keras.Sequential([*block, layers.Conv1D(4, 3, dilation_rate=2)]), (1, 9, 4))
    found = counts(model, *SEQUENCES, atol=1e-4)
    assert (found["Squeeze"], found["Unsqueeze"], found["Add"]) == (1, 1, 0)
    assert counts(model, *SEQUENCES, atol=1e-4, skip_passes=["squeezes"])["Add"] > 0


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("shape", [(), (3,), (3, 1), (3, 1, 1), (2, 1, 1, 1)])
def test_what_follows_a_squeeze_broadcasts_as_before(axis, shape):
    sizes = [1 if own == axis else 3 for own in range(4)]

    def function(x):
        y = tf.squeeze(tf.nn.conv2d(x, floats(2, 2, sizes[3], sizes[3]), 1, "SAME"), axis)
        return tf.tanh(y + floats(*shape)), y * tf.squeeze(x, axis), y

    counts(function, floats(*sizes))


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: layers.Conv2D(6, 3), "Conv"),
        (lambda: layers.DepthwiseConv2D(3, depth_multiplier=2, use_bias=False), "Conv"),
        (lambda: layers.Conv2DTranspose(6, 3, 2, "same"), "ConvTranspose"),
    ],
)
def test_batch_normalization_goes_into_the_convolution(make, kind):
    model = trained(keras.Sequential([make(), layers.BatchNormalization()]), (1, 9, 9, 4))
    assert counts(model, *IMAGES) == {kind: 1, "Transpose": 2}
    assert counts(model, *IMAGES, skip_passes=["weights"])["Mul"] == 1


def test_scales_and_biases_go_into_a_product():
    dense = trained(layers.EinsumDense("abc,cde->abde", (None, 3, 4), bias_axes="de"), (1, 1, 8))
    feeds = floats(2, 5, 8), spoiled(floats(3, 2, 8)), floats(0, 1, 8)
    found = counts(lambda x: SHIFT - dense(x) * SCALE / 4, *feeds)
    assert found == {"MatMul": 1, "Add": 1, "Reshape": 1}
    assert counts(trained(layers.Dense(5), (1, 1, 8)), *feeds) == {"MatMul": 1, "Add": 1}


@pytest.mark.parametrize(
    ("function", "kept"),
    [
        (lambda x: [(y := conv(x)) * SCALE, y], "Mul"),
        (lambda x: conv(x) * floats(12, 1), "Mul"),
        (lambda x: conv(x) * np.float32([1, np.inf, 2, 3]), "Mul"),
        (lambda x: conv(x) * 1e30, "Mul"),
        (lambda x: SCALE / (conv(x * x * 0) + 1), "Div"),
        (lambda x: conv(x) + floats(2, 1, 1, 1, 4), "Add"),
        (lambda x: conv(x) / 49, "Div"),
    ],
    ids=["shared", "another axis", "infinite", "huge", "a divisor", "more axes", "a count"],
)
def test_near_scales_stay(function, kept):
    assert counts(function, floats(2, 9, 12, 4), floats(1, 7, 12, 4), atol=1e-4)[kept]


def test_a_lone_batch_normalization_is_one_node():
    norm = trained(layers.BatchNormalization(), (1, 1, 1, 4))
    found = counts(lambda x: conv(tf.nn.relu(norm(tf.nn.relu(conv(x))))), *IMAGES, atol=1e-4)
    assert found == {"Conv": 2, "Relu": 2, "BatchNormalization": 1, "Transpose": 2}


def test_a_large_mean_is_subtracted_first():
    mean, feeds = floats(4, 1, 1) + 1e5, [floats(2, 4, 3, 3) + 1e5, floats(1, 4, 2, 5) + 1e5]
    assert counts(lambda x: (x - mean) * SCALE[:, None, None], *feeds) == {"Sub": 1, "Mul": 1}


def test_padding_goes_into_the_convolution():
    def function(x):
        return conv(tf.pad(x, [[0, 0], [0, 1], [2, 3], [0, 0]]), [[0, 0], [1, 0], [0, 0], [0, 0]], strides=2)

    assert counts(function, *IMAGES) == {"Conv": 1, "Transpose": 2}
    assert counts(function, *IMAGES, skip_passes=["padding"])["Pad"] == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: conv(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=1)),
        lambda x: conv(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")),
        lambda x: conv(tf.pad(x, [[1, 0], [1, 1], [1, 1], [0, 0]])),
        lambda x: conv(tf.pad(x[..., 1:], [[0, 0], [1, 1], [1, 1], [1, 0]])),
        lambda x: conv(tf.pad(x, [[0, 0], [1, 1], [1, 0], [0, 0]]), strides=2),
        lambda x: [conv(y := tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])), y],
        lambda x: tf.nn.max_pool2d(tf.pad(x - 3, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 1, "VALID"),
    ],
    ids=["ones", "reflected", "batch", "channels", "same with a stride", "shared", "a max pool"],
)
def test_other_padding_stays(function):
    assert counts(function, *IMAGES)["Pad"] == 1


DILATED = {
    "same": lambda: layers.Conv2D(5, 3, padding="same", dilation_rate=2),
    "valid": lambda: layers.Conv2D(5, (2, 3), dilation_rate=(3, 2)),
    "one axis": lambda: layers.Conv2D(5, 2, padding="same", dilation_rate=(1, 3)),
    "depthwise": lambda: layers.DepthwiseConv2D(3, padding="same", dilation_rate=3),
    "separable": lambda: layers.SeparableConv2D(5, 3, padding="same", dilation_rate=2),
}


@pytest.mark.parametrize("feeds", [IMAGES, IMAGES[:1], (floats(2, 12, 12, 4),)], ids=["dynamic", "odd", "divisible"])
@pytest.mark.parametrize("name", DILATED)
def test_dilated_convolutions(name, feeds):
    found = counts(trained(DILATED[name](), (1, 9, 9, 4)), *feeds)
    assert found == {"Conv": 1 + (name == "separable"), "Transpose": 2}


@pytest.mark.parametrize("padding", ["causal", "same"])
def test_dilated_convolutions_of_sequences(padding):
    layer, feeds = (
        trained(layers.Conv1D(5, 3, padding=padding, dilation_rate=4), (1, 9, 4)),
        [floats(2, 9, 4), floats(1, 1, 4)],
    )
    assert not counts(layer, *feeds).keys() & {"Pad", "Slice", "Shape"}
    assert counts(layer, *feeds, skip_passes=["dilations"])["Slice"]


def test_dilated_convolution_of_volumes():
    layer = trained(layers.Conv3D(2, 2, padding="same", dilation_rate=(2, 1, 3)), (1, 4, 4, 4, 2))
    assert counts(layer, floats(1, 5, 4, 7, 2), floats(2, 4, 3, 6, 2)) == {"Conv": 1, "Transpose": 2}


@pytest.mark.parametrize(
    ("inside", "block", "crops", "is_fused"),
    [
        (lambda x: conv(x, "VALID"), [2, 2], [[3, 0], [1, 2]], True),
        (lambda x: conv(x, "SAME"), [2, 2], [[0, 0], [0, 0]], False),
        (lambda x: conv(x, "VALID", strides=2), [2, 2], [[0, 0], [0, 0]], False),
        (lambda x: conv(x, "VALID"), [4, 1], [[0, 0], [0, 0]], False),
        (lambda x: conv(tf.transpose(x, [0, 2, 1, 3]), "VALID"), [2, 2], [[0, 0], [0, 0]], False),
    ],
    ids=["cropped more", "padded inside", "strided", "other blocks", "swapped axes"],
)
def test_other_uses_of_space_to_batch(inside, block, crops, is_fused):
    def function(x):
        return tf.batch_to_space(inside(tf.space_to_batch(x, [2, 2], [[1, 1], [0, 2]])), block, crops)

    assert ("Reshape" not in counts(function, floats(2, 10, 12, 4))) == is_fused
    assert counts(function, floats(2, 10, 12, 4), floats(1, 14, 8, 4))["Conv"] == 1


@pytest.mark.parametrize("size", [(2, 2), (3, 7)])
def test_upsampling(size):
    up = layers.UpSampling2D(size)
    assert counts(lambda x: conv(up(conv(x))), *IMAGES, atol=1e-4) == {"Conv": 2, "Resize": 1, "Transpose": 2}
    feeds = IMAGES[0], spoiled(IMAGES[1]), floats(0, 2, 2, 4), floats(1, 0, 2, 4)
    assert counts(up, *feeds, atol=0) == {"Resize": 1, "Transpose": 2}  # OpenCV resizes only the last two axes.
    assert "Resize" not in counts(up, *feeds, skip_passes=["upsampling"])


def test_upsampling_of_volumes_and_sequences():
    assert counts(layers.UpSampling3D((2, 3, 2)), floats(1, 2, 3, 4, 2), floats(2, 3, 1, 2, 2)) == {"Resize": 1}
    first, second = (trained(layers.Conv1D(4, 3), (1, 5, 4)) for _ in range(2))
    assert (
        counts(lambda x: second(layers.UpSampling1D(3)(first(x))), floats(2, 5, 4), floats(1, 8, 4))["Transpose"] == 2
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.repeat(tf.tile(x, [1, 2, 1, 1]), 2, 2),
        lambda x: tf.repeat(tf.repeat(x, 2, 0), 2, 2),
        lambda x: [y := tf.repeat(x, 2, 1), tf.repeat(y, 2, 2)],
        lambda x: tf.repeat(tf.repeat(tf.cast(x * 1e9, tf.int32), 2, 1), 2, 2),
    ],
    ids=["tiled", "the batch", "shared", "integers"],
)
def test_other_repeats_stay(function):
    assert "Resize" not in counts(function, *IMAGES)


def excite(x, keepdims):
    gate = tf.reduce_mean(x := conv(x), [1, 2], keepdims)
    return conv(x * tf.sigmoid(tf.nn.conv2d(tf.reshape(gate, [-1, 1, 1, 4]), FILTERS[:1, :1], 1, "SAME")))


@pytest.mark.parametrize("keepdims", [False, True])
def test_squeeze_and_excite(keepdims):
    fixed = floats(2, 6, 7, 4), floats(1, 6, 7, 4)
    found = counts(lambda x: excite(x, keepdims), *fixed, atol=1e-4)
    assert found == {"Conv": 3, "AveragePool": 1, "GlobalAveragePool": 1, "Sigmoid": 1, "Mul": 1, "Transpose": 2}
    assert counts(lambda x: excite(x, keepdims), *fixed, atol=1e-4, skip_passes=["pooling"])["ReduceMean"] == 1
    found = counts(lambda x: excite(x, keepdims), *IMAGES, atol=1e-4)
    assert (found["ReduceMean"], found["Transpose"]) == (1, 2)


@pytest.mark.parametrize("size", [(200, 150), (112, 112), (38, 19), (7, 7), (1, 1)])
def test_the_mean_of_a_flat_image_keeps_its_digits(size):
    def function(x):
        return tf.reduce_mean(tf.nn.conv2d(x, tf.eye(16)[None, None], 1, "SAME"), [1, 2])

    colours = np.linspace(1, 2, 16, dtype=np.float32)
    image = np.tile(colours, (1, *size, 1))
    converted = yobx.convert_tf_function(function, [image])
    assert "GlobalAveragePool" in {node.op_type for node in converted.proto.graph.node}
    (means,) = run(session_for(converted.proto), image)
    np.testing.assert_allclose(means[0], colours, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 3, 4, 5), [1, 3]), ((2, 3, 0, 5), [2, 3]), ((1, 1, 300, 300), [2, 3])]
)
def test_other_means_stay(shape, axes):
    assert "GlobalAveragePool" not in counts(lambda x: tf.reduce_mean(x, axes), floats(*shape))


def test_colours_are_scaled_after_the_image_is_transposed():
    def function(x):
        return conv((x / 255 - SHIFT) / SCALE)

    assert counts(function, *IMAGES, atol=1e-4)["Transpose"] == 2
    assert yobx.convert_tf_function(function, IMAGES[:1]).proto.graph.node[0].op_type == "Transpose"


def test_a_softmax_over_few_channels_runs_before_they_move():
    layer = trained(layers.Conv2D(4, 1, activation="softmax"), (1, 2, 2, 3))
    images = floats(2, 5, 6, 3), 100 * floats(1, 3, 2, 3)
    assert not counts(layer, *images)["Softmax"]
    assert counts(layer, *images, skip_passes=["softmaxes"])["Softmax"] == 1
