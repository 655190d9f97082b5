"""Loops, branches, variables, tables and signatures, in files from TensorFlow's own converter."""

import numpy as np
import pytest

from tests.support import assert_same, floats, ints, nested_op_counts, run, session_for, texts
from tests.tflite.support import OPTIMIZED, Interpreter, check, convert

pytestmark = pytest.mark.slow
MATRICES = [[floats(rows, 3, seed=rows)] for rows in (4, 1, 7, 2)]
PROGRAMS = {}


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def tflite_of(tf, folder, module, **signatures):
    tf.saved_model.save(module, str(folder), signatures)
    return tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()


def traced(tf, function, shape=(None, 3), dtype="float32"):
    return tf.function(function).get_concrete_function(tf.TensorSpec(shape, dtype, name="x"))


def check_and_verify(content, *feeds, **keywords):
    converted = check(content, *feeds, kernels=OPTIMIZED, atol=1e-5, **keywords)
    assert converted.verify().ok
    return converted


def program(function):
    PROGRAMS[function.__name__] = function


@program
def tensor_array(tf, state, x):
    rows, total = tf.TensorArray(tf.float32, tf.shape(x)[0], element_shape=[3]), tf.zeros(3)
    for i in tf.range(tf.shape(x)[0]):
        total = tf.tanh(total + x[i])
        rows = rows.write(i, total)
    return rows.stack(), total


@program
def map_and_scan(tf, state, x):
    return tf.map_fn(lambda row: tf.reverse(row, [0]) * 2, x), tf.scan(lambda a, b: a * 0.5 + b, x)


@program
def growing_tensor(tf, state, x):
    def step(i, y):
        return i + 1, tf.concat([y, y[-1:] + x[i]], 0)

    shapes = [tf.TensorShape([]), tf.TensorShape([None, 3])]
    return tf.while_loop(lambda i, y: i < tf.shape(x)[0], step, [0, tf.ones([1, 3])], shapes)[1]


@program
def nested_loops(tf, state, x):
    total = tf.zeros(3)
    for i in tf.range(tf.shape(x)[0]):
        for j in tf.range(i):
            if x[j, 0] > x[i, 0]:
                total += x[j]
            else:
                total *= 0.5
    return total


@program
def loop_until_small(tf, state, x):
    steps, other = 0, -x
    while tf.reduce_max(abs(x)) > 0.1:
        x, other, steps = other * 0.5, x, steps + 1
        if steps > 50:
            break
    return x, other, steps


@program
def branches_of_different_sizes(tf, state, x):
    y = tf.cond(tf.shape(x)[0] > 2, lambda: x[1:] * 2, lambda: tf.concat([x, x], 0))
    return y, tf.cond(x[0, 0] > 0, lambda: tf.reduce_sum(y), lambda: 1.0)


@program
def variable_in_a_loop(tf, state, x):
    for row in x:
        state.total.assign(state.total * 0.5 + row)
        state.count.assign_add(1)
    return x + state.total, state.count + 0


@program
def variable_in_a_branch(tf, state, x):
    before = state.total + 0
    if tf.shape(x)[0] > 2:
        state.total.assign_add(x[2])
    else:
        state.count.assign(state.count * 2)
    return before, state.total * tf.cast(state.count, tf.float32)


@program
def variable_in_a_condition(tf, state, x):
    while state.count.assign_add(1) % 4 > 0:
        x += state.total
    return x


@program
def growing_variable(tf, state, x):
    state.history.assign(tf.concat([state.history, x], 0))
    return tf.reduce_sum(state.history, 0)


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(tf, tmp_path, name):
    state = tf.Module()
    state.total, state.count = tf.Variable([1.0, 2.0, 3.0], name="total"), tf.Variable(5, name="count")
    state.history = tf.Variable(tf.ones([1, 3]), shape=[None, 3], name="history")
    function = traced(tf, lambda x: PROGRAMS[name](tf, state, x))
    check_and_verify(tflite_of(tf, tmp_path, state, serving_default=function), *MATRICES)


@pytest.mark.parametrize("layer", ["SimpleRNN", "GRU", "LSTM"])
@pytest.mark.parametrize("steps", [5, None])
def test_the_two_loops_of_a_keras_layer_become_one_node(tf, tmp_path, layer, steps):
    layers = tf.keras.layers
    recurrent = layers.Bidirectional(getattr(layers, layer)(4, return_sequences=True, bias_initializer="ones"))
    model = tf.keras.Sequential([layers.Input((steps, 3), batch_size=2), layers.Masking(), recurrent])
    model.export(str(tmp_path), verbose=False, input_signature=[tf.TensorSpec((2, steps, 3))])
    content = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    feeds = [[floats(2, steps or size, 3) * (ints(2, steps or size, 1) > -4)] for size in (3, 6)]
    counts = nested_op_counts(check_and_verify(content, *feeds).proto)
    assert (counts["Loop"], counts[layer.removeprefix("Simple")]) == (0, 1)


def test_tables(tf, tmp_path):
    module, words, numbers = tf.Module(), ["a", "é", "c d"], np.array([7, 8, 2**40])
    module.ids = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, numbers), -1)
    module.words = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(numbers, words), "?")

    def translate(x):
        ids = module.ids.lookup(x)
        return ids, module.words.lookup(ids), module.ids.size()

    content = tflite_of(tf, tmp_path, module, serving_default=traced(tf, translate, [None], "string"))
    check_and_verify(content, [texts("a")], [texts("é", "z", "a")])


def test_signatures_that_share_a_variable(tf, tmp_path):
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0, 3.0], name="total")
    add = traced(tf, lambda x: {"sum": module.total.assign_add(tf.reduce_sum(x, 0))})
    scale = traced(tf, lambda x: {"scaled": x * module.total})
    content = tflite_of(tf, tmp_path, module, add=add, scale=scale)
    interpreter, files = (
        Interpreter(model_content=content),
        {name: convert(content, signature=name) for name in ("add", "scale")},
    )
    assert list(files["add"].initial_state) == list(files["scale"].initial_state) == ["total_in"]
    state = files["add"].initial_state["total_in"]
    for name, (x,) in zip(("scale", "add", "add", "scale"), MATRICES, strict=True):
        got, state = run(session_for(files[name].proto), x, state)
        assert_same([got], list(interpreter.get_signature_runner(name)(x=x).values()))
        assert files[name].verify().ok
