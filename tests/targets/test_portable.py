"""The portable target writes the graph that one would write by hand, and it is right for ordinary inputs."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
import torch
from keras import layers

import yobx
from tests.support import all_nodes, assert_same, fails, floats, ints, run
from tests.tensorflow.oracle import chain, signature_of
from tests.torch import oracle as torch_oracle
from tests.torch.oracle import rand

ROWS = floats(2, 3, 4), floats(5, 3, 4)
IMAGES = floats(1, 4, 6, 8), floats(2, 8, 2, 8)
SAME_IMAGES = floats(1, 10, 10, 3), floats(2, 10, 10, 3)


def op_types(model):
    return " ".join(node.op_type for node in all_nodes(model.graph))


def dtypes_inside(model):
    return {onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type).name for x in model.graph.value_info}


def portable(function, inputs):
    """Converts with the axes dynamic on which the inputs differ, and compares on each of them."""
    converted = yobx.to_onnx(function, signature_of([[x] for x in inputs]), target="portable")
    for x in inputs:
        assert_same(run(converted.proto, x), tf.nest.flatten(function(tf.constant(x))), 1e-4, 1e-5)
    return converted


#: A function, its inputs, and its nodes.
PLAIN = {
    "maximum": (lambda x: tf.reduce_max(x, 1), ROWS, "ReduceMax"),
    "mean": (lambda x: tf.reduce_mean(x, 0), ROWS, "ReduceMean"),
    "argmax": (lambda x: tf.argmax(x, -1), ROWS, "ArgMax"),
    "activations": (lambda x: tf.nn.softsign(tf.tanh(tf.sigmoid(x))), ROWS, "Sigmoid Tanh Softsign"),
    "clip": (lambda x: tf.clip_by_value(x, -0.5, 1), ROWS, "Clip"),
    "any": (lambda x: tf.reduce_any(x > 1, 1), ROWS, "Greater Cast ReduceSum Greater"),
    "reshape": (lambda x: tf.reshape(x, [tf.shape(x)[0], 4, -1]), IMAGES, "Reshape"),
    "response_norm": (lambda x: tf.nn.lrn(x, 2, 2.0, 0.3, 0.75), IMAGES, "Transpose LRN Transpose"),
    "depth_to_space": (lambda x: tf.nn.depth_to_space(x, 2), IMAGES, "Transpose DepthToSpace Transpose"),
    "space_to_depth": (lambda x: tf.nn.space_to_depth(x, 2), [IMAGES[0]], "Transpose SpaceToDepth Transpose"),
    "resize": (lambda x: tf.image.resize(x, (8, 15)), SAME_IMAGES, "Transpose Resize Transpose"),
    "one_hot": (lambda x: tf.one_hot(x, 4), [ints(3, low=-1, high=6)], "Cast Unsqueeze Equal Cast"),
}


@pytest.mark.parametrize(("function", "inputs", "nodes"), PLAIN.values(), ids=PLAIN)
def test_a_function_has_only_its_own_nodes(function, inputs, nodes):
    assert op_types(portable(function, inputs).proto) == nodes


def test_a_two_layer_lstm_has_no_guard_and_no_size_arithmetic():
    model = chain(
        (None,),
        layers.Embedding(9, 3),
        layers.LSTM(4, return_sequences=True),
        layers.LSTM(4),
        layers.Dense(2),
        dtype="int32",
    )
    converted = portable(model, [ints(1, 2, low=-9, high=9), ints(3, 7, low=0, high=9)])
    assert op_types(converted.proto).split()[-5:] == ["LSTM", "Squeeze", "LSTM", "Gather", "Gemm"]
    assert len(converted.proto.graph.node) == 7
    assert converted.proto.opset_import[0].version == 17
    assert converted.warnings == ["With the target portable, the file is right for finite inputs that are not empty."]


def test_an_image_model_has_only_operators_that_phones_have():
    model = chain(
        (6, 6, 3),
        *(layers.Conv2D(4, 3, activation="hard_silu"), layers.BatchNormalization(), layers.MaxPooling2D()),
        *(layers.GlobalMaxPooling2D(), layers.Dense(2, activation="softmax")),
    )
    written = set(op_types(portable(model, [floats(1, 6, 6, 3), floats(3, 6, 6, 3)]).proto).split())
    assert written == set("Transpose Conv Add Clip Div Mul MaxPool GlobalMaxPool Reshape Gemm Softmax".split())  # noqa: SIM905


def test_a_spectrogram_is_a_matrix_product_in_float32():
    converted = portable(lambda x: tf.abs(tf.signal.stft(x, 20, 8, 30)), [floats(1, 100), floats(2, 57)])
    assert {"DFT", "IsInf", "Min"}.isdisjoint(op_types(converted.proto).split())
    assert "float64" not in dtypes_inside(converted.proto)


def test_an_inverse_transform_of_complex_rows_is_right():
    def round_trip(x):
        return tf.signal.irfft(tf.signal.rfft(x) * (1 + 2j))

    assert "DFT" not in op_types(portable(round_trip, [floats(1, 12), floats(3, 12)]).proto)


@pytest.mark.parametrize(
    "keys",
    [[-3, 7, 2], [-(2**63), 5, 2**63 - 1], [n**5 for n in range(-150, 200)]],
    ids=["table", "compared", "searched"],
)
def test_an_integer_lookup_needs_no_operator_of_another_domain(keys):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.array(keys), np.arange(len(keys)) * 3), -7)
    queries = np.array([*keys, *(key // 2 + 1 for key in keys), 2**62, -(2**62), min(keys) + 1, max(keys) - 1])
    converted = portable(table.lookup, [queries, queries[:2]])
    assert [entry.domain for entry in converted.proto.opset_import] == [""]


def test_suppression_of_probabilities_keeps_those_of_0_and_runs_in_opencv():
    boxes = np.float32([[0, i, 1, i + 1.1] for i in range(4)])

    def kept(logits):
        return tf.image.non_max_suppression(boxes, tf.sigmoid(logits), 4)

    inputs = [np.float32([1, -200, 3, 0.5])]
    assert portable(kept, inputs).verify(inputs, engine="opencv").ok


def test_the_sources_own_test_for_missing_values_stays():
    converted = portable(lambda x: tf.where(tf.math.is_nan(x), 0.5, x), [np.float32([1, np.nan]), floats(3)])
    assert op_types(converted.proto) == "IsNaN Where"


def test_a_test_for_nan_stays_where_finite_inputs_can_set_it_off():
    def root_or_zero(x):
        root = tf.sqrt(tf.reduce_sum(x, 1))
        return tf.where(tf.math.is_nan(root), 0.0, root)

    assert "IsNaN" in op_types(portable(root_or_zero, ROWS).proto)


def test_what_the_data_can_make_empty_keeps_its_guards():
    def positive_rows(x):
        kept = tf.boolean_mask(x, x[:, 0, 0] > 0)
        return tf.reshape(tf.transpose(kept), [12, tf.shape(kept)[0]]), tf.maximum(tf.shape(kept)[0], 1)

    portable(positive_rows, [-abs(ROWS[0]), ROWS[1]])


def test_a_mask_that_selects_nothing_still_gives_nan_and_infinity():
    def with_fallbacks(x):
        kept = tf.boolean_mask(x, x > 0)
        mean, peak = tf.reduce_mean(kept), tf.reduce_max(kept)
        return tf.where(tf.math.is_nan(mean), -1.0, mean), tf.where(tf.math.is_inf(peak), -2.0, peak)

    portable(with_fallbacks, [np.float32([-1, -2]), np.float32([3, -1, 2])])


def test_an_integer_that_may_wrap_around_keeps_its_test():
    portable(lambda x: tf.maximum(x, 0) + 1 > 0, [np.int32([2**31 - 1, -4]), ints(3)])


def test_only_a_sum_of_integers_that_may_overflow_is_warned_of():
    assert "overflow" in portable(lambda x: tf.reduce_sum(x, 1), [ints(2, 3)]).warnings[0]
    assert len(portable(lambda x: tf.reduce_sum(tf.cast(x > 0, tf.int32), 1), [ints(2, 3)]).warnings) == 1


def test_the_remainder_of_a_large_integer_is_exact():
    portable(lambda x: tf.truncatemod(x, 1000), [np.int64([2**62 + 1, -(2**60) - 7])])


def test_the_sources_own_float64_stays():
    def difference(x):
        wide = tf.cast(x, tf.float64)
        return tf.cast(wide + 1e9 - 1e9, tf.float32)

    assert "float64" in dtypes_inside(portable(difference, ROWS).proto)


TORCH = {
    "max_pool": (torch.nn.MaxPool2d(3, 2, 1), "MaxPool"),
    "instance_norm": (torch.nn.InstanceNorm2d(4), "InstanceNormalization"),
    "choices": (lambda x: (x.topk(2)[0], *x.max(1), x.cumsum(2)), "TopK ArgMax ReduceMax Squeeze CumSum"),
}


@pytest.mark.parametrize(("source", "nodes"), TORCH.values(), ids=TORCH)
def test_a_pytorch_op_has_only_its_own_nodes(source, nodes):
    converted = torch_oracle.check(source, rand(2, 4, 6, 5), rand(3, 4, 7, 9), target="portable", warns=True, atol=1e-5)
    assert len(converted.proto.graph.node) <= len(nodes.split())
    assert set(op_types(converted.proto).split()) <= set(nodes.split())
    assert "float64" not in dtypes_inside(converted.proto)


def test_a_scale_that_float32_would_round_still_gives_the_right_size():
    def shrink(x):
        return torch.nn.functional.interpolate(x, scale_factor=0.7, mode="linear", recompute_scale_factor=True)

    torch_oracle.check(shrink, rand(1, 2, 90), rand(1, 2, 170), target="portable", warns=True, atol=1e-4)


def test_verify_holds_a_portable_file_only_to_what_it_promises(tmp_path):
    def peak(x):
        return tf.reduce_mean(x, 0) + tf.reduce_max(x, 0)

    yobx.to_onnx(peak, [tf.TensorSpec([None, 3])], target="portable").save(tmp_path / "m.onnx")
    report = yobx.verify(peak, tmp_path / "m.onnx")
    assert report.ok, report
    assert "only finite inputs that are not empty" in str(report)
    assert 0 not in next(iter(report.sizes.values()))
    assert not yobx.verify(lambda x: peak(x) + 1, tmp_path / "m.onnx").ok


def test_the_sources_own_check_stays():
    def checked(x):
        with tf.control_dependencies([tf.Assert(tf.reduce_sum(x) > 0, [x])]):
            return x + 1

    model = portable(checked, [np.abs(x) for x in ROWS]).proto
    assert fails(model, -np.abs(ROWS[0]))
