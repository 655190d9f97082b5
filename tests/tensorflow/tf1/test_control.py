"""TensorFlow 1's branches, loops and TensorArrays, and the ops that only it wrote."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.framework.function import Defun
from tensorflow.python.ops import control_flow_ops

import yobx
from tests.support import assert_same, floats, nested_op_counts, run
from tests.tensorflow.oracle import chain
from tests.tensorflow.tf1.support import Cell, frozen, old_session, v1, weight
from yobx.tensorflow.tf1 import replay

FEEDS = floats(2, 5, 4), floats(3, 1, 4, low=-2, high=0), floats(1, 8, 4, low=0), floats(4, 3, 4, seed=1)


def is_positive(x):
    return tf.reduce_sum(x) > 0


def lengths(x):
    return tf.range(tf.shape(x)[0]) % (tf.shape(x)[1] + 1)


def nested_branches(x):
    def inner():
        return tf.cond(x[0, 0, 0] > 0, lambda: x * 2, lambda: x + weight("w", 4))

    return tf.cond(is_positive(x), inner, lambda: tf.cond(tf.shape(x)[1] > 2, lambda: -x, lambda: x[:, :1]))


def chained_branches(x):
    flag = is_positive(x)
    for step in range(3):
        x, other = tf.cond(flag, lambda x=x: (tf.tanh(x), tf.tanh(x) + 1), lambda x=x, step=step: (x + step, x))
        x *= other
    return x


def selected(x):
    """Builds a Merge of results that each have a predicate of their own."""
    choice = tf.shape(x)[0] % 3
    return control_flow_ops.merge([control_flow_ops.switch(x, tf.equal(choice, n))[1] * (n + 2) for n in range(3)])


def growing(x):
    shapes = [tf.TensorShape([]), tf.TensorShape([None, 4])]
    return tf.while_loop(
        lambda i, rows: i < tf.shape(x)[1],
        lambda i, rows: (i + 1, tf.concat([rows, x[:, i]], 0)),
        [0, tf.ones([1, 4])],
        shapes,
    )


def nested_loops(x):
    def row(i, total):
        def step(j, y):
            return j + 1, tf.cond(j % 2 > 0, lambda: y * x[i, j], lambda: y + weight("w", 4))

        return i + 1, tf.while_loop(lambda j, y: j < tf.shape(x)[1], step, [0, total])[1]

    return tf.while_loop(lambda i, total: i < tf.shape(x)[0], row, [0, tf.ones([4])])[1]


def appending(x):
    def step(total, items):
        return total + 1 + tf.abs(x[0, 0, 0]), items.write(items.size(), x[:, 0] * total)

    items = tf.while_loop(lambda total, _: total < 6, step, [0.0, tf.TensorArray(tf.float32, 0, dynamic_size=True)])[1]
    return items.stack(), items.size()


def arrays(x):
    rows = tf.TensorArray(tf.float32, tf.shape(x)[0], clear_after_read=False).unstack(x)
    pieces = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x[0, 0], [1, 3])
    spread = tf.TensorArray(tf.float32, 4, element_shape=[]).scatter([3, 0, 2], x[0, 0, :3])
    return rows.read(0), rows.gather([0, 0]), pieces.concat(), spread.stack()


def checked(x):
    with tf.control_dependencies([v1.assert_less(x, 100.0)]):
        return tf.identity(x) + 1


def block_lstm(x):
    state, peepholes = tf.tanh(x[0, :, :3]), {name: weight(name, 3) for name in ("wci", "wcf", "wco")}
    steps = tf.maximum(tf.shape(x, tf.int64)[0] - 1, 1)
    out = tf.raw_ops.BlockLSTM(
        seq_len_max=steps,
        x=x,
        cs_prev=state,
        h_prev=-state,
        w=weight("w", 7, 12),
        b=weight("b", 12),
        use_peephole=True,
        **peepholes,
    )
    return out.h, out.cs


def fused_convolutions(x):
    image = tf.tile(x[:1, :, :, None], [1, 2, 1, 1])  # TensorFlow's kernel repeats the first of several small images.
    common = {"paddings": [[0, 0], [1, 1], [1, 0], [0, 0]], "filter": weight("w", 2, 2, 1, 3), "mode": "REFLECT"}
    common |= {"input": image, "strides": [1, 1, 2, 1], "padding": "VALID"}
    return tf.raw_ops.FusedPadConv2D(**common), tf.raw_ops.FusedResizeAndPadConv2D(size=[5, 6], **common)


CASES = {
    "cond": lambda x: tf.cond(is_positive(x), lambda: (x @ weight("w", 4, 4), 1), lambda: (x, 2)),
    "guarding_cond": lambda x: tf.cond(tf.shape(x)[1] > 4, lambda: x[:, 4], lambda: x[:, 0]),
    "nested_branches": nested_branches,
    "chained_branches": chained_branches,
    "case": lambda x: tf.case([(is_positive(x), lambda: x), (x[0, 0, 0] < -1, lambda: -x)], lambda: x * x),
    "selected": selected,
    "growing": growing,
    "nested_loops": nested_loops,
    "loop_in_branch": lambda x: tf.cond(is_positive(x), lambda: nested_loops(x), lambda: x[0, 0]),
    "appending": appending,
    "arrays": arrays,
    "map_fn": lambda x: tf.map_fn(lambda row: tf.map_fn(tf.nn.softmax, row) * row, x),
    "scan": lambda x: tf.scan(lambda total, row: tf.tanh(total + row), x, reverse=True),
    "foldl": lambda x: tf.foldl(lambda total, row: total * 0.5 + row, x),
    "rnn": lambda x: v1.nn.dynamic_rnn(Cell("cell"), x, dtype=tf.float32),
    "block_cell": lambda x: v1.nn.dynamic_rnn(Cell("cell", True), x, lengths(x), dtype=tf.float32),
    "bidirectional": lambda x: v1.nn.bidirectional_dynamic_rnn(Cell("a"), Cell("b"), x, lengths(x), dtype=tf.float32),
    "checked": checked,
    "defun": lambda x: Defun(tf.float32, func_name="swish")(lambda y: y * tf.sigmoid(y))(x),
    "block_lstm": block_lstm,
    "fused_convolutions": fused_convolutions,
}


def built(case):
    """Returns the frozen graph, and the session's results for each feed."""
    with old_session() as session:
        x = v1.placeholder(tf.float32, [None, None, 4], "x")
        outputs = [tf.identity(y, f"y{index}") for index, y in enumerate(tf.nest.flatten(case(x)))]
        graph_def = frozen(session, *outputs)
        return graph_def, [session.run(outputs, {x: feed}) for feed in FEEDS]


@pytest.mark.parametrize("name", CASES)
def test_a_frozen_graph_gives_its_sessions_answer(name):
    graph_def, expected = built(CASES[name])
    assert not {node.op for node in graph_def.node} & {"If", "StatelessIf", "While", "StatelessWhile"}
    converted = yobx.to_onnx(graph_def)
    for feed, want in zip(FEEDS, expected, strict=True):
        assert_same(run(converted.proto, feed), want, atol=1e-5)
    assert (report := converted.verify([[feed] for feed in FEEDS])).ok, report


def test_the_results_of_one_cond_share_an_if():
    graph_def, _ = built(chained_branches)
    assert nested_op_counts(yobx.to_onnx(graph_def, skip_passes=["branches"]).proto)["If"] == 3


def test_branches_whose_pivots_an_optimiser_merged():
    graph_def, expected = built(chained_branches)
    for node in graph_def.node:
        node.input[:] = [f"^cond/{x[-8:]}" if x.startswith("^") and "switch_" in x else x for x in node.input]
    proto = yobx.to_onnx(graph_def, outputs=["y0"]).proto
    for feed, want in zip(FEEDS, expected, strict=True):
        assert_same(run(proto, feed), want)


def test_parity_runs_the_original_and_not_the_replay(monkeypatch):
    branch = replay.branch
    monkeypatch.setattr(replay, "branch", lambda selector, sides, name: branch(selector, sides[::-1], name))
    assert not yobx.to_onnx(built(CASES["cond"])[0]).verify().ok


def test_a_loop_cannot_be_cut():
    with pytest.raises(yobx.ConversionError, match="a loop cannot be cut"):
        yobx.to_onnx(built(growing)[0], outputs=["while/concat"])


@pytest.mark.parametrize("is_lowered", [True, False])
def test_a_frozen_function_of_tensorflow_2(is_lowered):
    model = chain((None, 4), layers.LSTM(5, return_sequences=True), layers.GRU(3))

    @tf.function(input_signature=[tf.TensorSpec([None, None, 4], name="x")])
    def function(x):
        y = tf.cond(is_positive(x), lambda: model(x), lambda: -x[:, 0, :3])
        return y, tf.switch_case(tf.shape(x)[0] - 1, [lambda: y, lambda: y * 2, lambda: keras.ops.relu(y)])

    graph = convert_variables_to_constants_v2(function.get_concrete_function(), lower_control_flow=is_lowered).graph
    assert ("Switch" in {op.type for op in graph.get_operations()}) == is_lowered
    converted = yobx.to_onnx(graph.as_graph_def())
    assert [y.name for y in converted.proto.graph.output] == ["Identity", "Identity_1"]
    for feed in FEEDS:
        assert_same(run(converted.proto, feed), [y.numpy() for y in function(feed)], atol=1e-5)
    assert (report := converted.verify()).ok, report


def test_batch_normalisation_of_the_first_inception():
    graph_def = v1.GraphDef()
    with old_session() as session:
        x = v1.placeholder(tf.float32, [2, 1, 1, 3], "x")
        numbers = [tf.constant(floats(3, low=0.5, seed=seed)) for seed in range(4)]
        expected = session.run(tf.nn.batch_normalization(x, *numbers, 0.01), {x: floats(2, 1, 1, 3)})
        graph_def.node.extend(y.op.node_def for y in (x, *numbers))
    node = graph_def.node.add(name="y", op="BatchNormWithGlobalNormalization", input=[n.name for n in graph_def.node])
    node.attr["T"].type, node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 1, 0.01, True
    converted = yobx.to_onnx(graph_def)
    assert_same(run(converted.proto, floats(2, 1, 1, 3)), [expected])
    assert converted.verify().ok


def test_a_training_flag_keeps_its_default_unless_it_is_an_input():
    with old_session() as session:
        x = v1.placeholder(tf.float32, [None, 4], "x")
        is_training = v1.placeholder_with_default(False, [], "is_training")
        y = tf.identity(tf.cond(is_training, lambda: x - tf.reduce_mean(x, 0), lambda: x - weight("mean", 4)), "y")
        graph_def = frozen(session, y)
        expected = {flag: session.run([y], {x: floats(3, 4), is_training: flag}) for flag in (False, True)}
    fixed = yobx.to_onnx(graph_def)
    assert nested_op_counts(fixed.proto).keys() <= {"Add", "Sub"}
    assert "'is_training' keeps its default" in fixed.warnings[0]
    assert_same(run(fixed.proto, floats(3, 4)), expected[False])
    fed = yobx.to_onnx(graph_def, ["x", "is_training"]).proto
    for flag, want in expected.items():
        assert_same(run(fed, floats(3, 4), np.bool_(flag)), want)
