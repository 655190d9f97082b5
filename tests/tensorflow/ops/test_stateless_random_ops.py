from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import assert_same, floats, run, texts
from tests.tensorflow.oracle import Case, check, signature_of
from yobx.tensorflow.analysis.seeds import on_one_thread

R, RAW = tf.random, tf.raw_ops
SEEDS = np.int32([[1, 2], [-7, 2**31 - 1], [0, 0]])
WIDE_SEEDS = np.int64([[2**40 + 1, -3], [5, 6], [-(2**63), 2**63 - 1]])
SIZES = np.int32([5, 0, 203])
#: Counters that carry into each of their words within a few blocks.
COUNTERS = np.uint64([[2**32 - 2, 0], [7, 9], [2**64 - 3, 2**32 - 1]])
FLOATS = (tf.float16, tf.bfloat16, tf.float32, tf.float64)
INTEGERS = (tf.int32, tf.int64, tf.uint32, tf.uint64)
EXACT = {"rtol": 0, "atol": 0}
#: The last bit of a logarithm or a sine depends on the C library.
ROUNDED = {"rtol": 3e-7, "atol": 0}


def seeded(function, seeds=SEEDS, **tolerance):
    """`function(n, seed)`, for several sizes and seeds."""
    return Case(function, [list(feed) for feed in zip(SIZES, seeds, strict=True)], **(tolerance or EXACT))


def storable(x):
    return tf.cast(x, tf.float32) if x.dtype == tf.bfloat16 else x


def each_dtype(draw, dtypes, **options):
    return seeded(lambda n, seed: [storable(draw([n, 3], seed, dtype=dtype)) for dtype in dtypes], **options)


def first_versions(n, seed):
    given = {"shape": [n], "seed": seed}
    return (
        RAW.StatelessRandomUniform(**given),
        RAW.StatelessRandomNormal(**given),
        RAW.StatelessTruncatedNormal(**given),
        RAW.StatelessRandomUniformInt(**given, minval=-3, maxval=9),
        RAW.StatelessRandomUniformFullInt(**given, dtype=tf.uint64),
        RAW.StatelessRandomGammaV2(**given, alpha=2.5),
    )


def with_key(n, counter, alg):
    return RAW.StatelessRandomUniformFullIntV2(shape=[n], key=counter[::-1][:1], counter=counter, alg=alg)


def in_a_loop(n, seed):
    def step(i, seed, total):
        seed, own = tf.unstack(R.split(seed))
        return i + 1, seed, total + R.stateless_uniform([n], own) * R.stateless_uniform([n], [4, 5])

    return tf.while_loop(lambda i, *rest: i < n % 4, step, [0, seed, tf.zeros([n])])[1:]


def augmented(images, seed):
    image = tf.image
    flipped = image.stateless_random_flip_up_down(image.stateless_random_flip_left_right(images, seed), seed + 1)
    lit = image.stateless_random_contrast(image.stateless_random_brightness(flipped, 0.3, seed), 0.5, 1.5, seed)
    tinted = image.stateless_random_saturation(image.stateless_random_hue(images, 0.2, seed), 0.5, 1.5, seed)
    return lit, tinted, image.stateless_random_crop(images, [1, 3, 2, 3], seed)


def crops(size, boxes, seed):
    options = [
        {"area_range": [0.05, 0.1], "min_object_covered": 0.0},
        {"area_range": [0.2, 1.0], "aspect_ratio_range": [0.3, 3.0], "min_object_covered": 0.9, "max_attempts": 6},
    ]
    sample = tf.image.stateless_sample_distorted_bounding_box
    return [sample(size, boxes, seed, use_image_if_no_bounding_boxes=True, **each) for each in options]


def fractional_pools(x):
    ratios = [1, 1.4, 2.3, 1]
    return (
        tf.nn.fractional_max_pool(x, ratios, seed=3),
        tf.nn.fractional_avg_pool(x, ratios, pseudo_random=True, overlapping=True, seed=4),
    )


def bounded_normals(dtype):
    # In turn: normal candidates, uniform ones, exponential ones, a mirrored tail, and a bound at infinity.
    low, high = np.array([[-2, -0.5, 3, -9, -np.inf], [2, 0.7, 9, -4, 0.3]], dtype)
    draw = R.stateless_parameterized_truncated_normal
    return lambda n, seed: draw([n, 2, 5], seed, np.array([[0], [0.25]], dtype), dtype(1.25), low, high)


BOXES = np.float32([[[0.1, 0.2, 0.6, 0.7], [0.5, 0.5, 0.9, 1.0]]])
LOGITS = np.float32([[0, 1, -np.inf, 2], [5, 0, 4, np.nan], [-np.inf] * 4])
CASES = {
    "uniform": each_dtype(R.stateless_uniform, FLOATS),
    "normal": each_dtype(R.stateless_normal, FLOATS, **ROUNDED),
    "truncated_normal": each_dtype(R.stateless_truncated_normal, FLOATS, **ROUNDED),
    "full_range": each_dtype(lambda *a, dtype: R.stateless_uniform(*a, None, None, dtype), INTEGERS, seeds=WIDE_SEEDS),
    "integers": seeded(
        lambda n, seed: [
            R.stateless_uniform([n], seed, -n, n, tf.int32),
            R.stateless_uniform([n], seed, -(2**31), 2**31 - 1, tf.int32),
            R.stateless_uniform([n], seed, -(2**63), 2**62 + 3, tf.int64),
            R.stateless_uniform([], seed, 5, 1000, tf.int64),
        ]
    ),
    "first_versions": seeded(first_versions, WIDE_SEEDS, **ROUNDED),
    "philox_by_name": seeded(lambda n, seed: R.stateless_uniform([n], seed, alg="philox")),
    "key_and_counter": Case(with_key, [list(x) for x in zip(SIZES, COUNTERS, np.int32([1, 1, 3]), strict=True)]),
    "derived_seeds": seeded(
        lambda n, seed: (
            R.split(seed, 3),
            R.fold_in(seed, n),
            RAW.StatelessRandomGetKeyCounterAlg(seed=seed),
            RAW.StatelessRandomGetAlg(),
        )
    ),
    "loop": seeded(in_a_loop),
    "shuffle": seeded(lambda n, seed: R.experimental.stateless_shuffle(tf.range(n)[:, None] * [1, -1], seed)),
    "shuffle_strings": seeded(lambda n, seed: R.experimental.stateless_shuffle(texts("a", "b", "", "d"), seed)),
    "categorical": seeded(lambda n, seed: R.stateless_categorical(LOGITS, n, seed, tf.int32)),
    "gamma": seeded(
        lambda n, seed: R.stateless_gamma([n, 5], seed, [0.05, 0.9, 1, 1.01, 300], dtype=tf.float64), rtol=1e-12, atol=0
    ),
    "keras": seeded(lambda n, seed: keras.random.gamma([n], 2.0, seed=3), rtol=1e-6, atol=0),
    "poisson": seeded(lambda n, seed: R.stateless_poisson([n, 6], seed, [0, 0.3, 9.9, 10, 70, 1e6])),
    "binomial": seeded(
        lambda n, seed: R.stateless_binomial([n, 3, 6], seed, [[0.0], [25], [4000]], [0, 0.001, 0.4, 0.5, 0.9, 1])
    ),
    "dropout": Case(
        lambda x, seed: tf.nn.experimental.stateless_dropout(x, 0.3, seed),
        [[floats(2, 9), SEEDS[0]], [floats(5, 4), SEEDS[1]]],
    ),
    "images": Case(
        augmented,
        [[floats(4, 5, 6, 3, low=0, high=1), SEEDS[0]], [floats(2, 7, 4, 3, low=0, high=1), SEEDS[2]]],
        atol=1e-5,
    ),
    "crops": Case(
        crops,
        [[np.int32([100, 100, 3]), BOXES[:, :0], SEEDS[0]], [np.int32([37, 640, 3]), BOXES, SEEDS[1]]],
        **EXACT,
    ),
    "fractional_pools": Case(fractional_pools, [[floats(2, 11, 17, 2)], [floats(1, 28, 9, 2)]]),
}


@pytest.mark.parametrize("name", CASES)
def test_tensorflows_own_values(name):
    assert not check(CASES[name]).warnings


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-7), (np.float64, 1e-12)])
def test_values_that_depend_on_the_threads_are_those_of_one(dtype, tolerance):
    case = seeded(bounded_normals(dtype))
    converted = yobx.convert_tf_function(case.function, signature_of(case.feeds))
    for feed in case.feeds:
        want = on_one_thread(partial(case.function, *feed))
        assert_same(run(converted.proto, *feed), [want], tolerance, tolerance)
    assert converted.verify(case.feeds, locate=True).ok
