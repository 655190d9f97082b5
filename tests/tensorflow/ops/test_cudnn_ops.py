"""These ops have no CPU kernel. The oracle is Keras: its own call of cuDNN is traced, and its layer runs without."""

import sys

import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import yobx
from tests.support import assert_same, floats, nested_op_counts, run
from tests.tensorflow.oracle import expected, randomised
from yobx.tensorflow.analysis.nested_functions import all_operations

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

UNITS = 4


@pytest.mark.skipif(not tf.sysconfig.get_build_info()["is_cuda_build"], reason="Keras orders the gates by the build")
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("is_masked", [False, True])
def test_keras_traced_as_on_a_machine_with_a_gpu(kind, is_masked, monkeypatch):
    # Without zeros for padding, Keras's outputs there depend on the device.
    # Keras 3.10 cannot trace a GRU with return_state there.
    layer = layers.Bidirectional(getattr(layers, kind)(UNITS, return_sequences=True, return_state=kind == "LSTM"))
    layer(floats(1, 1, 3))
    randomised(layer)

    def function(x, lengths):
        return layer(x, mask=tf.range(tf.shape(x)[1]) < lengths[:, None] if is_masked else None)

    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["keras.src.backend.tensorflow.rnn"], "_is_gpu_available", lambda: True)
        traced = tf.function(function).get_concrete_function(
            tf.TensorSpec([None, None, 3]), tf.TensorSpec([None], "int32")
        )
    assert "CudnnRNNV3" in {op.type for op in all_operations(traced.graph)}
    proto = yobx.to_onnx(traced).proto
    assert nested_op_counts(proto)[kind] == 2
    for x, lengths in ((floats(3, 5, 3), np.int32([5, 1, 3])), (floats(1, 2, 3), np.int32([2]))):
        assert_same(run(proto, x, lengths), expected(function, [x, lengths]), atol=1e-5)


def canonical(layer):
    """A Keras layer's matrices and biases in cuDNN's order."""
    kernel, recurrent, bias = layer.get_weights()
    order = {"LSTM": [0, 1, 2, 3], "GRU": [1, 0, 2], "SimpleRNN": [0]}[type(layer).__name__]
    biases = bias if bias.ndim == 2 else [bias - 0.25, np.full_like(bias, 0.25)]
    return [[np.split(w.T, len(order))[gate] for w in both for gate in order] for both in ((kernel, recurrent), biases)]


MODES = {
    "lstm": (layers.LSTM, {}),
    "gru": (layers.GRU, {}),
    "rnn_tanh": (layers.SimpleRNN, {}),
    "rnn_relu": (layers.SimpleRNN, {"activation": "relu"}),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("op_type", ["CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"])
def test_two_bidirectional_layers(mode, op_type):
    kind, options = MODES[mode]
    stack = [layers.Bidirectional(kind(UNITS, return_sequences=True, return_state=True, **options)) for _ in range(2)]
    for layer, width in zip(stack, (3, 2 * UNITS), strict=True):
        layer(floats(1, 1, width))
        randomised(layer)
    parts = [canonical(half) for layer in stack for half in (layer.forward_layer, layer.backward_layer)]
    weights, biases = ([w for part in parts for w in part[i]] for i in (0, 1))
    settings, count = {"rnn_mode": mode, "direction": "bidirectional"}, 1 + (mode == "lstm")

    def function(x, h, c, lengths):
        sizes = {"num_layers": 2, "num_units": UNITS, "input_size": 3}
        params = tf.raw_ops.CudnnRNNCanonicalToParams(weights=weights, biases=biases, **sizes, **settings)
        more = {"sequence_lengths": lengths} if op_type == "CudnnRNNV3" else {}
        return getattr(tf.raw_ops, op_type)(input=x, input_h=h, input_c=c, params=params, **settings, **more)[
            : 1 + count
        ]

    state = tf.TensorSpec([4, None, UNITS])
    proto = yobx.to_onnx(function, [tf.TensorSpec([None, None, 3]), state, state, tf.TensorSpec([None], "int32")]).proto
    for steps, lengths in ((5, np.int32([5, 1, 3])), (2, np.int32([2]))):
        x, starts = floats(steps, len(lengths), 3), [floats(4, len(lengths), UNITS, seed=i) for i in (0, 1)]
        mask = tf.constant(np.arange(steps) < lengths[:, None]) if op_type == "CudnnRNNV3" else None
        y, finals = tf.transpose(x, [1, 0, 2]), []
        for index, layer in enumerate(stack):
            initial = [tf.constant(s[2 * index + half]) for half in (0, 1) for s in starts[:count]]
            y, *last = layer(y, mask=mask, initial_state=initial)
            finals += last
        want = [tf.transpose(y, [1, 0, 2]), *(np.stack(finals[i::count]) for i in range(count))]
        assert_same(run(proto, x, *starts, lengths), want, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"dropout": 0.5}, "dropout"), ({"input_mode": "skip_input"}, "linear_input"), ({"time_major": False}, "order")],
)
def test_what_cannot_be_matched_is_refused(settings, reason):
    def function(x):
        h = tf.zeros([2, 2, 3])
        return tf.raw_ops.CudnnRNNV3(
            input=x, input_h=h, input_c=h, params=floats(192), sequence_lengths=[2, 2], **settings
        )[0]

    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        yobx.to_onnx(function, [tf.TensorSpec([2, 2, 3])])
