"""Converts a function, compares it with TensorFlow, and counts the operators that the passes leave."""

from collections import Counter

import numpy as np
import tensorflow as tf

import yobx
from tests.support import assert_same, floats, nested_op_counts, op_counts, run, session_for


def spoiled(x):
    """With NaN and both infinities, each in a row of its own."""
    x = x.copy()
    x.flat[[0, x.size // 2, -1]] = np.nan, np.inf, -np.inf
    return x


def trained(layer, *shapes):
    """With scales and biases that are not the neutral ones."""
    layer(*(tf.zeros(shape) for shape in shapes))
    for seed, weight in enumerate(layer.weights):
        is_positive = "variance" in weight.name
        weight.assign(floats(*weight.shape, low=0.3 if is_positive else -0.8, high=0.8, seed=seed))
    return layer


def counts(function, *feeds, atol=1e-5, nested=False, **options) -> Counter:
    """Each axis whose size differs between the feeds is dynamic. With `nested`, nodes in bodies count too."""
    feeds = [feed if isinstance(feed, tuple) else (feed,) for feed in feeds]
    signature = [
        tf.TensorSpec(
            [s[0] if len(set(s)) == 1 else None for s in zip(*(x.shape for x in xs), strict=True)], xs[0].dtype
        )
        for xs in zip(*feeds, strict=True)
    ]
    traced = tf.function(lambda *xs: function(*xs), input_signature=signature, autograph=False)
    converted = yobx.convert_tf_function(traced, **options)
    assert not converted.warnings
    session = session_for(converted.proto)
    for feed in feeds:
        assert_same(run(session, *feed), tf.nest.flatten(traced(*feed)), rtol=1e-4, atol=atol)
    return (nested_op_counts if nested else op_counts)(converted.proto)
