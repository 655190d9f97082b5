"""Complex, ragged and sparse tensors as inputs and outputs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import yobx
from tests.support import assert_same, floats, ports, run
from tests.tensorflow.oracle import randomised, stored

RAGGED = tf.ragged.constant([[1.0, 2.0], [], [3.0]])
NESTED = tf.ragged.constant([[[1], []], [[2, 3]]])
SPARSE = tf.sparse.from_dense(np.float32([[0, 1, 0], [2, 0, 3]]))
CASES = {
    "complex": (lambda x: x * x, tf.TensorSpec([None], tf.complex64), tf.complex(floats(3), 1.0), ["x"]),
    "ragged": (
        lambda x: (x * 2, x.to_tensor()),
        tf.RaggedTensorSpec([None, None]),
        RAGGED,
        ["x_values", "x_row_splits"],
    ),
    "nested": (
        lambda x: tf.reduce_sum(x, 2),
        tf.RaggedTensorSpec([None] * 3, tf.int32),
        NESTED,
        ["x_values", "x_row_splits", "x_row_splits_1"],
    ),
    "sparse": (
        lambda x: (tf.sparse.transpose(x), tf.sparse.to_dense(x)),
        tf.SparseTensorSpec([None, 3]),
        SPARSE,
        ["x_indices", "x_values", "x_dense_shape"],
    ),
}


def components(values):
    return [stored(x) for x in tf.nest.flatten(values, expand_composites=True)]


@pytest.mark.parametrize("from_example", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_tensor_is_passed_as_its_components(name, from_example):
    function, spec, example, names = CASES[name]
    converted = yobx.to_onnx(function, [example if from_example else spec])
    assert sorted(ports(converted.proto.graph.input)) == sorted(names)
    assert_same(run(converted.proto, *components(example)), components(function(example)))
    for report in (converted.verify(), converted.verify([[example]])):
        assert report.ok, report


@pytest.mark.parametrize("name", CASES)
def test_a_saved_model_keeps_the_components(name, tmp_path):
    function, spec, example, _ = CASES[name]
    module = tf.Module()
    module.call = tf.function(function, input_signature=[spec])
    tf.saved_model.save(module, tmp_path)
    converted = yobx.to_onnx(tf.saved_model.load(tmp_path).call)
    assert_same(run(converted.proto, *components(example)), components(function(example)))


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_keras_model_with_a_sparse_input(library):
    x = library.Input((3,), sparse=True, name="terms")
    model = randomised(library.Model(x, library.layers.Dense(2)(x)))
    converted = yobx.to_onnx(model)
    assert list(ports(converted.proto.graph.input)) == ["terms_indices", "terms_values", "terms_dense_shape"]
    assert_same(run(converted.proto, *components(SPARSE)), [model(SPARSE)])
    assert converted.verify().ok
    dense = tf.sparse.to_dense(SPARSE)
    assert_same(run(yobx.to_onnx(model, [dense]).proto, dense), [model(dense)])


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_keras_model_with_a_ragged_input(library):
    x = library.Input((None,), ragged=True, name="ids")
    model = library.Model(x, library.layers.Lambda(lambda x: tf.reduce_sum(x, 1), output_shape=())(x))
    assert_same(run(yobx.to_onnx(model).proto, *components(RAGGED)), [model(RAGGED)])
