"""`max_error` as a promise: the search for layers to keep, the refusals, and the measure itself."""

import logging

import numpy as np
import pytest

import yobx
from tests.optimizer.support import parsed
from tests.precision.support import error, perceptron, perceptron_with_outlier, stored_dtypes, weights
from tests.support import floats, run
from yobx.parity.comparison import Tolerance
from yobx.precision.loss import OutputLoss
from yobx.precision.parts import Part
from yobx.precision.search import parts_to_restore


@pytest.mark.parametrize("precision", ["int8-weights", "int8"])
def test_the_worst_layer_is_kept_and_named(precision, caplog):
    original, x = perceptron_with_outlier(), floats(50, 32, seed=1)
    with caplog.at_level(logging.INFO, "yobx"):
        converted = yobx.optimize(original, precision=precision, calibration=floats(64, 32), max_error=0.03)
    assert error(run(converted.proto, x)[0], run(original, x)[0]) < 0.03
    assert (converted.precision.kept_layers, converted.precision.kept_arithmetic) == (["second"], [])
    assert stored_dtypes(converted.proto).count("float32") == 1
    assert "Kept in float32: second" in converted.warnings
    assert "Ranking the layers" in caplog.text


def test_an_outlier_in_the_activations_costs_no_bytes():
    w1, w2 = weights(32, 64), weights(64, 48)
    w1[:, 0] *= 300
    w2[0] = 0
    converted = yobx.optimize(perceptron(w1=w1, w2=w2), precision="int8", calibration=floats(64, 32))
    assert (converted.precision.kept_layers, converted.precision.kept_arithmetic) == ([], ["second"])
    assert "float32" not in stored_dtypes(converted.proto)


@pytest.mark.parametrize("precision", ["float16", "int8-weights", "int8"])
def test_it_refuses_where_nothing_is_gained(precision):
    with pytest.raises(yobx.ConversionError, match=r"(?s)nothing is gained.*allow a max_error of") as caught:
        yobx.optimize(perceptron(), precision=precision, calibration=floats(16, 32), max_error=1e-5)
    advised = float(str(caught.value).split("max_error of ")[1].split(",")[0])
    converted = yobx.optimize(perceptron(), precision=precision, calibration=floats(16, 32), max_error=advised)
    assert not converted.precision.kept_layers


def test_the_error_is_measured_on_inputs_that_set_no_range():
    """Only the held-out batch is large, so the calibrated ranges clip it."""
    batches = [floats(4, 32, seed=seed) * scale for seed, scale in enumerate([1, 1, 1, 50])]
    converted = yobx.optimize(perceptron(), precision="int8", calibration=batches)
    assert converted.precision.kept_arithmetic == ["first", "second", "third"]


def test_labels_count_by_the_share_that_differ():
    text = "(float[n, 32] x) => (int64[n] y) {a = MatMul(x, w)  y = ArgMax<axis=1, keepdims=0>(a)}"
    original = parsed(text, w=weights(32, 200))
    data = [floats(500, 32, seed=seed) for seed in range(4)]
    converted = yobx.optimize(original, precision="int8-weights", calibration=data)
    differing = np.mean(run(converted.proto, data[3])[0] != run(original, data[3])[0])
    assert converted.precision.error == differing > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "fp16"}, "choose one of float16, int8-weights, int8"),
        ({"precision": "int8"}, "needs calibration data"),
        ({"max_error": 0.1}, "max_error serves only"),
        ({"calibration": floats(8, 32)}, "calibration serves only"),
        *(({"precision": "float16", "max_error": x}, "a share between 0 and 1") for x in (0, 2, np.nan, "1%")),
        ({"precision": "int8", "calibration": floats(8, 32), "metadata": {"yobx.precision": ""}}, "cannot be a key"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        yobx.optimize(perceptron(), **options)


def test_the_number_of_trials_does_not_grow_with_the_graph():
    parts = [Part(str(number), "") for number in range(5000)]
    trials = []

    def error_of(lowered):
        trials.append(lowered)
        return np.inf if {"17", "4000"} & lowered else 0.0

    assert [part.key for part in parts_to_restore(parts, error_of, error_of, 0.01)] == ["17", "4000"]
    assert len(trials) < 120


def loss_of(*runs):
    loss = OutputLoss(Tolerance())
    for got, want in runs:
        loss.add(np.asarray(got), np.asarray(want), None)
    return loss.error


def test_nothing_large_hides_an_error():
    y = floats(100)
    assert loss_of((y * 1e3, y * 1e3), (y * 1.1, y)) == pytest.approx(0.1 / np.sqrt(2))
    assert loss_of((np.append(y * 1.1, -1e9), np.append(y, -1e9))) == pytest.approx(0.1)
    assert loss_of((np.append(y * 1.1, np.nan), np.append(y, np.nan))) == pytest.approx(0.1)
    assert loss_of((y, y), ([np.inf], [1.0])) == loss_of((y, y), (y[:5], y[:6])) == np.inf


def test_a_lone_value_near_zero_does_not_decide():
    assert loss_of(([1.01], [1.0]), ([0.01], [1e-9]), ([-1.01], [-1.0])) == pytest.approx(0.01 * np.sqrt(1.5))


@pytest.mark.parametrize("seed", range(3))
def test_a_heavy_tail_beyond_the_calibration_data(seed):
    data, fresh = (np.random.default_rng(seed).lognormal(size=(n, 32)).astype(np.float32) for n in (400, 20_000))
    converted = yobx.optimize(perceptron(), precision="int8", calibration=data, max_error=0.05)
    assert error(run(converted.proto, fresh)[0], run(perceptron(), fresh)[0]) < 0.05
