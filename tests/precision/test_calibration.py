"""The forms of calibration data, its checks, and that it streams."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.optimizer.support import parsed
from tests.precision.support import error, perceptron, weights
from tests.support import floats, ints, run
from yobx import _pipeline
from yobx.precision import array_files

DATA = floats(32, 32)


def saved(path, save, *arrays, **named):
    save(path, *arrays, **named)
    return path


def refilled(buffer):
    for batch in DATA.reshape(-1, *buffer.shape):
        buffer[:] = batch
        yield buffer


FORMS = {
    "array": lambda folder: DATA.astype(np.float64),
    "dict": lambda folder: {"x": DATA, "labels": ints(32)},
    "batches": lambda folder: [[x] for x in DATA.reshape(8, 4, 32)],
    "two batches": lambda folder: [{"x": x} for x in DATA.reshape(2, 16, 32)],
    "generator": lambda folder: ({"x": x[None]} for x in DATA),
    "one buffer": lambda folder: refilled(np.empty((2, 32), np.float32)),
    "dataset": lambda folder: tf.data.Dataset.from_tensor_slices((DATA, ints(32))).batch(4),
    "npz": lambda folder: str(saved(folder / "d.npz", np.savez_compressed, x=DATA)),
    "npy": lambda folder: [saved(folder / "d.npy", np.save, DATA)],
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form, tmp_path):
    converted = yobx.optimize(perceptron(), precision="int8", calibration=FORMS[form](tmp_path))
    assert converted.precision.measured_on.startswith("8 held-out examples")
    assert error(run(converted.proto, DATA)[0], run(perceptron(), DATA)[0]) < 0.05


@pytest.mark.parametrize("data", [DATA, DATA[:31], DATA.reshape(16, 2, 32)])
def test_data_is_cut_to_a_fixed_batch_size(data):
    converted = yobx.optimize(perceptron(), dynamic_shapes={"x": [2, 32]}, precision="int8", calibration=data)
    assert error(run(converted.proto, DATA[:2])[0], run(perceptron(), DATA[:2])[0]) < 0.05


def test_data_may_begin_with_equal_examples():
    batches = [*[DATA[:1]] * 20, *DATA[:, None]]
    assert "held-out" in yobx.optimize(perceptron(), precision="int8", calibration=batches).precision.measured_on


def with_last(value):
    batches = [floats(2, 32, seed=seed) for seed in range(40)]
    batches[-1][0, 0] = value
    return batches


BAD = {
    "names": ({"a": DATA, "b": DATA}, r"has \['a', 'b'\], and the inputs are \['x'\]"),
    "shape": (DATA[:, :5], r"'x' is \[\w+, 32\], not \[\d+, 5\]"),
    "integers": (ints(32, 32, dtype=np.uint8), "'x' holds uint8, and that input takes float32"),
    "text": (np.full((32, 32), "a"), "'x' holds string"),
    "NaN": (with_last(np.nan), "feed 39: 'x' holds NaN"),
    "infinity": (with_last(np.inf), "feed 39: 'x' holds infinity"),
    "few": (DATA[:3], "too scant: it has only 3 distinct examples"),
    "all alike": (np.zeros((100, 32), np.float32), "too scant: it has only 1 distinct example"),
    "no batch": ([], "is empty"),
    "no row": (DATA[:0], "is empty"),
    "no file": ("missing.npz", "^cannot read the calibration data missing.npz"),
    "a number": (3, "its type is int"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_data_is_refused_before_the_conversion(name, monkeypatch):
    data, message = BAD[name]
    monkeypatch.delattr(_pipeline.Conversion, "run")
    with pytest.raises(ValueError, match=message):
        yobx.to_onnx(
            lambda x: x @ weights(32, 8), [tf.TensorSpec([None, 32], name="x")], precision="int8", calibration=data
        )


def test_ids_that_the_source_rejects():
    text = "(int64[n] ids) => (float[n, 8] y) {a = Gather(table, ids)  y = MatMul(a, w)}"
    with pytest.raises(ValueError, match="the source rejects the calibration data"):
        yobx.optimize(
            parsed(text, table=weights(20, 8), w=weights(8, 8)), precision="int8", calibration=np.arange(32)[::-1]
        )


@pytest.mark.parametrize("from_file", [False, True])
def test_the_data_streams(from_file, tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "_BLOCK_BYTES", 32_000)
    data = (floats(250, 32, seed=seed) for seed in range(600))
    if from_file:
        data = saved(tmp_path / "d.npz", np.savez, x=np.concatenate(list(data)))
    yobx.optimize(perceptron(), precision="int8", calibration=DATA)  # This imports what the measured call needs.
    tracemalloc.start()
    try:
        yobx.optimize(perceptron(), precision="int8-weights", calibration=data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 600 * 32_000 / 2
