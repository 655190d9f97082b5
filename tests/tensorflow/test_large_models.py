import subprocess
import sys

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers

import yobx
from tests.support import assert_same, floats, ints, run

TABLE, KERNEL = tf.Variable(floats(300, 64) / 8), tf.Variable(floats(3, 3, 32, 32) / 8)
IDS, IMAGE, ROWS = ints(2, 5, low=0, high=300), floats(1, 6, 6, 32), floats(2, 300)


def convolve(x):
    return tf.nn.conv2d(x, KERNEL, 1, "SAME")


TIED = {
    "embedding": (TABLE, IDS, lambda ids: tf.matmul(tf.gather(TABLE, ids), TABLE, transpose_b=True) * 0.125),
    "einsum": (TABLE, IDS, lambda ids: tf.einsum("btd,vd->btv", tf.gather(TABLE * 1, ids) * 8, TABLE) + floats(300)),
    "autoencoder": (TABLE, ROWS, lambda x: tf.tanh(x @ TABLE * floats(64)) @ tf.transpose(TABLE) * floats(300)),
    "convolutions": (KERNEL, IMAGE, lambda x: convolve(tf.tanh(convolve(x) * floats(32))) * floats(32, seed=1)),
    "mirrored": (KERNEL, IMAGE, lambda x: tf.nn.conv2d_transpose(convolve(x) * floats(32), KERNEL, x.shape, 1) * 0.5),
    "loop": (KERNEL, IMAGE, lambda x: tf.map_fn(lambda row: convolve(row[None]) * floats(32), convolve(x) * 0.5)),
}


@pytest.mark.parametrize("name", TIED)
def test_tied_weights_are_stored_once(name):
    weight, x, function = TIED[name]
    model = yobx.to_onnx(function, [x]).proto
    assert_same(run(model, x), [function(tf.constant(x))], rtol=1e-4, atol=1e-4)
    assert model.ByteSize() < 1.2 * weight.numpy().nbytes


@pytest.mark.slow
def test_a_model_past_protobufs_limit(tmp_path):
    x = features = keras.Input((8192,), name="features")
    for _ in range(9):
        x = layers.Dense(8192, "relu", kernel_initializer="he_uniform")(x)
    model, path = keras.Model(features, x), tmp_path / "model.onnx"
    converted = yobx.to_onnx(model)
    with pytest.raises(yobx.ConversionError, match=r"2 GB .* save\(\)"):
        _ = converted.proto
    converted.save(path)
    onnx.checker.check_model(path, full_check=True)
    for tensor in onnx.load(path, load_external_data=False).graph.initializer:
        assert np.prod(tensor.dims) < 1e6 or onnx.external_data_helper.ExternalDataInfo(tensor).offset % 65536 == 0
    assert_same(run(path, floats(3, 8192)), [model(floats(3, 8192))], rtol=1e-3, atol=1e-3)
    assert (report := converted.verify()).ok, report
    assert (report := yobx.verify(model, path)).ok, report

    model.save(tmp_path / "model.keras")
    del model, converted
    command = [sys.executable, "-m", "yobx", "convert", "model.keras", "-o", "model.onnx"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "Parity: matches the source" in result.stdout, result.stderr
    (data,) = tmp_path.glob("model.onnx.*.data")
    assert data.name in result.stdout
    for file in tmp_path.iterdir():  # pytest would keep these gigabytes.
        file.unlink()
