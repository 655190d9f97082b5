"""Inputs, outputs and inner values whose rank the source does not declare."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

import yobx
from tests.support import assert_same, fails, floats, ints, nested_op_counts, run
from tests.tensorflow.tf1.support import Cell, frozen, old_session, v1, weight

ANY = tf.TensorSpec(None, name="x")
KERNEL, DENSE = floats(3, 3, 3, 6) / 4, floats(5, 4)


def shapes(infos):
    """Each port's sizes, with None for a dynamic one, or None if it has no shape."""
    types = {info.name: info.type.tensor_type for info in infos}
    return {
        name: [dim.dim_value or None for dim in x.shape.dim] if x.HasField("shape") else None
        for name, x in types.items()
    }


def convolved(x, **options):
    return tf.nn.conv2d(x, KERNEL, 1, "SAME", **options)


@pytest.mark.parametrize(
    ("function", "shape", "example"),
    [
        (convolved, [None, None, None, 3], (2, 5, 4, 3)),
        (lambda x: convolved((x - [0.1, 0.2, 0.3]) / 2), [None, None, None, 3], (2, 5, 4, 3)),
        (lambda x: convolved(x[None]), [None, None, 3], (5, 4, 3)),
        (lambda x: convolved(tf.transpose(x, [0, 2, 3, 1])), [None, 3, None, None], (2, 3, 5, 4)),
        (lambda x: tf.nn.conv2d(x, KERNEL[:, :, :1], 1, "SAME"), [None, None, None, 1], (2, 5, 4, 1)),
        (lambda x: tf.nn.atrous_conv2d(x, KERNEL, 13, "SAME"), [None, None, None, 3], (1, 30, 17, 3)),
        (lambda x: tf.nn.depthwise_conv2d(x, KERNEL, [1] * 4, "SAME"), [None, None, None, 3], (2, 5, 4, 3)),
        (lambda x: tf.nn.space_to_depth(x, 11), [None] * 4, (2, 22, 11, 3)),
        (lambda x: tf.raw_ops.MatMul(a=tf.tanh(x), b=DENSE), [None, 5], (3, 5)),
        (lambda x: tf.raw_ops.MatMul(a=DENSE, b=x, transpose_a=True), [5, None], (5, 2)),
        (
            lambda x: tf.cond(tf.size(x) > 40, lambda: convolved(x), lambda: -convolved(x)),
            [None] * 3 + [3],
            (1, 2, 2, 3),
        ),
        (lambda x: convolved(tf.cond(tf.rank(x) == 3, lambda: x[None], lambda: x)), None, (5, 4, 3)),
        (lambda x: tf.reshape(x, [-1, 5]) @ DENSE, None, (3, 1, 5)),
        (lambda x: tf.nn.softmax(x * 2), None, (2, 3, 4)),
    ],
)
def test_an_input_gets_the_shape_that_its_use_requires(function, shape, example):
    traced = tf.function(function, autograph=False).get_concrete_function(ANY)
    converted = yobx.to_onnx(traced.graph.as_graph_def(), outputs=["Identity"])
    assert shapes(converted.proto.graph.input) == {"x": shape}
    assert_same(run(converted.proto, floats(*example)), [traced(floats(*example)).numpy()], atol=1e-5)
    assert converted.verify().ok
    assert converted.warnings == []


def test_a_dropout_rate_and_a_training_flag_are_scalars():
    with old_session() as session:
        x, rate, flag = (
            v1.placeholder(dtype, name=name) for dtype, name in ((tf.float32, "x"), (tf.float32, "p"), (tf.bool, "b"))
        )
        hidden = tf.raw_ops.MatMul(a=v1.nn.dropout(x, keep_prob=rate), b=weight("w", 5, 4))
        y = tf.identity(tf.cond(flag, lambda: hidden * 2, lambda: hidden - 1), "y")
        converted = yobx.to_onnx(frozen(session, y))
        assert shapes(converted.proto.graph.input) == {"x": [None, 5], "p": [], "b": []}
        for feed in ([floats(2, 5), np.float32(1), True], [floats(7, 5), np.float32(1), False]):
            assert_same(
                run(converted.proto, *feed), [session.run(y, dict(zip((x.name, "p:0", "b:0"), feed, strict=True)))]
            )
    report = converted.verify()
    assert report.ok, report
    assert report.outputs[0].compared_by_value


def test_the_input_of_a_recurrent_loop():
    with old_session() as session:
        x = v1.placeholder(tf.float32, name="x")
        cell = Cell("cell")
        start = cell.zero_state(tf.shape(x)[1], tf.float32)
        y = tf.identity(tf.scan(lambda state, step: cell(step, state)[1], x, start)[1], "y")
        converted = yobx.to_onnx(frozen(session, y))
        assert len(shapes(converted.proto.graph.input)["x"]) == 3
        assert_same(run(converted.proto, floats(5, 2, 4)), [session.run(y, {x: floats(5, 2, 4)})], atol=1e-5)


def test_inputs_that_only_broadcast_have_no_shape_and_take_any():
    def function(image, scale):
        return convolved(tf.tanh(convolved(image)[..., :3] * scale))

    converted = yobx.to_onnx(function, [tf.TensorSpec(None), tf.TensorSpec(None)])
    assert shapes(converted.proto.graph.input) == {"image": [None, None, None, 3], "scale": None}
    for scale in (floats(), floats(3), floats(4, 1), floats(2, 5, 4, 1)):
        feed = [floats(2, 5, 4, 3), scale]
        assert_same(run(converted.proto, *feed), [function(*feed).numpy()], atol=1e-5)
    assert converted.verify().ok


def test_verify_tries_several_ranks():
    converted = yobx.to_onnx(lambda x: tf.reduce_sum(x, -1), [ANY])
    (node,) = [node for node in converted.proto.graph.node if node.op_type == "ReduceSum"]
    (axes,) = [x for x in converted.proto.graph.initializer if x.name == node.input[1]]
    assert yobx.verify(lambda x: tf.reduce_sum(x, -1), converted.proto, [ANY]).ok
    axes.CopyFrom(onnx.numpy_helper.from_array(np.int64([1]), axes.name))  # This is right only for a matrix.
    assert not yobx.verify(lambda x: tf.reduce_sum(x, -1), converted.proto, [ANY]).ok


def test_verify_takes_the_shapes_of_a_file_that_has_them():
    proto = yobx.to_onnx(tf.tanh, [tf.TensorSpec([None, 2, 3], name="x")]).proto
    assert yobx.verify(tf.tanh, proto, [ANY]).sizes.keys() == {"batch"}


def test_named_axes_wait_for_the_rank():
    converted = yobx.to_onnx(convolved, [ANY], dynamic_shapes=({0: "images", -2: 8},))
    assert [dim.dim_param or dim.dim_value for dim in converted.proto.graph.input[0].type.tensor_type.shape.dim] == [
        *("images", "x_dim1", 8, 3)
    ]


@pytest.mark.parametrize(
    "after",
    [
        lambda y: y,
        tf.nn.relu,
        lambda y: tf.math.cumprod(y, axis=-1),
        lambda y: tf.one_hot(tf.cast(y, tf.int32), 3),
        lambda y: tf.argmax(y, -1),
        lambda y: tf.concat([y, y], 0)[1:],
        lambda y: tf.compat.v1.where(y > 0, y, -y),
        lambda y: tf.gather(y, [0, 0], axis=-1),
    ],
)
@pytest.mark.parametrize("opset", [13, 20])
def test_a_squeeze_of_all_axes_is_right_at_size_one_too(after, opset):
    def function(x):
        return after(tf.squeeze(x))

    converted = yobx.to_onnx(function, [tf.TensorSpec([None, 1, None, 3])], opset=opset)
    for sizes in ((1, 1, 1, 3), (1, 1, 4, 3), (2, 1, 1, 3), (2, 1, 4, 3)):
        assert_same(run(converted.proto, floats(*sizes)), [function(floats(*sizes)).numpy()])


def test_an_op_that_needs_the_rank_gets_a_branch_for_each_and_fails_on_others():
    def function(x, paddings):
        return tf.pad(x, paddings, "SYMMETRIC")

    converted = yobx.to_onnx(function, [ANY, tf.TensorSpec([None, 2], tf.int32)])
    assert nested_op_counts(converted.proto)["If"] > 1
    for sizes in ((3,), (2, 3), (2, 1, 3, 2)):
        feed = [floats(*sizes), ints(len(sizes), 2, low=0, high=2)]
        assert_same(run(converted.proto, *feed), [function(*feed).numpy()])
    assert fails(converted.proto, floats(*[1] * 7), np.ones((7, 2), np.int32))
    assert converted.verify([[floats(2, 3), np.ones((2, 2), np.int32)]]).ok


def test_an_input_that_must_have_some_rank_gets_one_with_a_warning():
    converted = yobx.to_onnx(lambda x: tf.map_fn(tf.tanh, x), [ANY])
    assert shapes(converted.proto.graph.input) == {"x": [None, None]}
    assert "does not fix the rank of x" in converted.warnings[0]
    assert_same(run(converted.proto, floats(2, 3)), [np.tanh(floats(2, 3))])


def test_an_image_pyramid_converts_and_verifies_without_running_away():
    with old_session() as session:
        image, smallest, factor = (v1.placeholder(tf.float32, name=name) for name in ("image", "smallest", "factor"))
        sizes = tf.cast(tf.shape(image)[:2], tf.float32)

        def step(scale, found):
            level = v1.image.resize_bilinear(image[None], tf.cast(sizes * scale, tf.int32))
            scores = tf.reshape(tf.nn.conv2d(level, KERNEL, 1, "VALID"), [-1])
            return scale * factor, tf.concat([found, scores], 0)

        start, loose = [12 / smallest, tf.zeros([0])], [tf.TensorShape(None), tf.TensorShape([None])]
        y = tf.identity(v1.while_loop(lambda s, _: tf.reduce_min(sizes) * s > 12, step, start, loose)[1], "y")
        converted = yobx.to_onnx(frozen(session, y))
        assert shapes(converted.proto.graph.input) == {"image": [None, None, 3], "smallest": [], "factor": []}
        feed = [floats(40, 50, 3), np.float32(20), np.float32(0.7)]
        want = session.run(y, dict(zip(("image:0", "smallest:0", "factor:0"), feed, strict=True)))
    assert_same(run(converted.proto, *feed), [want], atol=1e-4)
    report = converted.verify()
    assert report.ok, report
    assert report.outputs[0].scale > 0
