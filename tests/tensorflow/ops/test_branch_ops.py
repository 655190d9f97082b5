import keras
import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import SPECIAL, floats, ints, nested_op_counts, op_counts
from tests.tensorflow.oracle import Case, check, every_way, unary

UP, DOWN = floats(2, 3, low=0.1), floats(4, 3, high=-0.1)
WEIGHTS = tf.Variable(floats(3, 3))


def is_up(x):
    return tf.reduce_sum(x) > 0


def early_return(x):
    if is_up(x):
        if tf.shape(x)[0] > 2:
            return x * 3
        return x + 1
    return -x


def raw_if(condition):
    branches = [tf.function(lambda n=n: tf.constant(n)).get_concrete_function() for n in (1, 2)]
    return tf.raw_ops.If(cond=condition, input=[], Tout=[tf.int32], then_branch=branches[0], else_branch=branches[1])


def scalar_if(condition):
    return tf.reshape(raw_if(condition)[0], [])


def many_cases(x, index):
    return tf.switch_case(index, [lambda n=n: x * n for n in range(40)])


def choices(*indices):
    return [[floats(1 + i % 2, 3), np.int32(index)] for i, index in enumerate(indices)]


CASES = {
    "cond": unary(lambda x: tf.cond(is_up(x), lambda: x @ WEIGHTS, lambda: -x), UP, DOWN),
    "early_return": unary(early_return, UP, -DOWN, DOWN),
    "sizes_differ": unary(lambda x: tf.cond(is_up(x), lambda: x[1:, :2], lambda: tf.tile(x, [2, 2])), UP, DOWN),
    "ranks_differ": unary(lambda x: tf.reshape(tf.cond(is_up(x), lambda: x[0], lambda: x), [-1]), UP, DOWN),
    "passes_on": unary(lambda x: tf.cond(is_up(x), lambda: (x, x, 1, True), lambda: (x, -x, 2, True)), UP, DOWN),
    "same_result_twice": unary(lambda x: tf.cond(is_up(x), lambda: [x * 2] * 2, lambda: [-x] * 2), UP, DOWN),
    "strings": unary(
        lambda x: tf.cond(is_up(x), lambda: tf.constant(["up"]), lambda: tf.constant(["a", "b"])), UP, DOWN
    ),
    "nan_in_the_other": unary(lambda x: tf.cond(x[0] > 0, lambda: tf.sqrt(x[:1]), lambda: x), SPECIAL, SPECIAL[5:]),
    "guards_an_index": unary(lambda x: tf.cond(tf.size(x) > 0, lambda: tf.gather(x, 0), lambda: 7), ints(3), ints(0)),
    "vector_predicate": unary(lambda x: tf.cond(x[:1, 0] > 0, lambda: x + 1, lambda: x * x), UP, DOWN),
    "number_as_condition": unary(scalar_if, np.float32(0), np.float32(-0.5), np.float32(np.nan)),
    "tensor_as_condition": unary(scalar_if, np.zeros(2, bool), np.zeros(0, bool)),
    "to_bool": unary(
        lambda x: tf.raw_ops.ToBool(input=tf.squeeze(x)), np.zeros(1), np.ones(1), np.zeros(2), np.ones(0)
    ),
    "case": Case(
        lambda x, i: tf.switch_case(i, [lambda: x + 1, lambda: x[:, 1:], lambda: -x]), choices(0, 1, 2, 3, -1)
    ),
    "case_default": Case(lambda x, i: tf.switch_case(i, {0: lambda: x}, lambda: x * x), choices(0, 1, -5)),
    "many_cases": Case(many_cases, choices(0, 19, 20, 38, 40, -1)),
    "predicates": unary(
        lambda x: tf.case([(x[0, 0] > 0, lambda: x), (x[0, 0] < 0, lambda: x * x)], lambda: x + 1), UP, DOWN
    ),
    "keras_switch": Case(lambda x, i: keras.ops.switch(i, [tf.sin, tf.cos], x), choices(0, 1, -1, 5)),
}

test_branches = every_way(CASES)


@pytest.mark.parametrize(
    "condition", [lambda x: tf.shape(x)[1] > 2, lambda x: tf.reduce_sum(tf.abs(WEIGHTS)) > 0], ids=["size", "variable"]
)
def test_a_known_condition_leaves_only_its_branch(condition):
    def function(x):
        return tf.cond(condition(x), lambda: tf.sin(x), lambda: tf.linalg.svd(x)[1])

    assert op_counts(check(unary(function, UP, DOWN)).proto) == {"Sin": 1}


def test_a_string_as_condition():
    check(unary(scalar_if, np.array("", object), np.array("0", object)))


def test_a_known_index_leaves_only_its_case():
    assert nested_op_counts(check(unary(lambda x: many_cases(x, tf.shape(x)[1]), UP, DOWN)).proto) == {"Mul": 1}


def nested(depth):
    def function(x):
        return tf.cond(x > -depth, lambda: nested(depth - 1)(x) // 2, lambda: x) if depth else x

    return function


def test_deep_nesting_converts_up_to_what_protobuf_reads():
    check(unary(nested(31), np.int32(5), np.int32(-9)))
    with pytest.raises(yobx.ConversionError, match="nested"):
        yobx.to_onnx(tf.function(nested(32), autograph=False), [tf.TensorSpec([], tf.int32)])
