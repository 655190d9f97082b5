"""Keras models that must convert alike on every back end. `python -m tests.keras.child` runs them."""

from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tests.support import floats, ints
from tests.tensorflow.oracle import randomised

QUICK, SLOW = {}, {}


@dataclass
class Case:
    model: Any
    #: The model's first argument in each call.
    calls: list
    #: The arguments of `to_onnx`.
    options: dict = field(default_factory=dict)
    #: What to convert, if it is not the model itself.
    path: str | None = None
    #: Operators that the file must have.
    operators: tuple = ()
    verifies: bool = False
    is_random: bool = False
    #: A pattern for the refusal, by back end.
    refusals: dict = field(default_factory=dict)


def quick(build):
    QUICK[build.__name__] = build
    return build


def slow(build):
    SLOW[build.__name__] = build
    return build


def chain(shape, *stack, dtype=None, batch_size=None):
    return randomised(keras.Sequential([keras.Input(shape, batch_size, dtype, name="x"), *stack]))


def series(width=3):
    return [floats(2, 5, width), floats(3, 1, width), floats(1, 9, width)]


def padded_ids():
    return [np.array(rows, np.int32) for rows in ([[1, 2, 0, 0], [0, 3, 0, 4], [0, 0, 0, 0]], [[0, 5]], [[2], [0]])]


def images():
    return [floats(2, 9, 12, 3), floats(1, 14, 11, 3), floats(1, 8, 8, 3)]


@quick
def dict_in_and_out():
    inputs = {"b": keras.Input((2,), name="right"), "a": keras.Input((3,), name="left")}
    hidden = layers.Dropout(0.5)(layers.BatchNormalization()(layers.Concatenate()([inputs["a"], inputs["b"]])))
    model = randomised(keras.Model(inputs, {"z": layers.Dense(2)(hidden), "y": ops.argmax(hidden, -1)}))
    return Case(model, [{"a": floats(n, 3), "b": floats(n, 2)} for n in (1, 4)], verifies=True)


@quick
def masked_lstm():
    model = chain((None,), layers.Embedding(6, 3, mask_zero=True), layers.LSTM(2, return_sequences=True), dtype="int32")
    return Case(model, padded_ids(), operators=("LSTM",))


@quick
def stateful_gru():
    model = chain((None, 3), layers.GRU(2, stateful=True), batch_size=2)
    return Case(model, [floats(2, 4, 3), floats(2, 1, 3)], operators=("GRU",))


@quick
def file_of_a_sequential_without_input():
    model = keras.Sequential([layers.Dense(3, name="scores")])
    model(floats(2, 4))
    randomised(model).save("model.keras")
    return Case(model, [floats(1, 4), floats(3, 4)], path="model.keras")


@slow
def lstm_with_states():
    x, h, c = keras.Input((None, 3), name="x"), keras.Input((2,), name="h"), keras.Input((2,), name="c")
    model = randomised(keras.Model([x, h, c], layers.LSTM(2, return_state=True, dropout=0.3)(x, initial_state=[h, c])))
    calls = [[x, floats(len(x), 2), floats(len(x), 2, seed=1)] for x in series()]
    return Case(model, calls, operators=("LSTM",), verifies=True)


@slow
def stateful_lstms():
    stack = layers.LSTM(2, stateful=True, return_sequences=True), layers.Bidirectional(layers.LSTM(3, stateful=True))
    return Case(chain((None, 3), *stack, batch_size=2), [floats(2, n, 3) for n in (4, 1, 2)], verifies=True)


def _recurrent_case(make, operator, is_masked):
    def build():
        if not is_masked:
            return Case(chain((None, 3), make()), series(), operators=operator)
        model = chain((None,), layers.Embedding(6, 3, mask_zero=True), make(), dtype="int32")
        return Case(model, padded_ids(), operators=operator, verifies=True)

    return build


for _name, (_make, _operator) in {
    "simple_rnn": (lambda: layers.SimpleRNN(2, return_sequences=True), ("RNN",)),
    "gru_backwards": (lambda: layers.GRU(2, go_backwards=True, reset_after=False), ("GRU",)),
    "bidirectional_lstm": (lambda: layers.Bidirectional(layers.LSTM(2, return_sequences=True)), ("LSTM",)),
    "bidirectional_gru": (lambda: layers.Bidirectional(layers.GRU(2, recurrent_dropout=0.2), "sum"), ("GRU",)),
    "stacked_cells": (lambda: layers.RNN([layers.LSTMCell(2), layers.GRUCell(3)], return_sequences=True), ()),
}.items():
    SLOW[_name], SLOW[f"{_name}_masked"] = (_recurrent_case(_make, _operator, flag) for flag in (False, True))


@slow
def convolutional_lstm():
    return Case(chain((None, 5, 2), layers.ConvLSTM1D(2, 3, padding="same")), [floats(2, n, 5, 2) for n in (1, 3)])


@slow
def time_distributed():
    stack = layers.TimeDistributed(layers.Conv1D(2, 3)), layers.TimeDistributed(layers.Flatten())
    return Case(chain((None, 5, 2), *stack), [floats(2, 3, 5, 2), floats(3, 1, 5, 2)])


@slow
def strides_on_any_size():
    stack = layers.Conv2D(2, 3, 2, "same"), layers.MaxPooling2D(3, 2, "same"), layers.AveragePooling2D(2, 2, "same")
    return Case(chain((None, None, 3), *stack), images())


@slow
def valid_windows_on_any_size():
    stack = layers.Conv2D(2, 3), layers.MaxPooling2D(), layers.Conv2D(2, 2), layers.GlobalAveragePooling2D()
    return Case(chain((None, None, 3), *stack), images(), verifies=True)


@slow
def skip_connection_on_any_size():
    x = keras.Input((None, None, 3), name="image")
    down = layers.MaxPooling2D()(layers.Conv2D(2, 3, padding="same")(x))
    model = randomised(keras.Model(x, layers.Concatenate()([x, layers.UpSampling2D()(down)])))
    return Case(model, [floats(2, 4, 6, 3), floats(1, 2, 8, 3)], verifies=True)


class Positions(layers.Layer):
    def build(self, shape):
        self.table = self.add_weight((12, shape[-1]), name="table")

    def call(self, x):
        return x + self.table[: ops.shape(x)[1]]

    def compute_output_shape(self, shape):
        return shape


@slow
def attention_over_two_lengths():
    x, memory = keras.Input((None, 3), name="x"), keras.Input((None, 3), name="memory")
    is_real = keras.Input((None,), dtype="bool", name="is_real")
    hidden = Positions()(x)
    hidden = layers.MultiHeadAttention(2, 2)(hidden, hidden, use_causal_mask=True)
    hidden = layers.MultiHeadAttention(2, 2)(hidden, memory, attention_mask=ops.expand_dims(is_real, 1))
    model = randomised(keras.Model([x, memory, is_real], layers.LayerNormalization()(hidden)))
    sizes = (2, 3, 5), (1, 12, 2), (3, 1, 1)
    calls = [[floats(n, t, 3), floats(n, m, 3), np.tile(np.arange(m) < 3, (n, 1))] for n, t, m in sizes]
    return Case(model, calls, verifies=True)


@slow
def two_sequences_with_weights():
    inputs = [keras.Input((None, 2), name=name) for name in ("a", "a_weights", "b", "b_weights")]
    model = keras.Model(inputs, ops.sum(inputs[0] * inputs[1], 1) - ops.sum(inputs[2] * inputs[3], 1))
    return Case(
        model, [[floats(2, n, 2, seed=i) for i, n in enumerate(lengths)] for lengths in ((3, 3, 5, 5), (4, 1, 2, 2))]
    )


@slow
def tokens_and_mask():
    tokens, mask = (keras.Input((None,), dtype="int32", name=name) for name in ("tokens", "mask"))
    hidden, is_real = layers.Embedding(6, 4)(tokens), ops.expand_dims(ops.not_equal(mask, 0), 1)
    model = randomised(
        keras.Model([tokens, mask], layers.MultiHeadAttention(2, 2)(hidden, hidden, attention_mask=is_real))
    )
    calls = [
        [ints(n, t, low=0, high=6), np.tile(np.int32(np.arange(t) < 3), (rows, 1))]
        for n, t, rows in ((2, 4, 2), (3, 5, 1))
    ]
    return Case(model, calls, verifies=True)


@slow
def two_towers():
    queries, items = keras.Input((3,), name="queries"), keras.Input((3,), name="items")
    model = keras.Model([queries, items], ops.matmul(layers.Dense(2)(queries), ops.transpose(layers.Dense(2)(items))))
    return Case(randomised(model), [[floats(2, 3), floats(5, 3)], [floats(3, 3), floats(1, 3)]])


@slow
def int64_ids():
    return Case(chain((2,), layers.Embedding(6, 3), dtype="int64"), [ints(3, 2, low=0, high=6, dtype=np.int64)])


@slow
def chosen_outputs_and_named_axes():
    x = keras.Input((None, 3), name="x")
    model = randomised(keras.Model(x, [layers.Dense(2, name="first")(x), layers.Dense(1, name="second")(x)]))
    narrowed = keras.Model(x, model.outputs[1])
    model.save("two.keras")
    options = {"outputs": ["second"], "dynamic_shapes": {"x": {1: "time"}}}
    return Case(narrowed, series(), options, path="two.keras")


class Gate(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense, self.dropout = layers.Dense(3), layers.Dropout(0.5)

    def call(self, x, training=True):
        return {"gated": x * ops.sigmoid(self.dropout(self.dense(x), training=training))}


def _built(model, *sample):
    model(*sample)
    return randomised(model)


@slow
def subclassed_with_a_spec():
    return Case(_built(Gate(), floats(2, 5, 3)), series(), {"inputs": [tf.TensorSpec([None, None, 3])]})


@slow
def subclassed_and_not_built():
    options = {"inputs": [floats(1, 2, 3)], "dynamic_shapes": ({0: "rows", 1: "steps"},)}
    return Case(Gate(), series(), options)


@slow
def subclassed_from_a_file():
    model = _built(Gate(), floats(2, 3))
    model.save("gate.keras")
    return Case(model, [floats(1, 3), floats(4, 3)], {"custom_objects": {"Gate": Gate}}, path="gate.keras")


@slow
def single_layer_of_a_list():
    specs = [keras.KerasTensor((None, 3), name=name) for name in "pq"]
    calls = [[floats(n, 3), floats(m, 3, seed=1)] for n, m in ((1, 1), (2, 2), (1, 3), (4, 1))]
    return Case(layers.Multiply(), calls, {"inputs": specs}, verifies=True)


@slow
def hdf5_file():
    model = chain((None, 3), layers.Conv1D(2, 2, padding="causal"), layers.GRU(2))
    model.save("model.h5")
    return Case(model, series(), path="model.h5")


@slow
def json_and_weights():
    model = chain((3,), layers.Dense(2))
    with open("net.json", "w") as file:
        file.write(model.to_json())
    model.save_weights("net.weights.h5")
    return Case(model, [floats(2, 3)], path="net.json")


class OwnOps(layers.Layer):
    """Computes with the back end's own functions."""

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], 2))

    def call(self, x):
        if keras.backend.backend() == "torch":
            import torch

            return torch.tanh(torch.matmul(x, self.kernel)).cumsum(1)
        if keras.backend.backend() == "jax":
            import jax.numpy as jnp

            return jnp.tanh(jnp.matmul(x, self.kernel.value)).cumsum(1)
        return tf.cumsum(tf.tanh(tf.matmul(x, self.kernel)), 1)


@slow
def the_back_ends_own_ops():
    return Case(chain((None, 3), OwnOps()), series())


class Steps(layers.Layer):
    """Has each loop and branch of `keras.ops`, with bodies that read a weight and an outer tensor."""

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], shape[-1]))

    def call(self, x):
        mean, rows = ops.mean(x, 1), ops.swapaxes(x, 0, 1)

        def step(state, row):
            state = ops.tanh(ops.matmul(state, self.kernel) + row - mean)
            return state, state

        last, states = ops.scan(step, mean, rows, reverse=True)
        chosen = ops.cond(ops.sum(x) > 0, lambda: ops.matmul(last, self.kernel), lambda: mean)
        _, grown = ops.while_loop(
            lambda n, y: ops.sum(y) < 50, lambda n, y: (n + 1, y * 2 + 1), (0, ops.abs(chosen)), 4
        )
        grown = ops.switch(ops.argmax(mean[0]), [lambda y: y + mean, ops.negative, lambda y: y * last], grown)
        total = ops.fori_loop(0, ops.shape(x)[1], lambda i, y: y * 0.5 + mean, grown)
        return ops.swapaxes(ops.map(lambda state: state + total, states), 0, 1)

    def compute_output_shape(self, shape):
        return shape


@slow
def loops_and_branches():
    return Case(
        chain((None, 3), Steps()), [*series(), -np.abs(floats(2, 2, 3)), np.abs(floats(2, 2, 3))], verifies=True
    )


class Centered(layers.Layer):
    def call(self, x):
        return x - ops.mean(x, 0)

    def compute_output_shape(self, shape):
        return shape


@slow
def time_distributed_across_rows():
    return Case(chain((None, 3), layers.TimeDistributed(Centered())), series())


class Total(layers.Layer):
    def build(self, shape):
        self.total = self.add_weight(shape[1:], "zeros", trainable=False, name="total")

    def call(self, x):
        self.total.assign_add(ops.sum(x, 0))
        return x + self.total


@slow
def layer_with_state():
    return Case(chain((3,), Total()), [floats(2, 3), floats(1, 3), floats(4, 3)], verifies=True)


class AlwaysTraining(layers.Wrapper):
    def call(self, x):
        return self.layer(x, training=True)


@slow
def statistics_of_each_batch():
    return Case(chain((3,), AlwaysTraining(layers.BatchNormalization())), [floats(4, 3), floats(2, 3)])


@slow
def dropout_in_inference():
    model = chain((50,), AlwaysTraining(layers.Dropout(0.5, seed=1)))
    return Case(model, [floats(2, 50)], verifies=True, is_random=True)


@slow
def mixed_float16():
    model = chain((None, 3), layers.GRU(2, dtype="mixed_float16"), layers.Dense(2, dtype="mixed_float16"))
    return Case(model, [], verifies=True)


class Tagger(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.embedding = layers.Embedding(6, 2)

    def call(self, ids):
        return self.embedding(ids)


@slow
def subclassed_file_that_may_take_integers():
    _built(Tagger(), ints(2, 3, low=0, high=6)).save("tagger.keras")
    refusals = dict.fromkeys(("tensorflow", "torch", "jax"), "does not record the dtypes")
    return Case(None, [], {"custom_objects": {"Tagger": Tagger}}, path="tagger.keras", refusals=refusals)


@slow
def file_with_bytecode():
    chain((3,), layers.Lambda(lambda x: x * 2)).save("lambda.keras")
    return Case(None, [], path="lambda.keras", refusals=dict.fromkeys(("tensorflow", "torch", "jax"), "trust"))


@slow
def file_with_a_huge_tensor():
    chain((4,), layers.RepeatVector(1 << 32)).save("huge.keras")
    return Case(None, [], path="huge.keras", refusals=dict.fromkeys(("torch", "jax"), "would expand by"))


@slow
def lookup_in_tensorflow():
    model = chain((2,), layers.IntegerLookup(vocabulary=[5, 1], name="ids"), dtype="int64")
    return Case(model, [], refusals=dict.fromkeys(("torch", "jax"), "(?s)in the layer sequential/ids.*KERAS_BACKEND"))


class Unrolled(layers.Layer):
    def call(self, x):
        return sum(x[:, step] for step in range(x.shape[1] or 1))

    def compute_output_shape(self, shape):
        return shape[0], shape[2]


@slow
def python_loop_over_a_dynamic_axis():
    refusals = {"torch": "input 'x' cannot stay", "jax": r"in the layer sequential/unrolled \(cases.py:\d+\)"}
    return Case(chain((None, 3), Unrolled()), [], refusals=refusals)


@slow
def center_crop_on_any_size():
    model = chain((None, None, 3), layers.CenterCrop(4, 4))
    return Case(model, [], refusals=dict.fromkeys(("torch", "jax"), "resizes small images"))


class Scaled(layers.Layer):
    def call(self, x):
        x = x + (ops.ones(ops.shape(x)[1]) + ops.cast(ops.arange(ops.shape(x)[1]), x.dtype))[:, None]
        return x / ops.sqrt(ops.cast(ops.shape(x)[1], "float32")) + ops.cast(
            ops.convert_to_tensor(ops.shape(x)), x.dtype
        )


@slow
def sizes_as_numbers():
    return Case(chain((None, 3), Scaled(), layers.Dense(2, activity_regularizer="l2")), series())


class FixedNoise(layers.Layer):
    def call(self, x):
        return x + keras.random.uniform((3,), seed=7)


@slow
def random_op_with_a_fixed_seed():
    return Case(chain((3,), FixedNoise()), [floats(2, 3)], refusals={"torch": "fixed seed"})


@slow
def examples_of_the_back_end():
    options = {"inputs": [ops.convert_to_tensor(floats(2, 5, 3))]}
    return Case(chain((None, 3), layers.Dense(2)), series(), options, verifies=True)


@slow
def wrapped_module():
    """On PyTorch the layer is a `torch.nn.Module` in training mode, which Keras switches off for inference."""
    if keras.backend.backend() != "torch":
        return Case(chain((3,), layers.Dense(2)), [floats(2, 3)])
    import torch

    module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2), torch.nn.Dropout())
    layer = layers.TorchModuleWrapper(module, output_shape=(None, 2))
    return Case(keras.Sequential([keras.Input((3,), name="x"), layer]), [floats(2, 3), floats(1, 3)], verifies=True)
