"""Keras's recurrent layers: which become native nodes, and that those answer as Keras does."""

import itertools
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import yobx
from tests.support import assert_same, floats, nested_op_counts, op_counts, ports, run, session_for
from tests.tensorflow.oracle import Case, check, expected, randomised, unary

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

NATIVE = {"LSTM": "LSTM", "GRU": "GRU", "SimpleRNN": "RNN"}
SERIES = floats(1, 6, 3), floats(4, 2, 3), floats(2, 1, 3)
#: Padding on the right, on the left, in the middle, everywhere and nowhere.
MASKS = np.array([[1, 1, 0, 0, 0], [0, 0, 1, 1, 1], [1, 0, 0, 1, 0], [0] * 5, [1] * 5], bool), np.zeros((2, 3), bool)
MASKED = [[floats(*mask.shape, 3), mask] for mask in MASKS]

every_kind = pytest.mark.parametrize("kind", NATIVE)
both_keras = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])


def built(layer, shape=(2, 2, 3)):
    layer(tf.zeros(shape, layer.compute_dtype))
    return randomised(layer)


def recurrent(library, kind, units=4, **options):
    return getattr(library.layers, kind)(units, **{"return_sequences": True, "return_state": True} | options)


def check_native(function, feeds, nodes, tolerance=1e-5, **options):
    converted = check(Case(function, feeds, rtol=tolerance, atol=tolerance), **options)
    counts = nested_op_counts(converted.proto)
    assert {kind: counts[kind] for kind in ("Loop", *NATIVE.values()) if counts[kind]} == nodes
    return converted


def check_layer(layer, nodes, series=SERIES, **options):
    return check_native(lambda x: layer(x, training=False), [[x] for x in series], nodes, **options)


OPTIONS = {
    "plain": {},
    "last_only": {"return_sequences": False, "return_state": False},
    "backwards": {"go_backwards": True},
    "no_bias": {"use_bias": False},
    "one_unit": {"units": 1},
    "dropout": {"dropout": 0.3, "recurrent_dropout": 0.2},
}


@both_keras
@every_kind
@pytest.mark.parametrize("options", OPTIONS)
def test_options(library, kind, options):
    converted = check_layer(built(recurrent(library, kind, **OPTIONS[options])), {NATIVE[kind]: 1})
    assert not converted.initial_state
    assert not converted.warnings


@both_keras
@pytest.mark.parametrize("options", [{}, {"use_bias": False}, {"recurrent_dropout": 0.1}], ids=str)
def test_a_gru_that_resets_before(library, options):
    check_layer(built(recurrent(library, "GRU", reset_after=False, **options)), {"GRU": 1})


@every_kind
@pytest.mark.parametrize("name", ["relu", "sigmoid", None, "elu", "leaky_relu", "softsign", "hard_sigmoid"])
def test_activations(kind, name):
    gates = {} if kind == "SimpleRNN" else {"recurrent_activation": "hard_sigmoid"}
    check_layer(built(recurrent(keras, kind, activation=name, **gates)), {NATIVE[kind]: 1}, tolerance=2e-5)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("name", ["hard_sigmoid", "tanh", "relu", None])
def test_gate_activations_of_tf_keras(kind, name):
    layer = built(recurrent(tf_keras, kind, recurrent_activation=name))
    check_layer(layer, {kind: 1}, [4 * x for x in SERIES] if name == "hard_sigmoid" else SERIES, tolerance=1e-4)


@every_kind
@pytest.mark.parametrize("way", [{"opset": 13}, {"opset": 22}], ids=str)
def test_other_opsets(kind, way):
    layer = built(recurrent(keras, kind))
    check_native(lambda x, mask: layer(x, mask=mask), MASKED, {NATIVE[kind]: 1}, **way)


@every_kind
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 5, 3)])
def test_static_sizes(kind, shape):
    check_layer(built(recurrent(keras, kind), shape), {NATIVE[kind]: 1}, [floats(*shape)])


@both_keras
@every_kind
@pytest.mark.parametrize(
    "options", ["plain", *(pytest.param(x, marks=pytest.mark.slow) for x in ("last_only", "dropout"))]
)
def test_initial_states_broadcast_as_in_keras(library, kind, options):
    layer, count = built(recurrent(library, kind, **OPTIONS[options])), 1 + (kind == "LSTM")
    sizes = [(3, 3), (2, 2)] + [(3, 1), (1, 3)] * (options != "dropout")
    feeds = [[floats(n, 2 + n, 3), *(floats(m, 4, seed=i) for i in range(count))] for n, m in sizes]
    check_native(lambda x, *states: layer(x, initial_state=list(states), training=False), feeds, {NATIVE[kind]: 1})


ZERO_OUTPUT = {"zero_output_for_mask": True}
#: tf-keras traces a masked LSTM or GRU slowly, so the quick suite gives each option to only one of them.
QUICK_MASKS_OF_TF_KERAS = [("LSTM", True, {}), ("GRU", False, {"go_backwards": True}), ("GRU", True, ZERO_OUTPUT)]


def mask_variants():
    for variant in itertools.product(NATIVE, [True, False], [{}, {"go_backwards": True}, ZERO_OUTPUT]):
        name, is_quick = "-".join(map(str, variant)), variant[0] == "SimpleRNN" or variant in QUICK_MASKS_OF_TF_KERAS
        yield pytest.param(keras, *variant, id=f"keras-{name}")
        yield pytest.param(tf_keras, *variant, id=f"tf_keras-{name}", marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("library", "kind", "return_sequences", "options"), [*mask_variants()])
def test_masks(library, kind, return_sequences, options):
    layer = built(recurrent(library, kind, return_sequences=return_sequences, **options))

    def function(x, mask):
        start = tf.tile(x[:, 0, :1], [1, 4])
        return layer(x, mask=mask, initial_state=[start, -start][: 1 + (kind == "LSTM")])

    check_native(function, MASKED, {NATIVE[kind]: 1})


@both_keras
@pytest.mark.parametrize(
    "mode", ["concat", *(pytest.param(x, marks=pytest.mark.slow) for x in ("sum", "ave", "mul", None))]
)
@pytest.mark.parametrize("return_sequences", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_bidirectional_after_masking(library, mode, return_sequences):
    x = library.Input((None, 3))
    both = library.layers.Bidirectional(recurrent(library, "GRU", return_sequences=return_sequences), merge_mode=mode)
    model = randomised(library.Model(x, both(library.layers.Masking()(x))))
    check_layer(model, {"GRU": 1}, [x * mask[..., None] for x, mask in MASKED])


@pytest.mark.parametrize(
    ("library", "kind", "mode"), [(keras, "LSTM", "concat"), (tf_keras, "GRU", "sum"), (keras, "SimpleRNN", None)]
)
def test_two_bidirectional_layers_are_two_nodes_and_reverse_nothing(library, kind, mode):
    x = library.Input((None, 3))
    y = library.layers.Bidirectional(recurrent(library, kind, return_state=False))(x)
    model = randomised(library.Model(x, library.layers.Bidirectional(recurrent(library, kind), merge_mode=mode)(y)))
    proto = check_layer(model, {NATIVE[kind]: 2}, target="portable").proto
    assert all(len(node.input) < 5 for node in proto.graph.node if node.op_type == "Slice")


@pytest.mark.parametrize(("kind", "activation"), [("LSTM", "tanh"), ("GRU", "tanh"), ("SimpleRNN", "relu")])
def test_nan_spreads_both_ways_from_given_states(kind, activation):
    layer, (x, mask) = built(layers.Bidirectional(recurrent(keras, kind, activation=activation))), MASKED[0]
    x, start = x.copy(), floats(5, 4)
    x[0, 3, 0] = x[2, 3, 1] = x[4, 2, 0] = start[1, 2] = np.nan
    x[..., 2] = mask

    def function(x, start):
        states = [tf.ones_like(start), -tf.ones_like(start)] * (kind == "LSTM") + [tf.zeros_like(start), start]
        return layer(x, mask=x[..., 2] > 0, initial_state=states), layer(x, initial_state=states), layer(x)

    check_native(function, [[x, start], [x[:2, :4], start[:2]]], {NATIVE[kind]: 3})


@both_keras
def test_a_mask_from_an_embedding_passes_through_stacked_layers(library):
    stack = [library.layers.LSTM(4, return_sequences=True), library.layers.SimpleRNN(2)]
    first = [library.Input((None,), dtype="int32"), library.layers.Embedding(9, 3, mask_zero=True)]
    model = randomised(library.Sequential([*first, *stack]))
    check_layer(model, {"LSTM": 1, "RNN": 1}, [(mask * np.arange(1, 1 + mask.shape[1])).astype("i") for mask in MASKS])


@every_kind
@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_nan_spreads_as_in_keras_unless_it_is_masked(kind, activation):
    layer, (x, mask) = built(recurrent(keras, kind, activation=activation)), MASKED[0]
    x, start = x.copy(), floats(5, 4)
    x[0, 3, 0] = x[2, 3, 1] = x[3, 0, 0] = start[1, 2] = np.nan
    if activation == "tanh":
        x[4, 1, 0], x[4, 3, :2] = np.inf, -np.inf

    def function(x, mask, start):
        states = [tf.ones_like(start), start] if kind == "LSTM" else [start]
        return layer(x, mask=mask, initial_state=states), layer(x, initial_state=states)

    check_native(function, [[x, mask, start], [x[:2], mask[:2], start[:2]]], {NATIVE[kind]: 2})


@every_kind
def test_softplus_keeps_its_loop_and_its_range(kind):
    layer = built(recurrent(keras, kind, activation="softplus"))
    converted = check_layer(layer, {"Loop": 1}, [SERIES[0], 300 * SERIES[2]], tolerance=1e-4)
    assert not converted.warnings


@every_kind
@pytest.mark.parametrize("activation", ["tanh", "relu", None])
def test_infinity_gives_the_result_of_keras_or_an_error(kind, activation):
    layer = built(recurrent(keras, kind, activation=activation, return_state=False))

    def function(x, start):
        return layer(x, initial_state=[start] * (2 if kind == "LSTM" else 1))

    specs = [tf.TensorSpec((1, None, 3)), tf.TensorSpec((1, 4))]
    session, answered = session_for(yobx.to_onnx(function, specs).proto), 0
    for place, sign in itertools.product(range(4), (np.inf, -np.inf)):
        for spoiled in range(2):
            feed = [floats(1, 4, 3, seed=place), floats(1, 4, seed=place)]
            feed[spoiled].flat[place] = sign
            try:
                got = run(session, *feed)
            except Exception as error:
                assert "must not reach infinity" in str(error)
                continue
            assert_same(got, [function(*map(tf.constant, feed))], atol=1e-5)
            answered += 1
    assert answered or (kind, activation) in (("LSTM", "relu"), ("GRU", None))


RUN_ON_EMPTY_INPUTS = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
shapes = [(0, 4, 3), (2, 0, 3), (0, 0, 3)]
np.savez(sys.argv[2], *(y for shape in shapes for y in session.run(None, {"x": np.ones(shape, "f")})))
"""


def test_empty_inputs_do_not_abort_the_process(tmp_path):
    stack = [built(recurrent(keras, kind, return_sequences=each)) for kind in NATIVE for each in (True, False)]
    both_ways = [built(layers.Bidirectional(recurrent(keras, kind))) for kind in ("LSTM", "GRU")]

    def function(x):
        start = tf.ones([tf.shape(x)[0], 4])
        masks = None, tf.ones(tf.shape(x)[:2], bool)
        results = [y(x, mask=m, initial_state=[start] * len(y.state_size)) for y in stack for m in masks]
        return results + [y(x, mask=m) for y in both_ways for m in masks]

    converted = yobx.to_onnx(function, [tf.TensorSpec([None, None, 3], name="x")])
    assert "Loop" not in nested_op_counts(converted.proto)
    converted.save(tmp_path / "model.onnx")
    subprocess.run([sys.executable, "-c", RUN_ON_EMPTY_INPUTS, "model.onnx", "results.npz"], cwd=tmp_path, check=True)
    want = []
    for shape in [(0, 4, 3), (2, 0, 3), (0, 0, 3)]:  # With no steps, Keras needs to know the batch size.
        oracle = tf.function(function, input_signature=[tf.TensorSpec([shape[0], None, 3])])
        want += expected(oracle, [np.ones(shape, np.float32)])
    assert_same(list(np.load(tmp_path / "results.npz").values()), want)


def test_in_a_subclassed_model_a_function_and_a_loop_body():
    class Repeated(keras.Model):
        def __init__(self):
            super().__init__()
            self.gru = layers.GRU(3, return_sequences=True, dropout=0.1)

        def call(self, x):
            step = tf.function(lambda y: [self.gru(y) + 0.5])
            return tf.while_loop(lambda _: True, step, [x], maximum_iterations=tf.shape(x)[0])[0]

    assert not check_layer(built(Repeated()), {"Loop": 1, "GRU": 1}).initial_state


@pytest.mark.parametrize("library", [keras, pytest.param(tf_keras, marks=pytest.mark.slow)], ids=["keras", "tf_keras"])
def test_in_a_saved_model(library, tmp_path):
    stack = [
        library.layers.Bidirectional(library.layers.LSTM(4, return_sequences=True)),
        library.layers.GRU(2, dropout=0.1),
    ]
    model = randomised(library.Sequential([library.Input((None, 3)), library.layers.Masking(), *stack]))
    model.export(tmp_path, verbose=False) if library is keras else model.save(tmp_path)
    converted = yobx.to_onnx(tmp_path)
    counts = nested_op_counts(converted.proto)
    assert (counts["LSTM"], counts["GRU"], counts["Loop"], converted.initial_state) == (1, 1, 0, {})
    for x, mask in MASKED:
        assert_same(run(converted.proto, x * mask[..., None]), [model(x * mask[..., None]).numpy()])


def test_a_cell_that_is_written_by_hand():
    kernel, bias = tf.Variable(floats(7, 16)), tf.Variable(floats(16))

    def function(x):
        h = c = tf.zeros([tf.shape(x)[0], 4])
        for t in tf.range(tf.shape(x)[1]):
            i, j, f, o = tf.split(tf.concat([x[:, t], h], 1) @ kernel + bias, 4, 1)
            c = tf.tanh(j) * tf.sigmoid(i) + c * tf.sigmoid(f + 1.0)
            h = tf.tanh(c) * tf.sigmoid(o)
        return h, c

    check_native(function, [[x] for x in SERIES], {"LSTM": 1})


#: Each takes the input, the old states and the new ones, and gives the output and the states to go on with.
CHANGES = {
    "scaled_output": lambda x, old, new: (2 * new[0], new),
    "output_is_old": lambda x, old, new: (old[0], new),
    "last_state_halved": lambda x, old, new: (new[0], [*new[:-1], new[-1] / 2]),
    "residual": lambda x, old, new: (new[0] + old[0], [new[0] + old[0], *new[1:]]),
    "clipped": lambda x, old, new: (new[0], [tf.clip_by_value(state, -0.1, 0.1) for state in new]),
    "gated_by_input": lambda x, old, new: (
        new[0],
        [tf.where(x[:, :1] > 0, a, b) for a, b in zip(new, old, strict=True)],
    ),
    "columns_reversed": lambda x, old, new: (new[0], [state[:, ::-1] for state in new]),
}


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_subclass_keeps_its_own_arithmetic(kind, change):
    class Changed(getattr(layers, f"{kind}Cell")):
        def call(self, x, states, training=False):
            return CHANGES[change](x, states, super().call(x, states)[1])

    layer = getattr(layers, kind)(4, return_sequences=True, return_state=True)
    layer.cell = Changed(4)
    check_layer(built(layer), {"Loop": 1})


LOOPS = {
    "stacked_cells": lambda: layers.RNN([layers.LSTMCell(4), layers.GRUCell(2)], return_sequences=True),
    "activation_that_onnx_lacks": lambda: layers.LSTM(4, activation="silu"),
    "softmax": lambda: layers.SimpleRNN(4, activation="softmax"),
}


@pytest.mark.parametrize("name", LOOPS)
def test_other_cells_stay_loops(name):
    layer = built(LOOPS[name]())
    check_layer(layer, {"Loop": 1})
    check_native(lambda x, mask: layer(x, mask=mask), MASKED, {"Loop": 1})


def test_a_weight_that_is_nan_keeps_the_loop():
    layer = built(layers.LSTM(4))
    layer.cell.bias.assign(np.r_[np.nan, floats(15)])
    check_layer(layer, {"Loop": 1})


@every_kind
def test_float64_stays_exact_in_a_loop_and_float16_is_native(kind):
    layer = built(recurrent(keras, kind, dtype="float64"))
    assert not check_layer(layer, {"Loop": 1}, [x.astype("d") for x in SERIES], tolerance=1e-12).warnings
    check_layer(built(recurrent(keras, kind, dtype="mixed_float16")), {NATIVE[kind]: 1}, tolerance=5e-3)


@every_kind
def test_the_pass_can_be_skipped(kind):
    layer = built(recurrent(keras, kind))
    check_native(lambda x, mask: layer(x, mask=mask), MASKED, {"Loop": 1}, skip_passes=["recurrent"])


@every_kind
def test_unrolled(kind):
    layer = built(recurrent(keras, kind, unroll=True))
    check_native(lambda x, mask: layer(x, mask=mask), [MASKED[0], [x[:2] for x in MASKED[0]]], {})


@both_keras
@pytest.mark.parametrize("rank", [1, 2])
def test_conv_lstm(library, rank):
    layer = getattr(library.layers, f"ConvLSTM{rank}D")(2, 2, padding="same", return_sequences=True, return_state=True)
    frames = [floats(n, 4 - n, *[5] * rank, 3) for n in (1, 2)]
    check_layer(built(layer, frames[0].shape), {"Loop": 1}, frames)


@both_keras
@pytest.mark.parametrize("kind", ["Dense", "LSTM", "Conv1D"])
def test_time_distributed(library, kind):
    inner = getattr(library.layers, kind)(*[2, 2][: 1 + (kind == "Conv1D")])
    layer = built(library.layers.TimeDistributed(inner), (2, 2, 4, 3))
    check(unary(lambda x: layer(x), floats(1, 3, 4, 3), floats(2, 2, 4, 3), atol=1e-5))


def test_time_distributed_runs_every_step_of_a_dynamic_time_axis():
    """The oracle is the eager call, since Keras's own trace takes the batch size for the number of steps."""
    model = randomised(keras.Sequential([keras.Input((None, 4)), layers.TimeDistributed(layers.Dense(3))]))
    proto = yobx.to_onnx(model).proto
    for x in (floats(2, 5, 4), floats(3, 1, 4)):
        assert_same(run(proto, x), [model(x)])
    assert "call" not in vars(model.layers[0])


def test_weights_are_stored_once_in_the_operators_order_and_axes_keep_their_names():
    model = randomised(keras.Sequential([keras.Input((None, 128)), layers.GRU(128, return_sequences=True, name="y")]))
    proto = yobx.to_onnx(model, dynamic_shapes=({0: "batch", 1: "time"},)).proto
    (gru,) = (node for node in proto.graph.node if node.op_type == "GRU")
    assert set(gru.input[1:4]) <= {tensor.name for tensor in proto.graph.initializer}
    assert sum(tensor.ByteSize() for tensor in proto.graph.initializer) < 4.02 * model.count_params()
    assert ports(proto.graph.output) == {"y": ["batch", "time", 128]}
    assert op_counts(proto)["Transpose"] == 2
