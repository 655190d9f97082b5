"""Generated values come from what the source does with them, and the report says what they did not reach."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers

import yobx
from tests.parity.support import against, assert_tells_apart, spec
from tests.support import floats
from tests.tensorflow.oracle import chain
from tests.torch.oracle import Module

ROWS, IDS = [spec(None, 4)], [spec(None, None, dtype=tf.int32)]
TABLE = floats(20_000, 2)


def with_row_changed(table, row):
    return table + (np.arange(len(table)) == row)[:, None]


@pytest.mark.parametrize("row", [0, 12_345, 19_999])
def test_each_row_of_a_table_is_read(row):
    assert_tells_apart(lambda i: tf.gather(TABLE, i), lambda i: tf.gather(with_row_changed(TABLE, row), i), IDS)


def test_the_range_of_ids_does_not_come_from_the_file():
    assert not against(lambda i: tf.gather(TABLE, i), lambda i: tf.gather(TABLE[:10_000], i), IDS).ok


def test_ids_with_an_offset_stay_in_range():
    wrong = with_row_changed(TABLE, 19_999)
    assert_tells_apart(lambda i: tf.gather(TABLE, i - 50_000), lambda i: tf.gather(wrong, i - 50_000), IDS)


@pytest.mark.parametrize("dtype", [tf.int32, tf.float32])
def test_each_column_has_the_range_of_its_own_table(dtype):
    def model(table):
        def function(x):
            ids = tf.cast(x, tf.int32)
            return tf.gather(TABLE[:3], ids[:, 0]) + tf.gather(table, ids[:, 1]) * tf.cast(x[:, 2:], tf.float32)

        return function

    assert_tells_apart(model(TABLE[:900]), model(with_row_changed(TABLE[:900], 700)), [spec(None, 3, dtype=dtype)])


def test_pytorchs_example_does_not_limit_its_ids():
    right, wrong = (torch.nn.Embedding.from_pretrained(torch.tensor(x)) for x in (TABLE, with_row_changed(TABLE, 777)))
    assert_tells_apart(right.eval(), wrong.eval(), (torch.tensor([[1, 2, 3]] * 2),), dynamic_shapes=({0: "batch"},))


def test_ids_that_the_source_clips_go_past_the_table():
    def clipped(i):
        return tf.gather(TABLE[:100], tf.minimum(i, 99))

    assert_tells_apart(clipped, lambda i: tf.gather(TABLE[:100], i % 100), IDS)


def test_a_table_that_is_too_large_for_the_budget_is_reported():
    report = yobx.to_onnx(lambda i: tf.gather(TABLE, i), [spec(1, 4, dtype=tf.int32, name="ids")]).verify()
    assert "ids took about 128 of its 20,000 ids or keys" in report.notes


def test_indices_into_a_dynamic_axis_follow_its_size():
    report = yobx.to_onnx(lambda x, i: tf.gather(x, i), [spec(None, 2, name="x"), spec(50, dtype=tf.int32)]).verify()
    assert report.ok, report
    assert {1, 3} < set(report.sizes["batch"])


def twins(make):
    right, wrong = make(False), make(True)
    wrong.set_weights(right.get_weights())
    return right, wrong


def test_padding_ids_are_fed():
    def model(is_wrong):
        return chain((None,), layers.Embedding(20_000, 4, mask_zero=not is_wrong), layers.GRU(3), dtype="int32")

    assert_tells_apart(*twins(model))


def test_masked_steps_are_fed():
    assert_tells_apart(*twins(lambda wrong: chain((None, 5), layers.Masking(-98.0 if wrong else -99.0), layers.GRU(3))))


def test_a_row_that_is_all_padding_is_fed():
    def mean(least):
        return lambda i: 1 / tf.maximum(tf.reduce_sum(tf.cast(i != 0, tf.float32), 1), least)

    assert_tells_apart(mean(1.0), mean(0.5), [spec(None, 30, dtype=tf.int32)])


WORDS = [f"w{number}" for number in range(3000)]


@pytest.mark.parametrize(
    "changed", [{"vocabulary": [*WORDS[:-1], "other"]}, {"standardize": None}, {"output_sequence_length": 40}]
)
def test_texts_hold_the_vocabulary_in_sentences(changed):
    def model(**settings):
        vectorizer = layers.TextVectorization(**({"vocabulary": WORDS, "output_sequence_length": 50} | settings))
        return lambda texts: tf.reduce_sum(vectorizer(texts), 1)

    assert_tells_apart(model(), model(**changed), [spec(None, 1, dtype=tf.string)])


@pytest.mark.parametrize(("keys", "dtype"), [(WORDS, tf.string), (np.arange(50) * 10**7 + 3, tf.int64)])
@pytest.mark.parametrize("fault", ["key", "default"])
def test_a_lookup_gets_its_keys_and_others(keys, dtype, fault):
    def lookup(values, default):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
        return lambda x: table.lookup(x)

    values = np.arange(len(keys))
    wrong = lookup(np.where(values == 17, 0, values), -1) if fault == "key" else lookup(values, -2)
    assert_tells_apart(lookup(values, -1), wrong, [spec(None, dtype=dtype)])


@pytest.mark.parametrize(
    "model",
    [
        lambda t: lambda x: tf.where(x > 1000 * t, x, 0),
        lambda t: lambda x: tf.cast((x / 255 - 0.5) * 2 < 30 * t, tf.int32),
        lambda t: lambda x: tf.where(tf.abs(x - 300) < 20 * t, 1, 0),
        lambda t: lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[-70.0, 500.0 * t, 9000.0]),
        lambda t: lambda x: tf.cond(tf.reduce_mean(x) > 77, lambda: x * t, lambda: x),
        lambda t: lambda x: tf.clip_by_value(tf.nn.relu(x @ floats(4, 4)) @ floats(4, 2), -1e4 * t, 1e4 * t),
        lambda t: lambda x: x / tf.sqrt(tf.reduce_sum(x * x, 1, True) + 1e-6 * t),
    ],
)
def test_values_reach_both_sides_of_a_threshold(model):
    assert not assert_tells_apart(model(1.0), model(1.03), ROWS).notes


def test_a_fault_at_a_large_threshold_is_not_taken_for_rounding():
    assert_tells_apart(*(lambda x, t=t: tf.where(x > t, x, 0) for t in (1000.7, 1010.7)), ROWS)


def test_many_inputs_share_their_runs():
    def model(table):
        return lambda *ids: tf.add_n([tf.gather(table if n == 17 else TABLE[:90], i) for n, i in enumerate(ids)])

    inputs = [spec(None, dtype=tf.int32, name=f"id{number}") for number in range(24)]
    assert assert_tells_apart(model(TABLE[:90]), model(with_row_changed(TABLE[:90], 41)), inputs).runs < 60


def test_values_hit_a_threshold_exactly():
    assert_tells_apart(lambda x: x > 0.3, lambda x: x >= 0.3, ROWS)
    right, wrong = Module(lambda self, x: x.clamp(max=40) < 12.3), Module(lambda self, x: x.clamp(max=40) <= 12.3)
    assert_tells_apart(right, wrong, (torch.ones(2, 3),))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda x: tf.where(tf.math.is_nan(x), 1.5, x), lambda x: tf.where(tf.math.is_nan(x), 0.0, x)),
        (lambda x: tf.where(tf.math.is_finite(x), x, 0), lambda x: tf.where(tf.math.is_nan(x), 0.0, x)),
        (lambda x: tf.math.divide_no_nan(1.0, x - 7), lambda x: 1 / (x - 7)),
        (lambda x: tf.round(x), lambda x: tf.floor(x + 0.5)),
        (lambda x: tf.tanh(x), lambda x: tf.sinh(x) / tf.cosh(x)),
    ],
)
def test_values_with_a_rule_of_their_own_are_fed(right, wrong):
    assert_tells_apart(right, wrong, ROWS)


def test_integers_that_are_divided_get_many_digits():
    right, wrong = (lambda x, t=t: tf.gather(TABLE, tf.cast(x, t) % 1000) for t in (tf.int64, tf.int32))
    assert_tells_apart(right, wrong, [spec(None, dtype=tf.int64)])


@pytest.mark.parametrize("clean", [tf.strings.lower, tf.strings.strip, lambda x: tf.strings.regex_replace(x, "'", "")])
def test_words_come_untidy(clean):
    lookup = layers.StringLookup(vocabulary=["red", "green", "blue"])
    assert_tells_apart(lambda x: lookup(clean(x)), lambda x: lookup(x), [spec(None, dtype=tf.string)])


def test_lengths_reach_the_end_of_a_long_axis():
    def model(cap):
        return lambda x, n: x * tf.sequence_mask(tf.minimum(n, cap), tf.shape(x)[1], tf.float32)

    assert_tells_apart(model(100), model(99), [spec(None, None), spec(None, dtype=tf.int32)])


def test_a_cache_has_time_to_fill():
    def model(size):
        cache = tf.Variable(tf.zeros([0, 4]), shape=[None, 4], name="cache")
        return lambda x: tf.reduce_mean(cache.assign(tf.concat([cache, x], 0)[-size:]), 0)

    assert_tells_apart(model(64), model(65), [spec(1, 4)])


def test_a_loop_reaches_its_cap():
    def model(cap):
        def is_large(i, x):
            return (i < cap) & (tf.reduce_max(tf.abs(x)) > 0.01)

        return lambda x: tf.while_loop(is_large, lambda i, x: (i + 1, x * 0.9), (0, x))[1]

    assert_tells_apart(model(100), model(80), ROWS)


def test_each_case_of_a_switch_and_each_flag_is_taken():
    def model(last, on):
        def function(x, choice, flag):
            y = tf.switch_case(choice, [lambda k=k: x * k for k in (*range(1, 15), last)])
            return tf.cond(flag, lambda: y, lambda: y + on)

        return function

    inputs = [*ROWS, spec(dtype=tf.int32), spec(dtype=tf.bool)]
    assert not assert_tells_apart(model(15, 1), model(16, 1), inputs).notes
    assert_tells_apart(model(15, 1), model(15, 2), inputs)


@pytest.mark.parametrize(
    ("function", "note"),
    [
        (lambda x: tf.minimum(tf.tanh(x), 5.0, name="cap"), "Minimum at cap was never seen to get a value above 5"),
        (lambda x: tf.cond(tf.sin(x[0, 0]) > 2, lambda: x, lambda: -x), "was never seen to take the branch for true"),
        (lambda x: {"y": x, "zero": x * 0}, "constant values in every run for zero"),
    ],
)
def test_what_was_not_reached_is_reported(function, note):
    report = yobx.to_onnx(function, ROWS).verify()
    assert report.ok
    assert note in str(report)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (tf.linalg.cholesky, [spec(None, 4, 4)]),
        (tf.linalg.inv, [spec(None, None, None)]),
        (tf.math.invert_permutation, [spec(10, dtype=tf.int32)]),
        (tf.math.segment_sum, [spec(None, 2), spec(None, dtype=tf.int32)]),
        (tf.searchsorted, [spec(None), spec(None)]),
        (tf.strings.to_number, [spec(None, dtype=tf.string)]),
        (tf.gather_nd, [spec(3, 50), spec(20, 2, dtype=tf.int32)]),
        (lambda x, rate: tf.raw_ops.Mfcc(spectrogram=x * x, sample_rate=rate), [spec(1, 3, 257), spec(dtype=tf.int32)]),
        (lambda x: tf.math.log(x - 500), ROWS),
        (tf.math.polygamma, ROWS * 2),
    ],
)
def test_what_an_op_requires_is_respected(function, inputs):
    def negated(*xs):
        return -function(*xs)

    assert_tells_apart(lambda *xs: function(*xs), negated, inputs)


def test_values_that_set_sizes_stay_small():
    converted = yobx.to_onnx(lambda n: tf.ones(tf.minimum(n, 10**6)) * 2, [spec(3, dtype=tf.int32)])
    assert converted.verify().ok


def test_the_same_model_gets_the_same_inputs():
    converted = yobx.to_onnx(keras.Sequential([keras.Input((None, 3)), layers.Dense(2, "relu6")]))
    assert converted.verify().to_dict() == converted.verify().to_dict()
