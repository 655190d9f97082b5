"""Each quantised maths op is within one step of LiteRT's reference kernel."""

import numpy as np
import pytest

import yobx
from tests.support import floats, ints, op_counts
from tests.tflite.support import check, constant, convert, file_of, options, single_op, tensor
from yobx.tflite.graph import Op

TYPES = ["UINT8", "INT8", "INT16"]
RANGES = [
    (-3, 8.3),
    *(pytest.param(ends, marks=pytest.mark.slow) for ends in [(-1, 1), (-0.1, 0.07), (0, 6), (-17, 9)]),
]
every_range = pytest.mark.parametrize("ends", RANGES, ids=str)
every_type = pytest.mark.parametrize("type", TYPES)


def spanning(type, low, high, shape=()):
    """A tensor with the scale that calibration gives to this range."""
    low, high = min(low, 0), max(high, 1e-3)
    if type == "INT16":
        return tensor(shape, type, max(-low, high) / 32767)
    scale = (high - low) / 255
    return tensor(shape, type, scale, round(-low / scale) - 128 * (type == "INT8"))


def prescribed(op_type, type):
    """The result of an op whose kernel fixes the scale."""
    if type == "INT16":
        return tensor((), type, 2**-15)
    scale, zero_point = {"TANH": (2**-7, 0), "L2_NORMALIZATION": (2**-7, 0), "LOG_SOFTMAX": (2**-4, 127)}.get(
        op_type, (2**-8, -128)
    )
    return tensor((), type, scale, zero_point + 128 * (type == "UINT8"))


def all_levels(x):
    return np.arange(x.levels[0], x.levels[1] + 1).astype(x.dtype)


def some_levels(x, *shape, seed=0):
    return ints(*shape, low=x.levels[0], high=x.levels[1] + 1, dtype=x.dtype, seed=seed)


def check_ops(ops, *feeds):
    inputs = dict.fromkeys(x for op in ops for x in op.inputs if x.constant is None)
    return check(file_of(inputs, [op.outputs[0] for op in ops], ops), *feeds)


@every_type
@every_range
def test_unary_ops_on_all_levels(type, ends):
    (low, high), x = ends, spanning(type, *ends, [None])
    names = {
        "UINT8": "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH LEAKY_RELU GELU",
        "INT8": "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH LEAKY_RELU GELU ABS NEG ELU EXP LOG",
        "INT16": "RELU RELU6 LEAKY_RELU GELU ABS NEG EXP LOG",
    }[type].split()
    ranges = {"EXP": (0, np.exp(high)), "LOG": (-9, 2)}
    settings = {"LEAKY_RELU": options("LeakyRelu", alpha=0.2), "GELU": options("Gelu", approximate=low < -2)}
    ops = [
        Op(name, [x], [spanning(type, *ranges.get(name, (low / 3, high * 0.8)))], settings.get(name)) for name in names
    ]
    check_ops([*ops, *(Op(name, [x], [prescribed(name, type)]) for name in ("TANH", "LOGISTIC"))], [all_levels(x)])


@pytest.mark.parametrize("type", ["INT8", "INT16"])
@every_range
def test_roots_on_all_levels(type, ends):
    x = spanning(type, *ends, [None])
    ops = [Op("SQRT", [x], [spanning(type, 0, ends[1] ** 0.5)]), Op("RSQRT", [x], [spanning(type, 0, 20)])]
    check_ops(ops, [all_levels(x)[all_levels(x) >= x.quantization.zero_point]])


@every_type
@every_range
def test_ops_on_rows(type, ends):
    x = spanning(type, *ends, [None, None])
    ops = [Op("SOFTMAX", [x], [prescribed("SOFTMAX", type)], options("Softmax", beta=1.7))]
    if type != "INT16":
        ops.append(Op("SOFTMAX", [x], [tensor((), "INT16", 2**-16, -(2**15))], options("Softmax", beta=1)))
        ops.append(Op("LOG_SOFTMAX", [x], [prescribed("LOG_SOFTMAX", type)]))
        ops.append(Op("L2_NORMALIZATION", [x], [prescribed("L2_NORMALIZATION", type)], options("L2Norm")))
    check_ops(ops, *([some_levels(x, *shape)] for shape in [(500, 2), (20, 300), (3, 1), (0, 4)]))


@every_type
@every_range
def test_binary_ops(type, ends):
    x, y = spanning(type, *ends, [None]), spanning(type, -2, 1.5, [None])
    ops = [
        Op(name, [x, y], [spanning(type, -4, 7)], options(name.title(), fusedActivationFunction=activation))
        for name in ("ADD", "SUB", "MUL", "DIV")
        for activation in (0, 3)
    ]
    others = {"UINT8": "PRELU", "INT8": "PRELU SQUARED_DIFFERENCE", "INT16": ""}[type]
    ops += [Op(name, [x, y], [spanning(type, -4, 7)]) for name in ["MAXIMUM", "MINIMUM", *others.split()]]
    divisors = some_levels(y, 20000, seed=1)
    divisors[divisors == y.quantization.zero_point] += 1
    converted = check_ops(ops, [some_levels(x, 20000), divisors])
    assert any("DIV saturates" in warning for warning in converted.warnings)


@every_type
@every_range
def test_comparisons_are_exact(type, ends):
    x, y = spanning(type, *ends, [None, 1]), spanning(type, -0.2, 0.3, [None])
    names = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
    check_ops([Op(name, [x, y], [tensor((), "BOOL")]) for name in names], [some_levels(x, 600, 1), some_levels(y, 200)])


@pytest.mark.parametrize("scale", [2.5, 3e7, 1.3e36])
def test_comparisons_overflow_for_a_large_scale(scale):
    x, y = tensor([None, 1], "INT8", scale, -9), tensor([None], "INT8", 0.01)
    ops = [Op(name, [x, y], [tensor((), "BOOL")]) for name in ("EQUAL", "LESS")]
    converted = check_ops(ops, [all_levels(x)[:, None], all_levels(y)])
    assert any("comparisons overflow" in warning for warning in converted.warnings)


@every_type
@every_range
def test_reductions(type, ends):
    x, axes, settings = spanning(type, *ends, [None, 50, None]), constant([0, -1]), options("Reducer", keepDims=True)
    ops = [Op(name, [x, axes], [spanning(type, ends[0], 2 * ends[1])], settings) for name in ("SUM", "MEAN")]
    ops += [Op(name, [x, axes], [spanning(type, *ends)], settings) for name in ("REDUCE_MAX", "REDUCE_MIN")]
    check_ops(ops, *([some_levels(x, *shape)] for shape in [(1, 50, 3), (7, 50, 9), (2, 50, 0)]))


@pytest.mark.parametrize(("type", "keeps_axes", "size"), [("INT8", True, 2), ("INT16", False, None)])
@every_range
def test_product(type, keeps_axes, size, ends):
    x, limit = spanning(type, *ends, [size, None, 2]), max(map(abs, ends)) ** 4 / 20
    op = Op("REDUCE_PROD", [x, constant([-1, 0])], [spanning(type, -limit, limit)], options("Reducer"))
    op.options.keepDims = keeps_axes
    check_ops([op], [some_levels(x, 2, 300, 2)], [some_levels(x, size or 1, 40, 2)])


@every_type
@pytest.mark.parametrize(("aligns", "is_half_pixel"), [(False, False), (True, False), (False, True)])
def test_bilinear_resize(type, aligns, is_half_pixel):
    x = spanning(type, -1, 2, [1, None, 33, 2])
    settings = options("ResizeBilinear", alignCorners=aligns, halfPixelCenters=is_half_pixel)
    ops = [
        Op("RESIZE_BILINEAR", [x, constant(size)], [spanning(type, -1, 2)], settings) for size in ([1, 20], [9, 264])
    ]
    check_ops(ops, [some_levels(x, 1, 4, 33, 2)], [some_levels(x, 1, 1, 33, 2)])


def test_a_resize_that_rounds_no_position_stays_one_node():
    x, settings = spanning("INT8", -1, 2, [None, 4, 5, 2]), options("ResizeBilinear", halfPixelCenters=True)
    converted = check_ops([Op("RESIZE_BILINEAR", [x, constant([8, 20])], [spanning("INT8", -1, 2)], settings)])
    assert op_counts(converted.proto)["Resize"] == 1


@pytest.mark.parametrize(
    ("source", "results"),
    [("UINT8", "INT8 UINT8"), ("INT8", "INT8 UINT8"), ("INT16", "INT8 INT16 INT32"), ("INT32", "INT8 INT16")],
)
def test_requantization(source, results):
    def of_type(type, high, shape=()):
        return tensor(shape, type, high * 1e-5, 7) if type == "INT32" else spanning(type, -1, high, shape)

    x = of_type(source, 3, [None])
    levels = ints(5000, low=-(10**5), high=10**5) if source == "INT32" else all_levels(x)
    check_ops([Op("QUANTIZE", [x], [of_type(type, 2)]) for type in results.split()], [levels])


@every_type
@pytest.mark.parametrize("scale", [0.01, [0.01, 0.003, 0.1]])
def test_quantize_and_dequantize(type, scale):
    zero_point = {"UINT8": 100, "INT8": -5, "INT16": 0}[type]
    x, levels = tensor([None, 3, 2]), tensor([None, 3, 2], type, scale, zero_point, axis=1)
    check(single_op("QUANTIZE", [x], levels), [floats(40, 3, 2)], [floats(1, 3, 2)])
    if type != "INT16" or scale == 0.01:
        check(single_op("DEQUANTIZE", [levels], x), [some_levels(levels, 40, 3, 2)])


@pytest.mark.parametrize("scale", [4.9, 5.1, 70, 3e4, 1e6, 7.2e33])
def test_int16_softmax_overflows_as_the_kernel_does(scale):
    """An attention mask gives such a scale."""
    x, y = tensor((None, 40), "INT16", scale), tensor((), "INT16", 2**-15)
    feeds = ([ints(9, 40, low=low, high=high, dtype=np.int16)] for low, high in [(-2, 2), (-(2**15), 2**15)])
    converted = check(single_op("SOFTMAX", [x], y, options("Softmax", beta=1.0)), *feeds, steps=0)
    assert any("overflows" in warning for warning in converted.warnings) == (scale > 5)


def test_levels_in_a_float_tensor_are_refused():
    with pytest.raises(yobx.UnsupportedOpsError, match="writes levels there"):
        convert(single_op("NEG", [tensor([2], "INT16", 0.1)], tensor([2])))
