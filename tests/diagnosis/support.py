"""Models, ways to plant a fault in their conversion, and checks of the diagnosis."""

import keras
import numpy as np
from keras import layers

from tests.support import assert_same, run
from tests.tensorflow.oracle import randomised
from yobx.tensorflow.registry import BUILT_IN


def cnn():
    x = image = keras.Input((None, None, 3), name="image")
    for block in range(3):
        y = layers.Conv2D(6, 3, padding="same", name=f"conv{block}")(x)
        y = layers.Activation("tanh", name=f"act{block}")(layers.BatchNormalization(name=f"norm{block}")(y))
        x = layers.Add(name=f"add{block}")([x, y]) if block else y
    return randomised(keras.Model(image, layers.Dense(8, name="head")(layers.GlobalMaxPool2D()(x)), name="net"))


def transformer():
    ids = keras.Input((None,), dtype="int32", name="ids")
    x = layers.Embedding(30, 8)(ids)
    for block in range(3):
        x = x + layers.MultiHeadAttention(2, 4, name=f"attention{block}")(x, x, use_causal_mask=True)
        x = layers.LayerNormalization(name=f"norm{block}")(x + layers.Dense(8, "gelu", name=f"dense{block}")(x))
    return randomised(keras.Model(ids, x, name="net"))


def wrong_in(layer, op_type, corrupt=lambda g, y: g.op.Mul(y, 1.05)):
    """Returns `extra_converters` that corrupt one op type in one layer, and leave it right in the others."""

    def planted(g, sts, outputs, op):
        y = BUILT_IN[op_type](g, sts, outputs, op)
        return corrupt(g, y) if layer in op.name else y

    return {op_type: planted}


def assert_divergence(report, cause, op_type, *parts_of_path):
    """Checks the cause and the op that the report names, and returns its divergence."""
    found = report.divergence
    assert report.ok == (cause in ("tie", "rounding"))
    assert found is not None, report
    assert (found.cause, found.op_type) == (cause, op_type), report
    assert all(part in found.path for part in parts_of_path), report
    assert found.path in str(report)
    return found


def assert_case_reproduces(report, folder, most_nodes):
    report.save_case(folder)
    inputs, expected = (np.load(folder / name) for name in ("inputs.npz", "expected.npz"))
    assert len(report.divergence.case.model.graph.node) <= most_nodes
    (got,), (want,) = run(folder / "model.onnx", *inputs.values()), expected.values()
    assert_same([np.abs(got.astype(np.float64) - want).max()], [np.float64(report.divergence.error)], rtol=1e-2, atol=0)
