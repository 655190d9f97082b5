"""Each attribute of each converted op is read by its converter, or is named here with the reason why it need not be."""

from fnmatch import fnmatchcase

import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import fails, floats, texts
from tests.tensorflow.ops.attributes import settings_of, unread_settings
from tests.tensorflow.oracle import Case, check, unary
from yobx.tensorflow import ops  # noqa: F401
from yobx.tensorflow.registry import BUILT_IN, COMPLEX

#: By reason: op types, in which * stands for any text, and their attributes.
NO_EFFECT = {
    "It only tunes a kernel or a gradient.": {
        "SparseMatMul": "a_is_sparse b_is_sparse",
        "MatMul": "grad_a grad_b",
        "BatchMatMul*": "grad_x grad_y",
        "Conv2D*": "use_cudnn_on_gpu",
        "ResourceScatterNd*": "use_locking",
        "SparseSegment*": "sparse_gradient",
        "*While": "parallel_iterations",
        "XlaCallModule": "use_shardy_partitioner",
        "ApproxTopK": "recall_target reduction_input_size_override",
    },
    "It only decides whether TensorFlow raises an error, or what that says.": {
        "Assert": "summarize",
        "AssignVariableOp": "validate_shape",
        "CTCLoss": "ignore_longer_outputs_than_inputs",
        "*SetOperation SetSize SparseToDense Gather ResourceGather": "validate_indices",
        "PreventGradient": "message",
        "Print": "first_n message summarize",
        "TridiagonalSolve": "partial_pivoting",
        "XlaCallModule": "disabled_checks",
    },
    "The shapes of the op's inputs and outputs say the same.": {
        "AccumulateNV2 EnsureShape FakeParam ParallelConcat PlaceholderWithDefault": "shape",
        "*Case *If *While OptionalGetValue": "output_shapes",
        "*CandidateSampler": "num_true",
        "XlaCallModule": "Sout",
        "Conv": "groups",
        "CudnnRNNCanonicalToParams*": "direction dropout input_mode num_proj rnn_mode seed seed2",
        "MaxPoolGradWithArgmax": "ksize padding strides",
        "RaggedTensorFromVariant": "input_ragged_rank",
        "TensorListConcat": "element_shape",
        "TensorListStack": "num_elements",
    },
    "It matters only in a form of the op that is refused.": {
        "AsString": "precision scientific shortest",
        "CudnnRNN CudnnRNNV?": "seed seed2",
        "FixedUnigramCandidateSampler": "shard",
        "SparseCross": "internal_type",
        "StringToHashBucketStrong": "key",
        "XlaCallModule": "dim_args_spec function_list has_token_input_output",
    },
    "The op draws nothing, or leaves its result open.": {
        "AllCandidateSampler": "seed seed2 unique",
        "ComputeAccidentalHits": "seed seed2",
        "Empty": "init",
    },
}
#: Those that are read by code which the search for their names cannot follow.
READ_OTHERWISE = {
    "The planner finds an op's functions by the type of the attribute.": {
        "*Case": "branches",
        "*If": "else_branch then_branch",
        "*While": "cond body",
    },
    "TensorFlow runs the op, with all its attributes.": {
        "Dequantize": "axis mode narrow_range",
        "InitializeTableFromTextFileV2": "delimiter offset vocab_size",
    },
    'It is read as f"{kind}_mask".': {
        "*StridedSlice*": "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"
    },
    "It is read for real values. On complex values of shapes that do not broadcast, the file fails.": {
        "Equal NotEqual": "incompatible_shape_error"
    },
}
OP_TYPES = sorted({*BUILT_IN, *COMPLEX})
ROWS = [row for table in (NO_EFFECT, READ_OTHERWISE) for rows in table.values() for row in rows.items()]


def matches(op_type, patterns):
    return any(fnmatchcase(op_type, pattern) for pattern in patterns.split())


def test_every_attribute_is_read_or_explained():
    def unexplained(op_type):
        listed = {name for patterns, names in ROWS if matches(op_type, patterns) for name in names.split()}
        return unread_settings(op_type) - listed

    assert not {op_type: names for op_type in OP_TYPES if (names := unexplained(op_type))}


@pytest.mark.parametrize(("patterns", "names"), ROWS)
def test_every_explanation_is_about_an_attribute(patterns, names):
    assert set(names.split()) <= {name for x in OP_TYPES if matches(x, patterns) for name in settings_of(x)}


def test_an_attribute_that_a_converter_forgets_is_noticed(monkeypatch):
    monkeypatch.setitem(BUILT_IN, "LeakyRelu", BUILT_IN["Identity"])
    assert unread_settings("LeakyRelu") == {"alpha"}


@pytest.mark.parametrize("fill", ["+", " ", "0", "-"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint8])
def test_as_string_fill(fill, dtype):
    check(unary(lambda x: tf.strings.as_string(x, fill=fill), np.array([5, -3, 0]).astype(dtype), dtype([7])))


def test_a_hash_of_a_signed_text_is_refused():
    with pytest.raises(yobx.UnsupportedOpsError, match="StringToHashBucketFast"):
        check(unary(lambda x: tf.strings.to_hash_bucket_fast(tf.strings.as_string(x, fill="+"), 99), np.int32([5])))


def test_ctc_labels_that_are_padded_with_the_blank():
    places = np.int64([[row, column] for row in range(2) for column in range(3)])

    def loss(x, labels):
        return tf.raw_ops.CTCLoss(inputs=x, labels_indices=places, labels_values=labels, sequence_length=[5, 3])[0]

    labels = np.int32([[1, 2, 3, 0, 3, 3], [0, 3, 9, 1, 2, 3], [1, 1, 0, 3, 3, 3]])
    check(Case(loss, [[floats(5, 2, 4), row] for row in labels]))


def test_tables_with_one_shared_name_are_one():
    def table(name):
        return tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64, shared_name=name)

    def fill(name):
        return tf.raw_ops.LookupTableImportV2(table_handle=table(name), keys=np.int64([1, 2]), values=np.int64([3, 4]))

    def function(x):
        with tf.control_dependencies([fill("filled inside")]):
            tables = [table(name) for name in ("filled inside", "filled before")]
            found = [tf.raw_ops.LookupTableFindV2(table_handle=t, keys=x, default_value=np.int64(9)) for t in tables]
            return *found, *(tf.raw_ops.LookupTableSizeV2(table_handle=t) for t in tables)

    fill("filled before")
    check(unary(function, np.int64([2, 0, 1]), np.int64([1])))


NUMERALS = texts(
    *("1", " 2.5\t", "-0", ".5", "5.", "1E3", "0x1A", "0x1p3", "-Infinity", "nan", "1e39", "1e-46", "1e200", "3e-007"),
    *("1e400", "-1E+400 ", "1e-400", "0e999", "1e-320", "1.8e308", "1.7976931348623157e308", "2.3e-308", "0.001e310"),
)


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
def test_numbers_at_the_ends_of_the_range(dtype):
    check(unary(lambda x: tf.strings.to_number(x, dtype), NUMERALS, NUMERALS[:0], rtol=0, atol=0))


@pytest.mark.parametrize(
    ("dtype", "wrong"),
    [
        (tf.float32, ["1,234.5", "12abc", "1e", "1 2", ""]),
        (tf.int32, ["1.5", "1e3", "0x1A", "3000000000"]),
        (tf.uint64, ["-1"]),
    ],
)
def test_text_that_tensorflow_takes_for_no_number_fails(dtype, wrong):
    proto = check(unary(lambda x: tf.strings.to_number(x, dtype), texts(" 12 ", "+3"), texts("010"))).proto
    for text in wrong:
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.strings.to_number(text, dtype)
        assert fails(proto, texts("1", text))
