import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

from tests.support import floats
from tests.tensorflow.fusing import counts, spoiled, trained

ROWS = floats(2, 5, 8), spoiled(floats(3, 4, 8)), floats(1, 1, 8) + 20, floats(0, 3, 8), floats(2, 0, 8)
IMAGES = floats(2, 5, 6, 8), spoiled(floats(4, 3, 2, 8)), floats(1, 1, 7, 8), floats(0, 2, 2, 8)
GAMMA, BETA = floats(8, seed=1), floats(8, seed=2)


def by_hand(x, axis=-1, power=2, epsilon=1e-5, spread_axis=None):
    centred = x - tf.reduce_mean(x, axis, keepdims=True)
    return centred / tf.sqrt(epsilon + tf.reduce_mean(centred**power, spread_axis or axis, keepdims=True))


def by_moments(x, axes=(-1,), shares=False):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    y = tf.nn.batch_normalization(x, mean, variance, BETA, GAMMA, 1e-6)
    return (y, variance) if shares else y


LAYER_NORMS = {
    "keras": lambda: trained(layers.LayerNormalization(), (1, 1, 8)),
    "keras, bare": lambda: layers.LayerNormalization(center=False, scale=False),
    "tf-keras, fused": lambda: trained(tf_keras.layers.LayerNormalization(), (1, 1, 8)),
    "tf-keras, spelled out": lambda: trained(tf_keras.layers.LayerNormalization(epsilon=1e-12), (1, 1, 8)),
    "moments": lambda: by_moments,
    "by hand": lambda: lambda x: BETA - GAMMA * by_hand(x),
}


@pytest.mark.parametrize("name", LAYER_NORMS)
def test_layer_normalization(name):
    found = counts(LAYER_NORMS[name](), *ROWS[: 3 if "fused" in name else None], atol=1e-4)
    assert found["LayerNormalization"] == 1 and not found["ReduceMean"]


def test_layer_normalization_over_several_axes():
    layer = trained(layers.LayerNormalization(axis=[-2, -1]), (1, 2, 3, 8))
    assert counts(layer, floats(2, 4, 3, 8), floats(1, 2, 3, 8)) == {"LayerNormalization": 1}


def test_a_scale_that_varies_along_another_axis_stays_outside():
    found = counts(lambda x: by_hand(x) * floats(5, 1) + BETA, floats(2, 5, 8), floats(1, 5, 8))
    assert found == {"LayerNormalization": 1, "Mul": 1, "Add": 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: by_hand(x, axis=0),
        lambda x: by_hand(x, power=4),
        lambda x: by_hand(x, epsilon=0.0),
        lambda x: by_hand(x, spread_axis=1),
        lambda x: by_moments(x, shares=True),
        lambda x: (x - 2 * tf.reduce_mean(x, -1, True)) * tf.math.rsqrt(tf.nn.moments(x, -1, keepdims=True)[1] + 0.1),
        lambda x: x * tf.math.rsqrt(tf.nn.moments(x, -1, keepdims=True)[1] + 0.1),
        lambda x: (x - tf.reduce_mean(x, -1, True)) / (tf.math.reduce_std(x, -1, True) + 0.1),
        lambda x: by_hand(tf.cast(x, tf.float64)),
    ],
    ids=[
        "axis",
        "power",
        "no epsilon",
        "two axes",
        "shared",
        "twice the mean",
        "no mean",
        "epsilon outside",
        "float64",
    ],
)
def test_near_misses_stay(function):
    found = counts(function, floats(2, 5, 8), floats(3, 4, 8), opset=23)
    assert not any(kind.endswith("Normalization") for kind in found)


@pytest.mark.parametrize("groups", [1, 2, 8])
@pytest.mark.parametrize("library", [layers, tf_keras.layers], ids=["keras", "tf-keras"])
def test_group_normalization(library, groups):
    found = counts(trained(library.GroupNormalization(groups), (1, 2, 2, 8)), *IMAGES[:3], atol=1e-4, nested=True)
    assert found["LayerNormalization"] == 1 and not found["ReduceMean"]


@pytest.mark.parametrize(("axis", "shapes"), [(1, [(2, 8, 3, 5), (1, 8, 4, 2)]), (-1, [(2, 5, 8), (0, 3, 8)])])
def test_group_normalization_in_other_layouts(axis, shapes):
    layer = trained(layers.GroupNormalization(4, axis), shapes[0])
    assert counts(layer, *(floats(*shape) for shape in shapes), nested=True)["LayerNormalization"] == 1


def test_instance_normalization_between_convolutions_needs_no_transpose():
    first, second = (trained(layers.Conv2D(8, 1), (1, 1, 1, 8)) for _ in range(2))
    found = counts(lambda x: second(by_moments(first(x), (1, 2))), *IMAGES[:3], atol=1e-4, nested=True)
    assert (found["Conv"], found["LayerNormalization"], found["Transpose"]) == (2, 1, 2)


@pytest.mark.skipif(tf.__version__.startswith("2.20."), reason="with oneDNN, TensorFlow 2.20 crashes on an empty batch")
def test_instance_normalization_of_nothing():
    assert counts(lambda x: by_moments(x, (1, 2)), *IMAGES, floats(2, 0, 3, 8), nested=True)["LayerNormalization"] == 1


def test_root_mean_square():
    layer = trained(layers.RMSNormalization(), (1, 1, 8))
    assert counts(layer, *ROWS, opset=23) == {"RMSNormalization": 1}
    assert counts(layer, *ROWS) == dict.fromkeys(("Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul"), 1)
    assert "RMSNormalization" not in counts(layer, *ROWS, opset=23, skip_passes=["normalizations"])
    other_axis = trained(layers.RMSNormalization(axis=0), (8, 8))
    assert "RMSNormalization" not in counts(other_axis, floats(8, 8), opset=23)


def test_it_can_be_skipped_and_fits_old_opsets():
    assert "LayerNormalization" not in counts(by_moments, *ROWS[:2], skip_passes=["normalizations"])
    assert "LayerNormalization" not in counts(by_moments, *ROWS[:2], opset=13)


def test_a_residual_is_kept_from_onnxruntimes_fusion():
    """Its SkipLayerNormalization is off by 7e-4 here."""
    layer, shapes = layers.LayerNormalization(), [(2, 16, 384), (1, 3, 384)]
    feeds = [(np.round(floats(*shape) * 64) / 64, np.full(shape, 1000, np.float32)) for shape in shapes]
    assert counts(lambda x, y: layer(x + y), *feeds, atol=2e-4) == {"Sum": 1, "LayerNormalization": 1}
    small = [(x, x) for x, _ in feeds]
    assert "Sum" not in counts(lambda x, y: layer(x + y), *small, skip_passes=["residuals"])
    assert "Sum" not in counts(lambda x, y: layer(tf.tanh(x + y)), *small)
