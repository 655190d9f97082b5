"""With static sizes, a file has no short Loop, no arithmetic on sizes, and no node that reads only constants."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

import yobx
from tests.support import all_nodes, assert_same, fails, floats, nested_op_counts, run


def converted(function, x, **options):
    traced = tf.function(function, input_signature=[tf.TensorSpec(x.shape)])
    proto = yobx.to_onnx(traced, **options).proto
    assert_same(run(proto, x), tf.nest.flatten(traced(x)), atol=1e-5)
    constants = {tensor.name for tensor in proto.graph.initializer}
    assert [node.op_type for node in proto.graph.node if constants.issuperset(node.input)] in ([], ["Loop"])
    assert not {node.op_type for node in all_nodes(proto.graph)} & {"Shape", "Size", "Range", "ConstantOfShape"}
    return proto


def reads_its_array(x):
    rows = tf.TensorArray(tf.float32, 3, clear_after_read=False).write(0, x)
    for i in tf.range(1, 3):
        rows = rows.write(i, tf.sin(rows.read(i - 1)))
    return rows.stack()


def appends_every_other_step(x):
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for i in tf.range(4):
        if i % 2 == 0:
            rows = rows.write(rows.size(), x + tf.cast(i, tf.float32))
    return rows.stack()


def doubles(x):
    shapes = [tf.TensorShape([None, 3])]
    (y,) = tf.while_loop(lambda y: tf.shape(y)[0] < 9, lambda y: [tf.concat([y, y + 1], 0)], [x], shapes)
    return y / tf.cast(tf.size(y), tf.float32)


SHORT = {
    "nested maps": lambda x: tf.map_fn(tf.exp, tf.map_fn(lambda row: tf.map_fn(tf.sin, row), x)),
    "a reversed scan": lambda x: tf.scan(tf.multiply, x, reverse=True),
    "reads its array": reads_its_array,
    "appends every other step": appends_every_other_step,
    "doubles": doubles,
}


@pytest.mark.parametrize(("batch", "opset"), [(2, 13), pytest.param(1, 20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SHORT)
def test_a_short_loop_leaves_only_its_arithmetic(name, batch, opset):
    counts = nested_op_counts(converted(SHORT[name], floats(batch, 3), opset=opset))
    assert not counts.keys() & {"Loop", "If", "ScatterND", "ScatterElements", "Slice", "Expand"}


def test_each_unrolled_step_checks_its_row():
    def checked(row):
        tf.debugging.assert_less(row, 5.0)
        return row + 1

    proto = converted(lambda x: tf.map_fn(checked, x), floats(2, 3))
    assert all(fails(proto, np.float32(rows).repeat(3, 1)) for rows in ([[9], [0]], [[0], [9]]))


@pytest.mark.parametrize(
    ("start", "compare", "bound", "step"),
    [(0, tf.less, 31, 3), (0, tf.less_equal, 30, 3), (20, tf.greater, -2, -2), (11, tf.greater_equal, 0, -1)],
)
def test_a_long_loop_between_constants_has_a_static_length(start, compare, bound, step):
    def function(x):
        def body(i, rows):
            return i + step, rows.write(rows.size(), x * tf.cast(i, tf.float32))

        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=x.shape)
        last, rows = tf.while_loop(lambda i, rows: compare(i, bound), body, (start, rows))
        return last, rows.stack()

    traced = tf.function(function, input_signature=[tf.TensorSpec([3])])
    proto = yobx.to_onnx(traced).proto
    assert_same(run(proto, floats(3)), traced(floats(3)))
    (loop,) = (node for node in proto.graph.node if node.op_type == "Loop")
    (count,) = (tensor for tensor in proto.graph.initializer if tensor.name == loop.input[0])
    assert onnx.numpy_helper.to_array(count) == len(traced(floats(3))[1])


def test_the_window_of_a_spectrogram_is_stored():
    converted(lambda x: tf.abs(tf.signal.stft(x, 32, 16)), floats(1, 64))
