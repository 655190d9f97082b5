import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import yobx
from tests.support import SPECIAL, all_nodes, floats, ints
from tests.tensorflow.oracle import Case, check, every_way, unary

ROWS = floats(3, 2), floats(5, 2)
ANY_WIDTH = floats(3, 2), floats(5, 4)


def array(x, size=0, **options):
    return tf.TensorArray(x.dtype, size, dynamic_size=options.pop("dynamic_size", size == 0), **options)


def write_and_read(x):
    items = array(x, 4).write(2, x[0]).write(0, x[1])
    first = items.read(2)
    items = items.write(2, x[2]).write(3, first + first)
    return items.stack(), items.read(1), items.gather([3, 3, 0]), items.size(), first


def grown_with_gaps(x):
    items = array(x).write(tf.shape(x)[0], x[0]).write(1, x[1])
    return items.stack(), items.size()


def unstack_and_scatter(x):
    items = array(x).unstack(x).write(1, x[0]).scatter([tf.shape(x)[0], 2], x[1:3])
    return items.stack(), items.gather(tf.range(tf.shape(x)[0] - 2)), items.concat()


def uneven(x):
    items = array(x, 3, infer_shape=False).write(0, x).write(2, x[:1]).write(1, x[:0])
    return items.concat(), items.read(2), items.read(1), items.write(0, x[1:2]).gather([0, 2])


def split(x):
    items = array(x, 3, infer_shape=False).split(x, [1, 0, tf.shape(x)[0] - 1])
    return items.read(0), items.read(1), items.read(2), items.write(1, x).concat()


def push_and_pop(x):
    items = tf.raw_ops.EmptyTensorList(element_shape=[-1], max_num_elements=-1, element_dtype=x.dtype)
    for row in (x[0], x[1], x[2]):
        items = tf.raw_ops.TensorListPushBack(input_handle=items, tensor=row)
    items, last = tf.raw_ops.TensorListPopBack(input_handle=items, element_shape=[-1], element_dtype=x.dtype)
    longer = tf.raw_ops.TensorListResize(input_handle=items, size=tf.shape(x)[0])
    stacks = [
        tf.raw_ops.TensorListStack(input_handle=y, element_shape=[-1], element_dtype=x.dtype) for y in (items, longer)
    ]
    return last, *stacks


def append(x):
    items = array(x, element_shape=x.shape[1:])
    for row in x:
        items = items.write(items.size(), row * 2)
    return items.stack()


def append_after_a_start(x):
    items = array(x).write(0, -x[0])
    for i in tf.range(1, tf.shape(x)[0]):
        items = items.write(i, x[i])
    return items.stack()


def append_twice(x):
    items = array(x)
    for i in tf.range(tf.shape(x)[0]):
        items = items.write(2 * i + 1, x[i]).write(2 * i, -x[i])
    return items.stack()


def append_some(x):
    items, count = array(x, element_shape=x.shape[1:]), 0
    for row in x:
        if row[0] > 0:
            items, count = items.write(count, row), count + 1
        elif row[0] < -1:
            items, count = items.write(count, row * row).write(count + 1, -row), count + 2
    return items.stack()


def append_until(x):
    items = array(x, 9)
    for i in tf.range(tf.shape(x)[0]):
        items = items.write(i, x[i])
        if x[i, 0] > 1:
            break
    return items.stack()


def append_in_a_grid(x):
    items = array(x, element_shape=[])
    for i in tf.range(tf.shape(x)[0]):
        for j in tf.range(tf.shape(x)[1]):
            items = items.write(items.size(), x[i, j] + tf.cast(j, x.dtype))
    return items.stack()


def append_in_a_triangle(x):
    items = array(x)
    for i in tf.range(tf.shape(x)[0]):
        for j in tf.range(i):
            items = items.write(items.size(), x[i] - 2 * x[j])
    return items.stack()


def overwrite(x):
    items = array(x, 2)
    for i in tf.range(tf.shape(x)[0]):
        items = items.write(i % 2, x[i])
    return items.stack()


def read_back(x):
    items = array(x, tf.shape(x)[0], dynamic_size=False)
    for i in tf.range(tf.shape(x)[0]):
        items = items.write(i, x[i] + (items.read(i - 1) if i > 0 else tf.zeros_like(x[0])))
    return items.stack()


def prefixes(x):
    items = array(x, infer_shape=False)
    for i in tf.range(tf.shape(x)[0]):
        items = items.write(i, x[:i])
    return items.concat(), items.read(1)


def shrinking_overwrites(x):
    items = array(x, 2, infer_shape=False)
    for i in tf.range(tf.shape(x)[0]):
        items = items.write(0, x[i:]).write(1, -x[i:])
    return items.stack()


def in_branches(x):
    items = array(x, infer_shape=False)
    if tf.shape(x)[0] > 3:
        items = items.write(1, x[2:])
    return items.write(0, x).concat()


def later_iterations_overwrite(x):
    items = array(x)
    for i in tf.range(tf.shape(x)[0]):
        items = items.write(i, x[i]).write(i + 1, -x[i])
    return items.stack()


def unwritten_takes_the_last_shape(x):
    items = array(x, 3, infer_shape=False)
    if tf.shape(x)[0] > 3:
        items = items.write(1, x)
    for _ in tf.range(tf.shape(x)[0] - 3):
        items = items.write(1, items.read(1) * 2)
    items = items.write(1, x[:1])
    return items.stack(), items.read(0), items.concat()


def replaced_in_a_loop(x):
    def reserve(width):
        return tf.raw_ops.TensorListReserve(element_shape=[width], num_elements=2, element_dtype=x.dtype)

    _, items = tf.while_loop(lambda i, _: i < tf.shape(x)[0], lambda i, _: (i + 1, reserve(i)), (3, reserve(1)))
    return tf.raw_ops.TensorListStack(input_handle=items, element_shape=[-1], element_dtype=x.dtype)


def iteration_numbers(x):
    items = tf.TensorArray(tf.int64, 0, dynamic_size=True, element_shape=[])
    for i in tf.range(tf.shape(x, tf.int64)[0]):
        items = items.write(tf.cast(i, tf.int32), i)
    return items.stack()


def given_to_a_function(x):
    add = tf.function(lambda items, row: items.write(items.size(), row))
    items = array(x, element_shape=x.shape[1:])
    for row in x:
        items = add(items, row)
    return items.stack()


EMPTY = {"takes_unknown_sizes": False}
CASES = {
    "write_and_read": unary(write_and_read, *ANY_WIDTH),
    "integers": unary(write_and_read, ints(3, dtype=np.int8), ints(4, dtype=np.int8)),
    "special_values": unary(write_and_read, SPECIAL.reshape(3, 5), SPECIAL.reshape(5, 3)),
    "strings": unary(grown_with_gaps, np.array(["a", "b"], object), np.array(["c", "é", "d"], object)),
    "booleans": unary(grown_with_gaps, ints(2, 3) > 0, ints(3, 0) > 0),
    "grown_with_gaps": unary(grown_with_gaps, *ANY_WIDTH),
    "never_written": unary(lambda x: array(x, tf.shape(x)[0], dynamic_size=False, element_shape=[2]).stack(), *ROWS),
    "unstack_and_scatter": unary(unstack_and_scatter, *ANY_WIDTH),
    "uneven": unary(uneven, *ANY_WIDTH),
    "split": unary(split, *ANY_WIDTH),
    "split_evenly": unary(lambda x: array(x, 2).split(x[:2], [1, 1]).stack(), *ANY_WIDTH),
    "push_and_pop": unary(push_and_pop, *ANY_WIDTH),
    "append": unary(append, *ROWS, floats(0, 2), **EMPTY),
    "append_after_a_start": unary(append_after_a_start, *ANY_WIDTH, floats(1, 3)),
    "append_twice": unary(append_twice, *ANY_WIDTH),
    "append_some": unary(append_some, floats(9, 2), floats(2, 2, low=-1, high=0), floats(0, 2), **EMPTY),
    "append_until": unary(append_until, floats(8, 2), floats(2, 3, high=0)),
    "append_in_a_grid": unary(append_in_a_grid, *ANY_WIDTH, floats(0, 2), floats(2, 0)),
    "append_in_a_triangle": unary(append_in_a_triangle, *ANY_WIDTH),
    "overwrite": unary(overwrite, *ANY_WIDTH, floats(1, 3)),
    "read_back": unary(read_back, *ANY_WIDTH),
    "prefixes": unary(prefixes, *ANY_WIDTH),
    "shrinking_overwrites": unary(shrinking_overwrites, *ANY_WIDTH),
    "in_branches": unary(in_branches, *ANY_WIDTH),
    "later_iterations_overwrite": unary(later_iterations_overwrite, *ANY_WIDTH),
    "unwritten_takes_the_last_shape": unary(unwritten_takes_the_last_shape, *ANY_WIDTH),
    "replaced_in_a_loop": unary(replaced_in_a_loop, *ROWS),
    "iteration_numbers": unary(iteration_numbers, *ROWS, floats(0, 2)),
    "given_to_a_function": unary(given_to_a_function, *ROWS),
}

test_lists = every_way(CASES)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("append") and "triangle" not in name])
def test_a_loop_that_appends_carries_no_growing_tensor(name):
    """It would be copied in each iteration. Here only counters and flags may be carried."""
    loops = [node for node in all_nodes(check(CASES[name]).proto.graph) if node.op_type == "Loop"]
    assert loops
    for loop in loops:
        assert all(not info.type.tensor_type.shape.dim for info in loop.attribute[0].g.input)


def test_elements_of_different_ranks_are_refused():
    def function(x):
        return array(x, 2, infer_shape=False).write(0, x).write(1, x[0]).read(tf.shape(x)[0] % 2)

    with pytest.raises(yobx.UnsupportedOpsError, match="same rank"):
        yobx.to_onnx(function, [tf.TensorSpec([None, 2])])


ACTIONS = st.recursive(
    st.tuples(st.sampled_from(["append", "put", "read", "append_part"]), st.integers(0, 3)),
    lambda inner: st.tuples(st.sampled_from(["for", "while", "if", "ifelse"]), st.lists(inner, min_size=1, max_size=3)),
    max_leaves=6,
)


def perform(actions, x, i, items, total):
    """Runs a random program on a list of matrices, whose heights differ only if it has an `append_part`."""
    for kind, detail in actions:

        def inside(j, items, total, part=detail):
            return perform(part, x, j, items, total)

        if kind in ("append", "append_part"):
            items = items.write(items.size(), (x[: 1 + i % 2] if kind == "append_part" else x) + total)
        elif kind == "put":
            items = items.write(tf.minimum(i + detail, items.size()), x * total)
        elif kind == "read":
            total = tf.sin(total + tf.reduce_sum(items.read((i + detail) % items.size())))
        elif kind in ("if", "ifelse"):
            other = [] if kind == "if" else detail[::-1][:1]
            items, total = tf.cond(
                (i + tf.shape(x)[0]) % 2 == 0,
                lambda state=(i, items, total), run=inside: run(*state),
                lambda state=(i, items, total), run=inside, part=other: run(*state, part),
            )
        else:
            limit = tf.shape(x)[0] - 1 if kind == "for" else i + 1
            _, items, total = tf.while_loop(
                lambda j, *_, n=limit, is_counted=kind == "for": j < n if is_counted else n > j * j,
                lambda j, *state, run=inside: (j + 1, *run(j, *state)),
                (0, items, total),
            )
    return items, total


@settings(max_examples=settings.default.max_examples // 3)
@given(st.lists(ACTIONS, min_size=1, max_size=3))
def test_random_programs(actions):
    def function(x):
        items, total = perform(actions, x, tf.shape(x)[0], array(x, infer_shape=False).write(0, x), tf.constant(0.5))
        return items.concat() if "part" in repr(actions) else items.stack(), total

    feeds = [[floats(1, 2)], [floats(2, 1)], [floats(3, 2)]]
    check(Case(tf.function(function, autograph=False), feeds, rtol=1e-3, atol=1e-3))
