"""Functions that assign to variables."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import yobx
from tests.support import assert_same, floats, nested_op_counts, ports, run, session_for
from tests.tensorflow.oracle import chain, expected, randomised, signature_of

CALLS = [[floats(n, 3, seed=i)] for i, n in enumerate((2, 3, 2, 4))]
SIGNATURE = [tf.TensorSpec([None, 3], name="x")]


def values(variables):
    return [np.array(variable.numpy()) for variable in variables]


def check_calls(source, variables, calls=CALLS, tolerance=1e-5, **options):
    """Calls the ONNX model and the source repeatedly, each on its own state, and compares them.

    `variables` are the source's state, in the ONNX model's order.
    """
    before = values(variables)
    converted = yobx.to_onnx(source, signature_of(calls), **options)
    assert (report := converted.verify()).ok, report
    assert (report := converted.verify(calls)).ok, report
    assert_same(values(variables), before, 0, 0)
    assert_same(state := list(converted.initial_state.values()), before, 0, 0)
    session, oracle = session_for(converted.proto), tf.function(source, input_signature=signature_of(calls))
    for feed in calls:
        results = run(session, *feed, *state)
        assert_same(results, expected(oracle, feed) + values(variables), tolerance, tolerance)
        state = results[len(results) - len(variables) :]
    return converted


def reads_around_assignments(v, x):
    old = v + 0
    v.assign_add(x[:2])
    middle = v * 2
    v.assign(v * v / 9)
    v.assign_sub(x[:2] / 2)
    return old, middle, v + 0


def in_a_branch(v, x):
    if tf.shape(x)[0] > 2:
        v.assign(x[:2])
    return v * x[0]


def in_a_loop(v, x):
    for row in x:
        if row[0] > 0:
            tf.function(lambda y: v.assign(v / 2 + y))(row)
    return x


def in_a_condition(v, x):
    return tf.while_loop(lambda i: v.assign_add(tf.ones_like(v))[0, 0] < 3 * x[0, 0] ** 2, lambda i: [i + 1], [0])


def in_a_case(v, x):
    return tf.switch_case(
        tf.shape(x)[0] - 2, [lambda: v.assign(-v) + 0, lambda: v + 1, lambda: v.assign_add(x[:2]) + 0]
    )


def scatters(v, x):
    for method in (v.scatter_update, v.scatter_add, v.scatter_sub, v.scatter_mul, v.scatter_min, v.scatter_max):
        method(tf.IndexedSlices(x := tf.roll(x, 1, 1), tf.range(tf.shape(x)[0]) // 3))
    return tf.gather(v, [1]), v.gather_nd([[1, 2]])


def scatters_nd(v, x):
    for method in (v.scatter_nd_update, v.scatter_nd_add, v.scatter_nd_sub, v.scatter_nd_min, v.scatter_nd_max):
        method([[0, 1], [1, 2], [1, 0]], (x := tf.roll(x, 1, 1))[0])
    return x


def slices(v, x):
    v[tf.shape(x)[0] % 2].assign(x[0])
    v[:, ::-2].assign(x[:2, 1:])
    return x


def put_back(v, x):
    old = tf.identity(v)
    y = v.assign(x[:2]) * 2
    v.assign(old)
    return y


BODIES = [
    put_back,
    reads_around_assignments,
    in_a_branch,
    in_a_loop,
    in_a_condition,
    in_a_case,
    scatters,
    scatters_nd,
    slices,
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("is_saved", [False, True], ids=["live", "saved"])
def test_assignments(body, is_saved, tmp_path):
    module = tf.Module()
    module.v = variable = tf.Variable(floats(2, 3))
    module.step = tf.function(lambda x: body(variable, x), input_signature=SIGNATURE)
    if is_saved:
        tf.saved_model.save(module, tmp_path)
        module = tf.saved_model.load(tmp_path)
    check_calls(module.step, [module.v])


def test_names_order_and_a_variable_that_no_output_reads():
    weights = tf.Variable(floats(3), name="weights")
    calls, first, second = tf.Variable(0, name="x"), tf.Variable(1.0, name="a/b"), tf.Variable(2.0, name="a/b")

    def function(x_in):
        calls.assign_add(1)
        return x_in * weights * first.assign_add(1.0) * second.assign_sub(3.0)

    graph = check_calls(function, [calls, first, second]).proto.graph
    assert list(ports(graph.input)) == ["x_in", "x_1_in", "a_b_in", "a_b_1_in"]
    assert list(ports(graph.output)) == ["output_0", "x_1_out", "a_b_out", "a_b_1_out"]


def test_a_key_value_cache_of_fixed_size():
    cache, position = tf.Variable(tf.zeros([12, 3])), tf.Variable(0)

    def attend(x):
        cache[position : position + tf.shape(x)[0]].assign(x)
        keys = cache[: position.assign_add(tf.shape(x)[0])]
        return tf.nn.softmax(tf.matmul(x, keys, transpose_b=True)) @ keys

    converted = yobx.to_onnx(attend, SIGNATURE)
    check_calls(attend, [position, cache] if converted.initial_state.popitem()[1].ndim else [cache, position])


@pytest.mark.parametrize("shape", [[None, 3], None], ids=str)
def test_a_cache_that_grows(shape):
    cache = tf.Variable(tf.zeros([0, 3]), shape=tf.TensorShape(shape), name="cache")

    def remember(x):
        for row in x:
            cache.assign(tf.concat([cache, row[None]], 0))
        return tf.raw_ops.VariableShape(input=cache.handle)[0]

    assert ports(check_calls(remember, [cache]).proto.graph.input)["cache_in"][0] == "cache_in_dim0"


def test_a_variable_that_changes_its_rank_is_refused():
    variable = tf.Variable(0.0, shape=tf.TensorShape(None), name="any")
    with pytest.raises(yobx.ConversionError, match=r"'any'.*rank"):
        yobx.to_onnx(lambda x: [variable.assign(x), x][1], SIGNATURE)


def test_a_variable_decides_a_branch_only_while_nothing_assigns_to_it():
    is_first, is_training, total = tf.Variable(True), tf.Variable(False), tf.Variable(0.0)

    def function(x):
        if is_first:
            x = -x
            is_first.assign(False)
        for _ in x:
            if is_training:
                total.assign_add(1.0)
        return x + total

    check_calls(function, [is_first])


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_stateful_layers_are_native_and_their_seeds_are_not_state(library):
    lstm = library.layers.LSTM(4, stateful=True, return_sequences=True, dropout=0.2, recurrent_dropout=0.2)
    gru = library.layers.GRU(2, stateful=True)
    stack = [library.Input((None, 3), batch_size=2), lstm, library.layers.Dropout(0.5), gru]
    model = randomised(library.Sequential(stack))
    model(floats(2, 3, 3))  # So that the state is not zeros.
    seeds = [variable for variable in model.variables if "seed" in variable.name]
    before = values(seeds)
    assert yobx.to_onnx(model).verify().ok
    assert_same(values(seeds), before)
    converted = check_calls(model, [*lstm.states, *gru.states], [[floats(2, n, 3)] for n in (3, 1, 5)])
    assert "Loop" not in nested_op_counts(converted.proto)


def test_a_seed_that_an_output_shows_is_state():
    generator = keras.random.SeedGenerator(3)
    check_calls(lambda x: generator.next(), [generator.state])


def test_moving_statistics_are_state_only_if_an_output_reads_them():
    model = chain((3,), norm := layers.BatchNormalization())
    before = values(model.weights)
    converted = yobx.to_onnx(lambda x: model(x, training=True), SIGNATURE)
    assert (converted.initial_state, converted.verify().ok) == ({}, True)
    assert "moving_mean" in converted.warnings[0]
    assert_same(values(model.weights), before, 0, 0)
    check_calls(lambda x: model(x, training=True) + model(x), [norm.moving_mean, norm.moving_variance], tolerance=1e-4)


def test_the_starting_state_is_a_snapshot():
    total = tf.Variable([1.0, 2.0, 3.0], name="total")
    converted = yobx.to_onnx(lambda x: total.assign_add(x[0]), SIGNATURE)
    total.assign_add([1.0] * 3)
    converted.initial_state["total_in"][0] = 7
    assert (converted.initial_state["total_in"].tolist(), total.numpy().tolist()) == ([7, 2, 3], [2, 3, 4])
    assert converted.verify().ok


def accumulator(update):
    total = tf.Variable(tf.zeros(3), name="total")
    return lambda x: (x * 2, total.assign(update(total, x[0])))[0]


@pytest.mark.parametrize("feeds", [None, CALLS], ids=["generated", "given"])
def test_verify_finds_a_fault_that_shows_only_in_a_later_call(feeds):
    source, forgetful = accumulator(tf.add), accumulator(lambda total, x: total * 0.5 + x)
    assert yobx.verify(source, yobx.to_onnx(source, SIGNATURE).proto, feeds=feeds, inputs=SIGNATURE).ok
    report = yobx.verify(source, yobx.to_onnx(forgetful, SIGNATURE).proto, feeds=feeds, inputs=SIGNATURE)
    assert [output.ok for output in report.outputs] == [True, False]


def test_verify_fails_a_file_that_froze_the_state():
    report = yobx.verify(accumulator(tf.add), yobx.to_onnx(lambda x: x * 2, SIGNATURE).proto)
    assert not report.ok
    assert "no input total_in" in str(report)


def test_verify_takes_the_inputs_from_a_file_whose_state_has_other_names():
    source = accumulator(tf.add)
    proto = yobx.to_onnx(source, SIGNATURE).proto
    assert (report := yobx.verify(source, proto)).ok, report
    assert (report := yobx.verify(source, onnx.compose.add_prefix(proto, "other_"))).ok, report
