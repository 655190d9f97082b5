"""Arithmetic, activations, reductions and the other maths ops on floats and plain integers."""

import numpy as np
import pytest

import yobx
from tests.support import SPECIAL, assert_same_distribution, floats, ints, op_counts, run, session_for, texts
from tests.tflite.support import OPTIMIZED, LiteRT, check, constant, convert, file_of, options, single_op, tensor
from yobx.tflite.graph import Op

RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
CAST_TYPES = "BOOL INT8 UINT8 INT16 INT32 UINT32 INT64 FLOAT32 COMPLEX64"
NUMBERS = np.concatenate([SPECIAL, np.float32([0.1, -7.3, 1e30])])


def side_by_side(op_types, inputs, result_type=None, **settings):
    """A file with an op of each type on the same inputs. `settings` has options by op type."""
    results = {name: tensor((), result_type or inputs[0].type) for name in op_types.split()}
    ops = [Op(name, inputs, [y], settings.get(name)) for name, y in results.items()]
    return file_of([x for x in inputs if x.constant is None], results.values(), ops)


def all_pairs(left, right):
    return [grid.ravel() for grid in np.meshgrid(left, right)]


def test_unary_ops():
    names = """
        ABS NEG SIGN SQUARE SQRT RSQRT EXP LOG FLOOR CEIL ROUND
        RELU RELU_N1_TO_1 RELU_0_TO_1 ELU LEAKY_RELU HARD_SWISH LOGISTIC TANH
    """
    content = side_by_side(names, [tensor([None])], LEAKY_RELU=options("LeakyRelu", alpha=0.3))
    check(content, [NUMBERS[np.isfinite(NUMBERS)]], [floats(9)], [floats(0)])
    check(side_by_side("ABS NEG SQUARE SQRT RSQRT EXP LOG SIN COS ELU LOGISTIC TANH", [tensor([None])]), [SPECIAL])
    check(side_by_side("RELU6 SIN COS", [tensor([None])]), [floats(50, low=-9, high=9)])
    check(side_by_side("ABS NEG SIGN", [tensor([None, 3], "INT32")]))


@pytest.mark.parametrize("is_approximate", [False, True])
def test_activations_with_options(is_approximate):
    settings = {"GELU": options("Gelu", approximate=is_approximate)}
    settings["SOFTMAX"] = options("Softmax", beta=0.4 if is_approximate else 1)
    content = side_by_side("GELU SOFTMAX LOG_SOFTMAX L2_NORMALIZATION", [tensor([None, 2, None])], **settings)
    check(content, [floats(3, 2, 5)], [floats(1, 2, 2) * 1e-9], [floats(2, 2, 1) * 0], [floats(0, 2, 3)])


def test_prelu_is_one_node():
    content = single_op("PRELU", [tensor([None, 3, None, 4]), constant(floats(1, 1, 4))], tensor())
    assert op_counts(check(content).proto) == {"PRelu": 1}


@pytest.mark.parametrize("activation", [0, RELU, RELU_N1_TO_1, RELU6])
@pytest.mark.parametrize("type", ["FLOAT32", "INT32", "INT64"])
def test_arithmetic_with_an_activation(type, activation):
    names = "ADD SUB MUL" if type == "INT64" else "ADD SUB MUL DIV"
    settings = {name: options(name.title(), fusedActivationFunction=activation) for name in names.split()}
    divisors = constant(np.array([[-3], [2], [5]], type.lower()))
    check(side_by_side(names, [tensor([None, 1, None], type), divisors], **settings))


def test_binary_ops_on_special_floats():
    inputs, feed = [tensor([None]), tensor([None])], all_pairs(NUMBERS, NUMBERS)
    check(side_by_side("ADD_N POW ATAN2 MAXIMUM MINIMUM SQUARED_DIFFERENCE", inputs), feed)
    check(side_by_side(COMPARISONS, inputs, "BOOL"), feed)
    check(side_by_side("FLOOR_DIV FLOOR_MOD", inputs), all_pairs(NUMBERS, NUMBERS[NUMBERS != 0]))


@pytest.mark.parametrize(
    ("type", "names"),
    [
        ("INT8", "FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM BITWISE_XOR RIGHT_SHIFT"),
        ("UINT16", "BITWISE_XOR RIGHT_SHIFT"),
        ("INT32", "FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM BITWISE_XOR RIGHT_SHIFT ADD_N"),
        ("INT64", "FLOOR_MOD MAXIMUM MINIMUM"),
    ],
)
def test_binary_ops_on_integers(type, names):
    limits = np.iinfo(type.lower())
    values = np.array([limits.min + 1, -7, -1, 1, 2, 7, 33, limits.max]).astype(type.lower())
    check(side_by_side(names, [tensor([None], type), tensor([None], type)]), all_pairs(values, values))


def test_integer_powers():
    inputs = [tensor([None], "INT32"), tensor([None], "INT32")]
    check(side_by_side("POW SQUARED_DIFFERENCE", inputs), all_pairs(np.int32([-9, 0, 1, 7]), np.int32([0, 1, 2, 9])))


def test_logic_and_strings():
    x, y = tensor([None, 1], "BOOL"), tensor([3], "BOOL")
    check(side_by_side("LOGICAL_AND LOGICAL_OR EQUAL NOT_EQUAL", [x, y]))
    check(side_by_side("LOGICAL_NOT", [x]))
    inputs = [tensor([None, 1], "STRING"), constant(texts("a", "é", ""))]
    check(side_by_side("EQUAL NOT_EQUAL", inputs, "BOOL"), [texts("é", "", "ab")[:, None]])


@pytest.mark.parametrize(
    ("type", "values"),
    [
        ("FLOAT32", [*NUMBERS, 300.7, -(2.0**31), 2.0**31]),
        ("INT64", [0, -1, 300, 2**40 + 5]),
        ("BOOL", [True, False]),
        ("COMPLEX64", [1.5 - 2j, 3j, -300]),
    ],
)
def test_cast(type, values):
    x = tensor([None], type)
    results = [tensor([None], name) for name in CAST_TYPES.split()]
    check(file_of([x], results, [Op("CAST", [x], [y]) for y in results]), [np.array(values, type.lower())])


REDUCTIONS = "SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN"


def reductions(names, x, axes, keeps_axes=False):
    return side_by_side(names, [x, axes], **dict.fromkeys(names.split(), options("Reducer", keepDims=keeps_axes)))


@pytest.mark.parametrize(
    ("type", "axes", "keeps_axes"),
    [
        ("FLOAT32", [-1, 0, 2], False),
        ("FLOAT32", 1, True),
        ("FLOAT32", [], False),
        ("INT32", [0, 1], True),
        ("INT64", [-2], False),
        ("BOOL", [1, 2], False),
    ],
)
def test_reductions(type, axes, keeps_axes):
    names = "REDUCE_ANY REDUCE_ALL REDUCE_MAX REDUCE_MIN" if type == "BOOL" else REDUCTIONS
    check(reductions(names, tensor([None, 2, None], type), constant(np.int32(axes)), keeps_axes), atol=1e-5)


@pytest.mark.parametrize("keeps_axes", [False, True])
def test_reductions_over_axes_from_run_time(keeps_axes):
    content = reductions(REDUCTIONS, tensor([None, 2, 3]), tensor([2], "INT32"), keeps_axes)
    repeated = [[1, -2]] * keeps_axes
    check(content, *([floats(4, 2, 3), np.int32(axes)] for axes in [[0, -1], [2, 1], *repeated]))


def test_reductions_of_scalars_nan_and_nothing():
    check(reductions(REDUCTIONS, tensor([]), constant([0])))
    x, axis = tensor([None, None]), constant([1])
    check(reductions("SUM MEAN REDUCE_PROD", x, axis), [floats(2, 0)], [floats(0, 2)])
    check(reductions("REDUCE_MAX REDUCE_MIN", x, axis), [np.float32([[np.nan, 1], [2, np.nan], [np.nan, np.nan]])])


@pytest.mark.parametrize(("type", "scale", "index_type"), [("FLOAT32", None, "INT64"), ("INT8", 0.1, "INT32")])
@pytest.mark.parametrize("is_axis_constant", [False, True])
def test_arg_extremes_take_the_first(type, scale, index_type, is_axis_constant):
    code = {"INT32": 2, "INT64": 4}[index_type]
    settings = {"ARG_MAX": options("ArgMax", outputType=code), "ARG_MIN": options("ArgMin", outputType=code)}
    inputs = [tensor([None, 9], type, scale), constant([-1]) if is_axis_constant else tensor([1], "INT32")]
    x = ints(4, 9, low=-2, high=2, dtype=type.lower())
    feeds = [[x]] if is_axis_constant else [[x, np.int32([axis])] for axis in (0, -1)]
    check(side_by_side("ARG_MAX ARG_MIN", inputs, index_type, **settings), *feeds)


@pytest.mark.parametrize(("type", "exclusive", "reverse"), [("FLOAT32", True, False), ("INT64", False, True)])
def test_cumsum(type, exclusive, reverse):
    settings = options("Cumsum", exclusive=exclusive, reverse=reverse)
    check(single_op("CUMSUM", [tensor([None, 3], type), constant(-2)], tensor((), type), settings))


@pytest.mark.parametrize("kind", ["Bilinear", "NearestNeighbor"])
@pytest.mark.parametrize(("aligns", "is_half_pixel"), [(False, False), (True, False), (False, True)])
def test_resize(kind, aligns, is_half_pixel):
    settings = options(f"Resize{kind}", alignCorners=aligns, halfPixelCenters=is_half_pixel)
    op_type = "RESIZE_BILINEAR" if kind == "Bilinear" else "RESIZE_NEAREST_NEIGHBOR"
    content = single_op(op_type, [tensor([None, None, None, 2]), tensor([2], "INT32")], tensor(), settings)
    cases = [((2, 3, 7), (8, 4)), ((1, 1, 6), (3, 1)), ((1, 14, 5), (46, 10))]
    check(content, *([floats(*shape, 2), np.int32(size)] for shape, size in cases), atol=1e-5)


def test_response_normalization():
    settings = options("LocalResponseNormalization", radius=2, bias=0.5, alpha=0.3, beta=0.7)
    content = single_op("LOCAL_RESPONSE_NORMALIZATION", [tensor([None, 2, 1, None])], tensor(), settings)
    check(content, kernels=OPTIMIZED)  # The reference kernel leaves out the last channel of each window.


@pytest.mark.parametrize(("low", "high", "bits"), [(-1, 1, 8), (0.1, 1.7, 4), (-1.3, 0.4, 16)])
def test_fake_quantization(low, high, bits):
    content = single_op("FAKE_QUANT", [tensor([None])], tensor(), options("FakeQuant", min=low, max=high, numBits=bits))
    check(content, [NUMBERS], [np.arange(256, dtype=np.float32) / 127.5 - 1])


@pytest.mark.parametrize("lengths", [[4, 8], [1, 2]])
def test_spectrum(lengths):
    x, spectrum, parts = tensor([None, 3, 5]), tensor((), "COMPLEX64"), [tensor() for _ in range(3)]
    ops = [Op(name, [spectrum], [y]) for name, y in zip(["REAL", "IMAG", "COMPLEX_ABS"], parts, strict=True)]
    ops.insert(0, Op("RFFT2D", [x, constant(lengths)], [spectrum]))
    check(file_of([x], [spectrum, *parts], ops), atol=1e-5)


@pytest.mark.parametrize("op_type", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"])
def test_random_ops_have_the_same_distribution(op_type):
    inputs, result, feed = [tensor([2], "INT32")], tensor(), np.int32([2, 3])
    if op_type == "MULTINOMIAL":
        inputs, result, feed = [tensor([None, 4]), constant(3)], tensor((), "INT64"), floats(2, 4)
    content = single_op(op_type, inputs, result, options("Random", seed=1, seed2=2))
    converted, litert = convert(content), LiteRT(content, OPTIMIZED)
    assert any("other values than LiteRT" in warning for warning in converted.warnings)
    session = session_for(converted.proto)
    assert_same_distribution([run(session, feed) for _ in range(300)], [litert(feed) for _ in range(300)])


def test_a_narrow_range_is_refused():
    settings = options("FakeQuant", min=-1, max=1, numBits=8, narrowRange=True)
    with pytest.raises(yobx.UnsupportedOpsError, match="narrow range"):
        convert(single_op("FAKE_QUANT", [tensor([3])], tensor(), settings))
