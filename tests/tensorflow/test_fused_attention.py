import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.support import floats
from tests.tensorflow.fusing import counts, trained


def mask_of(batch, queries, keys):
    """With a row that hides everything, and a last key that no query sees."""
    mask = floats(batch, queries, keys) > -1
    mask[:, :1] = mask[..., -1:] = False
    return mask


def feed(batch, queries, keys, bad=None):
    key = floats(batch, keys, 8, seed=1)
    key[:, -1:] = key[:, -1:] if bad is None else bad
    return floats(batch, queries, 8), floats(batch, keys, 8), key, mask_of(batch, queries, keys)


def attention(**options):
    return trained(layers.MultiHeadAttention(2, 4, **options), (1, 1, 8), (1, 1, 8))


@pytest.mark.parametrize("dropout", [0.0, 0.1], ids=["one op", "with dropout"])
@pytest.mark.parametrize("opset", [20, 23])
def test_a_mask_hides_what_it_hides_in_the_source(dropout, opset):
    layer = attention(dropout=dropout)
    feeds = [feed(2, 3, 5), feed(1, 4, 2), feed(2, 3, 5, np.nan), feed(2, 3, 5, 1e37), feed(0, 2, 2), feed(1, 0, 2)]
    feeds.append((*feed(3, 3, 5)[:3], floats(1, 1, 5) > 0))
    found = counts(lambda q, v, k, mask: layer(q, v, k, attention_mask=mask), *feeds, opset=opset)
    multiplies_by_mask = dropout and keras.__version__.startswith("3.10.")  # The pass does not match that form.
    assert (found["Attention"], found["Softmax"]) == ((1, 0) if opset == 23 and not multiplies_by_mask else (0, 1))


@pytest.mark.parametrize("is_causal", [False, True])
def test_self_attention(is_causal):
    layer, feeds = attention(), [floats(2, 5, 8), floats(1, 1, 8), floats(3, 4, 8)]
    feeds[2][0, 2, 0] = np.nan
    assert counts(lambda x: layer(x, x, use_causal_mask=is_causal), *feeds, opset=23)["Attention"] == 1


@pytest.mark.parametrize(("fill", "fused"), [(-np.inf, 1), (-1e9, 1), (-5.0, 0), (np.nan, 0)])
def test_what_counts_as_a_mask(fill, fused):
    def function(x, hidden):
        return tf.nn.softmax(tf.where(hidden, fill, tf.matmul(x, x, transpose_b=True))) @ x

    feeds = [(floats(b, 2, n, 4), ~mask_of(1, n, n)[0]) for b, n in ((2, 3), (1, 5))]
    assert counts(function, *feeds, opset=23)["Attention"] == fused


def test_layers_share_one_small_mask():
    stack = [attention() for _ in range(3)]

    def function(x, mask):
        for layer in stack:
            x = layer(x, x, attention_mask=tf.not_equal(mask, 0)[:, None], use_causal_mask=True)
        return x

    feeds = [(floats(b, n, 8), mask_of(b, 2, n)[:, 1].astype(np.int32)) for b, n in ((2, 3), (1, 5))]
    shared = {"dynamic_shapes": ({0: "batch", 1: "length"},) * 2}
    found = counts(function, *feeds, **shared)
    assert (found["Expand"], found["Equal"], found["And"], found["Where"]) == (1, 1, 1, 3) and found["Shape"] <= 2
    assert counts(function, *feeds, skip_passes=["broadcasts"], **shared)["Expand"] > 1
    assert counts(function, *feeds)["Equal"] == 1
