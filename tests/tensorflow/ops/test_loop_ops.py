import keras
import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import SPECIAL, all_nodes, floats, ints, nested_op_counts, ports
from tests.tensorflow.oracle import Case, check, every_way, unary

ROWS = floats(2, 3), floats(5, 3)
WEIGHTS = tf.Variable(floats(3, 3, low=-0.5, high=0.5))
TABLE = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.array([3, 1, 8]), np.array([1, 8, 5])), 3)


def counts(*numbers, dtype=np.int32):
    return [[floats(1 + i % 2, 3), dtype(n)] for i, n in enumerate(numbers)]


def repeat(x, n):
    for _ in tf.range(n):
        x = tf.tanh(x @ WEIGHTS)
    return x


def stepped(start, step):
    def function(x, n):
        last = tf.constant(-7, n.dtype)
        for i in tf.range(start, n, step, n.dtype):
            x, last = x + tf.cast(i, x.dtype), i
        return x, last

    return function


def break_and_continue(x):
    total = 0.0
    for row in x:
        if row[0] < -1:
            continue
        if total > 2:
            break
        total += tf.reduce_sum(tf.abs(row))
    return total


def collatz(n):
    steps = 0
    while n != 1:
        n, steps = tf.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1
    return steps


def growing(x, n):
    found = tf.zeros([0, 3])
    for _ in tf.range(n):
        tf.autograph.experimental.set_loop_options(shape_invariants=[(found, tf.TensorShape([None, 3]))])
        found = tf.concat([found, x * tf.cast(tf.shape(found)[0], tf.float32) + 1], 0)
    return found, tf.shape(found)


def with_invariants(body, *shapes):
    def function(x, n):
        results = tf.while_loop(
            lambda i, *_: i < n,
            lambda i, *ys: (i + 1, *body(*ys)),
            (0, *[x] * len(shapes)),
            tuple(map(tf.TensorShape, ([], *shapes))),
        )
        return [part for y in results[1:] for part in (tf.reshape(y, [-1]), tf.shape(y))]

    return function


def with_invariants_of(body, *shapes):
    return Case(with_invariants(body, *shapes), counts(0, 1, 2, 9))


def nested(x, depth):
    if not depth:
        return x + 1
    count = tf.minimum(tf.shape(x)[0], 2)  # A constant count would be unrolled.
    return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, nested(y, depth - 1)), (0, x))[1]


def follow_table(start, n):
    return tf.while_loop(lambda _: True, lambda keys: [TABLE.lookup(keys)], [start], maximum_iterations=n)


def per_row_branch(row):
    return tf.cond(row[0] > 0, lambda: row * 2, lambda: -row)


def per_row_loop(row):
    return tf.while_loop(lambda y: tf.reduce_sum(y * y) < 100, lambda y: [y * 2], [row])[0]


def beam_search(start, steps):
    beams, scores = start[:, None], tf.zeros(tf.shape(start))
    for _ in tf.range(steps):
        tf.autograph.experimental.set_loop_options(shape_invariants=[(beams, tf.TensorShape([None, None]))])
        totals = scores[:, None] + tf.nn.log_softmax(tf.gather(WEIGHTS, beams[:, -1]))
        best, places = tf.math.top_k(tf.reshape(totals, [-1]), tf.shape(start)[0])
        beams = tf.concat([tf.gather(beams, places // 3), places[:, None] % 3], 1)
        scores = tf.ensure_shape(best, scores.shape)
    return beams, scores


CASES = {
    "beam_search": Case(beam_search, [[np.int32([0, 2]), np.int32(2)], [np.int32([1]), np.int32(5)]]),
    "for": Case(repeat, counts(3, 0, 1)),
    "negative_count": Case(lambda x, n: keras.ops.fori_loop(1, n, lambda i, y: y * 2, x), counts(-2, 3)),
    "from_two": Case(stepped(2, 1), counts(5, 2, 3)),
    "by_three": Case(stepped(1, 3), counts(8, 7, 1)),
    "backwards": Case(stepped(4, -2), counts(-3, 4)),
    "int64": Case(stepped(0, 1), counts(4, 0, dtype=np.int64)),
    "break_and_continue": unary(break_and_continue, floats(9, 2), floats(1, 2), floats(0, 2)),
    "collatz": unary(collatz, np.int64(27), np.int64(1)),
    "maximum_iterations": Case(
        lambda x, n: tf.while_loop(lambda y: tf.reduce_sum(y * y) < 999, lambda y: [y * 2], [x], maximum_iterations=n),
        counts(2, 50, 0),
    ),
    "two_limits": Case(
        lambda x, n: tf.while_loop(lambda i, _: i < 4, lambda i, y: (i + 1, y * 2), (1, x), maximum_iterations=n),
        counts(2, 50, 0),
    ),
    "limit_that_moves": Case(
        lambda x, n: tf.while_loop(lambda i, m: i < m, lambda i, m: (i + 1, m - 1), (0, n)), counts(7, 0)
    ),
    "limit_in_the_condition": unary(
        lambda x: tf.while_loop(lambda i, _: i < tf.shape(x)[0], lambda i, y: (i + 1, y * x[i]), (0, tf.ones(3))), *ROWS
    ),
    "swapped": Case(
        lambda x, n: tf.while_loop(lambda *_: True, lambda a, b, c: (b, a, c), (x, -x, x), maximum_iterations=n),
        counts(3, 2, 0),
    ),
    "special_values": unary(lambda x: keras.ops.fori_loop(0, 2, lambda i, y: y * y - y, x), SPECIAL, SPECIAL[:0]),
    "growing": Case(growing, counts(3, 2, 0)),
    "shrinking": with_invariants_of(lambda y: [y[:, 1:]], [None, None]),
    "transposing": with_invariants_of(lambda y: [tf.transpose(y)], [None, None]),
    "rank_grows": with_invariants_of(lambda y: [y[None]], None),
    "size_travels": with_invariants_of(lambda *ys: [ys[0][:, 1:], *ys[:-1]], *[[None, None]] * 8),
    "nested": unary(lambda x: nested(x, 8), *ROWS),
    "table": Case(follow_table, [[ints(4, low=0, dtype=np.int64), np.int32(3)], [np.array([8]), np.int32(1)]]),
    "map_fn": unary(lambda x: tf.map_fn(per_row_branch, x), *ROWS, floats(0, 3), takes_unknown_sizes=False),
    "map_fn_nested": unary(lambda x: tf.map_fn(lambda y: tf.map_fn(tf.sin, y), x), floats(2, 3, 1), floats(3, 1, 4)),
    "map_fn_of_computed_size": unary(lambda x: tf.map_fn(lambda y: tf.range(y[0] * 0 + 2), x), ints(2, 1), ints(4, 2)),
    "map_fn_strings": unary(lambda x: tf.map_fn(lambda s: s, x), np.array(["a", "é"], object), np.array([""], object)),
    "scan": unary(lambda x: tf.scan(lambda a, b: a * b + 1, x), *ROWS, floats(1, 3)),
    "scan_backwards": unary(lambda x: tf.scan(lambda a, b: 2 * a + b, x, tf.zeros_like(x[0]), reverse=True), *ROWS),
    "folds": unary(
        lambda x: [fold(lambda a, b: 2 * a + b, x) for fold in (tf.foldl, tf.foldr)], ints(4, 2), ints(1, 3)
    ),
    "keras_scan": unary(lambda x: keras.ops.scan(lambda c, y: (c + y, c * y), x[0], x), *ROWS),
    "keras_scan_backwards": unary(lambda x: keras.ops.scan(lambda c, y: (c - y, c), x[0], x, reverse=True), *ROWS),
    "keras_map": unary(lambda x: keras.ops.map(lambda y: y * y, x), *ROWS),
    "vectorized": unary(lambda x: tf.vectorized_map(lambda y: tf.sin(y[None] @ WEIGHTS), x), *ROWS),
    "vectorized_branch": unary(lambda x: tf.vectorized_map(per_row_branch, x), *ROWS, np.abs(ROWS[0])),
    "vectorized_loop": unary(lambda x: tf.vectorized_map(per_row_loop, x), *ROWS),
    "vectorized_scan": unary(
        lambda x: tf.vectorized_map(lambda y: tf.scan(lambda a, b: a * b, y), x), floats(2, 4, 3), floats(3, 2, 3)
    ),
}

test_loops = every_way(CASES)


def test_a_counted_loop_carries_only_its_data_and_keeps_its_sizes():
    proto = check(CASES["for"]).proto
    (loop,) = (node for node in all_nodes(proto.graph) if node.op_type == "Loop")
    assert len(loop.input) == 3
    assert "Less" not in nested_op_counts(proto)
    assert ports(proto.graph.output) == {"output_0": ["batch", 3]}


@pytest.mark.parametrize("limit", [lambda x: tf.shape(x)[1] - 3, lambda x: -1])
def test_a_loop_that_cannot_start_is_left_out(limit):
    def function(x):
        return tf.while_loop(lambda i, _: i < limit(x), lambda i, y: (i + 1, y * tf.linalg.svd(y)[1][0, 0]), (0, -x))[1]

    assert nested_op_counts(check(unary(function, *ROWS)).proto) == {"Neg": 1}


def test_a_loop_variable_that_nothing_needs_does_not_stand_in_the_way():
    def function(x):
        return tf.while_loop(
            lambda *_: True, lambda y, z: (y * 2, z * tf.linalg.svd(y)[1][0, 0]), (x, x), maximum_iterations=3
        )[0]

    check(unary(function, *ROWS))


def test_a_print_in_a_body_is_dropped_with_one_warning():
    def function(x):
        return tf.map_fn(lambda row: [tf.print("row"), row * 2][1], x)

    (warning,) = check(unary(function, *ROWS)).warnings
    assert "PrintV2 (1x, first at map/while/PrintV2)" in warning


def test_bodies_are_not_rewritten_at_every_level_of_nesting():
    calls, conversions = tf.Variable(0), []

    def nest(depth, items):
        if not depth:
            return items.write(calls.assign_add(1), tf.sin(tf.cast(items.size(), tf.float32)))
        return tf.while_loop(lambda _: True, lambda y: [nest(depth - 1, y)], [items], maximum_iterations=1)[0]

    def sin(g, sts, outputs, op):
        conversions.append(op)
        return g.op.Sin(sts[op.inputs[0].name])

    function = tf.function(lambda: nest(12, tf.TensorArray(tf.float32, 0, True)).stack(), autograph=False)
    assert yobx.to_onnx(function, extra_converters={"Sin": sin}).verify().ok
    assert len(conversions) <= 2 * 12
