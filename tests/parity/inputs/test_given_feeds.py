"""Feeds come as a bare dict, or as any iterable of batches."""

import numpy as np
import pytest
import tensorflow as tf
import torch

import yobx
from tests.parity.support import spec
from tests.support import floats
from tests.torch.oracle import Module

A, B, LABELS = floats(6, 3), floats(6, 3, seed=1), np.arange(6)
slices = tf.data.Dataset.from_tensor_slices


@pytest.fixture(scope="module")
def one():
    return yobx.to_onnx(lambda a: a * 2, [spec(None, 3)])


@pytest.fixture(scope="module")
def two():
    return yobx.to_onnx(lambda a, b: a - b, [spec(None, 3)] * 2)


@pytest.mark.parametrize(
    ("feeds", "runs"),
    [
        (lambda: {"a": A}, 1),
        (lambda: A, 1),
        (lambda: [A, B], 2),
        (lambda: ([x] for x in (A, B)), 2),
        (lambda: slices(A).batch(2), 3),
        (lambda: slices((A, LABELS)).batch(4), 2),
        (lambda: slices({"a": A, "label": LABELS}).batch(3).as_numpy_iterator(), 2),
    ],
)
def test_feeds_of_one_input(one, feeds, runs):
    report = one.verify(feeds())
    assert (report.ok, report.runs) == (True, runs)


@pytest.mark.parametrize("data", [(A, B), {"b": B, "a": A}, ((A, B), LABELS), ({"b": B, "a": A}, LABELS)])
def test_a_dataset_of_two_inputs(two, data):
    report = yobx.verify(lambda a, b: a - b + 1, two.proto, feeds=slices(data).batch(6), locate=False)
    assert (report.runs, report.outputs[0].scale) == (1, pytest.approx(np.abs(A - B + 1).max()))


def test_a_data_loader():
    converted = yobx.to_onnx(Module(lambda self, x: x.exp()), (torch.ones(2, 3),))
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.tensor(A), torch.tensor(LABELS)), 2)
    assert converted.verify(loader).runs == 3


def test_feeds_may_test_an_empty_batch_or_nan_alone():
    converted = yobx.to_onnx(lambda x: tf.math.log(x), [spec(None, 3)])
    assert converted.verify([A[:0]]).ok
    assert converted.verify([A * np.nan]).ok
    assert "nothing was compared" in converted.verify([-1 - np.abs(A)]).problems[0]
    assert not yobx.verify(lambda x: tf.math.log(x), converted.proto, feeds=[A[:0]]).ok


def test_an_empty_iterable_is_no_pass(one):
    assert "feeds is empty" in str(one.verify(iter(())))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        (lambda: [A, B], "1 of the inputs"),
        (lambda: [[]], "0 of the inputs"),
        (lambda: [[A, B[0]]], r"not \[3\]"),
        (lambda: [[A, [["a"]]]], "not float32"),
        (lambda: {"a": A, "c": B}, "the inputs are"),
        (lambda: "feeds.npz", "its type is str"),
        (lambda: slices((A, B)).batch(2).repeat(), "repeats forever"),
    ],
)
def test_bad_feeds_are_named(two, feeds, message):
    with pytest.raises(yobx.ConversionError, match=message):
        two.verify(feeds())
