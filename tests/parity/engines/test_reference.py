"""Compares `onnx.reference`, with yobx's corrections, against onnxruntime."""

import math
from itertools import product

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.support import SPECIAL, assert_same, floats, ints, run, texts
from yobx.builder import GraphBuilder
from yobx.builder.schemas import ELEMENTWISE
from yobx.parity.engines.reference import evaluator_for

X, EMPTY, WHOLE = floats(2, 3, 5), floats(2, 0, 3), ints(2, 3, 5)
PADDED = np.pad(X[:1, :1], [(0, 0), (0, 0), (1, 1)], constant_values=-np.inf)
IMAGE, LONG = floats(2, 3, 6, 7), np.iinfo(np.int64)
WIDE = np.concatenate([SPECIAL, np.float32([0.3, -0.7, 100, -100])])
FLOATS, INTEGERS = (WIDE[:, None], WIDE), (np.int32([[7], [-7], [0], [2**31 - 1]]), np.int32([2, -2, 7, 1]))
BOOLS, BYTES = (np.array([[True], [False]]), np.array([True, False])), (np.uint8([[1], [200]]), np.uint8([0, 3, 7]))
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf
    IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh
    ThresholdedRelu""".split()  # noqa: SIM905
BINARY = ["Add", "Sub", "Mul", "Div", "Min", "Max", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
DTYPES = [np.bool_, np.int8, np.uint8, np.int32, np.int64, np.float16, np.float32, np.float64]


def longs(*values):
    return np.array(values, np.int64)


def call(op_type, *arrays, opset=20, outputs=1, **attributes):
    return op_type, arrays, opset, outputs, attributes


def elementwise():
    yield from (call(name, x) for name in UNARY for x in (WIDE, EMPTY, np.float32(0.25)))
    yield from (call(name, WIDE.astype(np.float64)) for name in ("Exp", "Sigmoid", "Tanh", "Sqrt", "Round"))
    yield from (call(name, WHOLE) for name in ("Abs", "Neg", "Sign", "Relu", "BitwiseNot"))
    yield from (call(name, *pair) for name in BINARY for pair in (FLOATS, INTEGERS, (EMPTY, floats(3))))
    yield from (call(name, *FLOATS, np.float32(1)) for name in ("Max", "Min", "Sum"))
    yield from (call(name, *BOOLS) for name in ("And", "Or", "Xor", "Equal"))
    yield from (call(name, *INTEGERS) for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod"))
    yield from (call("BitShift", *BYTES, direction=direction) for direction in ("LEFT", "RIGHT"))
    yield from (call("Mod", *pair, fmod=1) for pair in (FLOATS, INTEGERS))
    yield from (call("Pow", *pair) for pair in (FLOATS, (X, longs(2)), (WHOLE, np.int32(3)), (WHOLE, np.float32(2))))
    yield from (call("Clip", WIDE, *bounds) for bounds in np.float32([[-1, 1], [2, 1]]))
    yield call("Div", longs(2**62 + 1, -(2**62) - 3), longs(3, 2))
    yield call("Clip", WIDE, None, np.float32(0))
    yield call("Clip", WIDE[3:], min=0.0, opset=10)
    yield call("Mean", X, X * 2, X * 4)
    yield call("Not", BOOLS[0])
    yield call("Gelu", WIDE, approximate="tanh")
    yield call("IsInf", WIDE, detect_negative=0)
    yield call("Where", BOOLS[0], np.int32([1, 2]), np.int32(9))
    yield call("Equal", texts("a", "é"), texts("é"))


def pools():
    paddings = [{}, {"pads": [1, 0, 2, 1]}, *({"auto_pad": mode} for mode in ("VALID", "SAME_UPPER", "SAME_LOWER"))]
    for padding, ceil_mode, strides, dilations in product(paddings, (0, 1), ([1, 1], [2, 3]), ([1, 1], [2, 1])):
        options = {"kernel_shape": [3, 2], "ceil_mode": ceil_mode, "strides": strides, **padding}
        if dilations != [1, 1] and padding.get("auto_pad", "").startswith("SAME"):
            continue  # See the test of this below.
        yield call("MaxPool", IMAGE, dilations=dilations, **options)
        yield from (call("MaxPool", IMAGE, outputs=2, dilations=dilations, storage_order=i, **options) for i in (0, 1))
        yield from (call("AveragePool", IMAGE, dilations=dilations, count_include_pad=i, **options) for i in (0, 1))
    for order in (0, 1):
        yield call("MaxPool", floats(2, 2, 9), outputs=2, kernel_shape=[2], strides=[2], storage_order=order)
        yield call("MaxPool", floats(1, 2, 4, 5, 3), outputs=2, kernel_shape=[2, 3, 2], storage_order=order)
    yield call("MaxPool", ints(1, 2, 5, 5, high=0, dtype=np.int8), outputs=2, kernel_shape=[2, 2], pads=[1, 1, 1, 1])
    yield call("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[4, 4], pads=[1, 1, 1, 1], ceil_mode=1)
    yield call("MaxPool", IMAGE[:0], kernel_shape=[2, 2])
    yield call("MaxPool", IMAGE, kernel_shape=[2, 2], opset=8)


def others():
    statistics = [floats(3, seed=seed) for seed in range(3)] + [floats(3, low=0.5)]
    for x, opset in product((X, IMAGE, floats(4, 3)), (9, 13, 15)):
        yield call("BatchNormalization", x, *statistics, opset=opset, epsilon=1e-2)
        yield call("BatchNormalization", x, *statistics, opset=opset, momentum=0.5)
    yield call("BatchNormalization", X, *statistics, outputs=3, training_mode=1, momentum=0.5)
    for source, target in product(DTYPES, DTYPES):
        yield call("Cast", np.float32([0, 0.5, 1.9, 100]).astype(source), to=type_of(target))
    yield from (call("Cast", WIDE, to=type_of(target)) for target in (np.bool_, np.float16, np.float64))
    yield from (call("Cast", x, to=type_of(object)) for x in (WHOLE, WIDE, BOOLS[1], np.float64([0.1, 1 / 3, 1e22])))
    yield call("Cast", longs(300, -1), to=type_of(np.uint8))
    yield call("Cast", texts("1.5", "-INF", "NaN", "1e3"), to=type_of(np.float32))
    yield call("Cast", texts("15", "-9007199254740993"), to=type_of(np.int64))
    yield from (call("Concat", *xs, axis=-2) for xs in ((X, X), (EMPTY, floats(2, 1, 3)), (WHOLE,)))
    yield from (call("Constant", value=numpy_helper.from_array(x)) for x in (X, EMPTY, texts("é")))
    constants = {"float": 1.5, "floats": [1.5], "int": 2, "ints": [1, 2], "string": "a", "strings": ["a", "b"]}
    yield from (call("Constant", **{f"value_{kind}": value}) for kind, value in constants.items())
    for shape in (longs(), longs(2, 0), longs(2, 3)):
        yield call("ConstantOfShape", shape)
        yield from (call("ConstantOfShape", shape, value=numpy_helper.from_array(np.ones(1, d))) for d in DTYPES)
    yield from (call("Dropout", X, opset=opset) for opset in (7, 10, 20))
    yield call("Dropout", X, np.float32(0.5), np.array(False), outputs=2)
    yield call("Dropout", X, np.float32(0), np.array(True), outputs=2)
    indices = longs(-1, 0), np.int32([[1], [0]]), np.int64(-2), longs(), np.zeros((2, 0), np.int64)
    yield from (call("Gather", X, i, axis=axis) for i, axis in product(indices, (0, 1, -1)))
    yield call("Gather", texts("a", "b"), np.int64(1))
    for a, b, c in product((0, 1), (0, 1), (None, floats(3), floats(3, 1), floats())):
        yield call("Gemm", floats(3, 3), floats(3, 3, seed=1), c, transA=a, transB=b, alpha=0.5, beta=2.0)
    yield call("Gemm", floats(2, 0), floats(0, 3), floats(3))
    yield call("Gemm", floats(2, 2), floats(2, 3), SPECIAL[:3], beta=0.0)
    yield from (call("Identity", x) for x in (X, EMPTY, texts("a"), np.int8(3)))
    yield from (call("NonZero", x) for x in (WHOLE, WIDE, EMPTY, BOOLS[0]))
    for x, axes, keepdims in product((X, WHOLE, EMPTY), (None, longs(), longs(-2), longs(0, 2)), (0, 1)):
        if x is not EMPTY or axes is None or -2 not in axes:  # onnxruntime ignores a negative axis of an empty tensor.
            yield from (call("ReduceSum", x, axes, keepdims=keepdims, noop_with_empty_axes=i) for i in (0, 1))
    yield call("ReduceSum", X, axes=[-1], opset=11)
    yield call("ReduceSum", np.float32(2))
    yield from (call("Reshape", X, shape) for shape in (longs(0, -1), longs(-1), longs(5, 0, 2)))
    yield call("Reshape", EMPTY, longs(0, 4), allowzero=1)
    yield call("Reshape", floats(1), longs())
    for start, end in product((0, 1, -1, -9, 9), (None, 0, 2, -1, -9, 9)):
        yield call("Shape", X, start=start, end=end)
    yield call("Shape", np.float32(1))
    for start, end, step in product((0, -2, -9, 9), (LONG.min, -9, -1, 3, LONG.max), (1, 2, -1, -2)):
        if step > 0 or end != LONG.max:  # See the test of this below.
            yield call("Slice", X, longs(start), longs(end), longs(-1), longs(step))
    yield call("Slice", X, longs(1, 0), longs(2, -1), None, longs(1, 2))
    yield call("Slice", EMPTY, longs(-1), longs(-9), longs(1), longs(-1))
    yield call("Slice", X, starts=[1], ends=[-1], axes=[2], opset=9)
    for name, x, axis, opset in product(("Softmax", "LogSoftmax"), (X * 60, EMPTY), (None, 0, -2), (11, 13)):
        yield call(name, x, axis=axis, opset=opset)
    yield call("Softmax", np.float32([[-np.inf, 0], [-np.inf, -np.inf], [np.nan, 1]]))
    yield from (call("Squeeze", floats(1, 3, 1, 1), *axes) for axes in ([], [longs(-1, 0)], [longs(0, 2)]))
    yield from (call("Squeeze", floats(1, 3, 1), axes=axes, opset=11) for axes in (None, [2, 0], [-1]))
    yield from (call("Transpose", x, perm=perm) for x, perm in product((X, EMPTY), (None, [2, 0, 1])))
    for axes in ([-1, 0], [4, 1], [-2, -1], [0]):
        yield from (call("Unsqueeze", X, longs(*axes)), call("Unsqueeze", X, axes=axes, opset=11))


def type_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def model_of(op_type, arrays, opset, outputs, attributes):
    names, results = ["" if x is None else f"x{i}" for i, x in enumerate(arrays)], [f"y{i}" for i in range(outputs)]
    feed = {name: np.asarray(x) for name, x in zip(names, arrays, strict=True) if name}
    inputs = [helper.make_tensor_value_info(name, type_of(x.dtype), None) for name, x in feed.items()]
    node = helper.make_node(op_type, names, results, **attributes)
    graph = helper.make_graph([node], "one", inputs, [onnx.ValueInfoProto(name=name) for name in results])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), feed


CALLS = [*elementwise(), *pools(), *others()]


@pytest.mark.parametrize("op_type", sorted({case[0] for case in CALLS}))
def test_the_engines_agree(op_type):
    for case in (case for case in CALLS if case[0] == op_type):
        model, feed = model_of(*case)
        is_double = any(x.dtype == np.float64 for x in feed.values()) and op_type != "Cast"
        try:
            assert_same(evaluator_for(model)(feed), run(model, *feed.values()), *((1e-12, 1e-15) if is_double else ()))
        except Exception as error:
            error.add_note(repr(case))
            raise


def test_every_elementwise_operator_is_tested():
    assert {case[0] for case in CALLS} >= ELEMENTWISE


@pytest.mark.parametrize(
    ("case", "want"),
    [
        (
            call("MaxPool", X[:1, :1], kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER"),
            np.maximum(PADDED[..., :-2], PADDED[..., 2:]),
        ),
        (call("Slice", X, longs(2), longs(LONG.max), longs(-1), longs(-1)), X[..., 2:5:-1]),
        (call("ReduceSum", EMPTY, longs(-2), keepdims=0), EMPTY.sum(-2)),
        (call("NonZero", np.float32(2)), np.empty((0, 1), np.int64)),
        (call("Erf", np.float64([1e-3, 0.7])), np.float64([math.erf(1e-3), math.erf(0.7)])),
    ],
    ids=lambda entry: entry[0] if isinstance(entry, tuple) else "",
)
def test_the_reference_follows_the_specification_where_onnxruntime_does_not(case, want):
    model, feed = model_of(*case)
    assert_same(evaluator_for(model)(feed), [want], rtol=1e-14, atol=0)


@pytest.mark.parametrize("trips", [0, 3])
def test_a_loop_without_a_condition_and_with_scan_outputs(trips):
    g = GraphBuilder()
    x, count = g.make_tensor_input("x", np.float32, (2, 3, 5)), g.make_tensor_input("count", np.int64, ())
    body = g.make_subgraph()
    step, goes_on = body.make_tensor_input("step", np.int64, ()), body.make_tensor_input("goes_on", bool, ())
    doubled = body.op.Add(body.make_tensor_input("state", np.float32, (2, 3, 5)), x)
    for result in (goes_on, doubled, body.op.Neg(doubled), step):
        body.make_tensor_output(result)
    for result in g.op.Loop(count, None, x, body=body):
        g.make_tensor_output(result)
    feed = {"x": X, "count": np.array(trips)}
    assert_same(evaluator_for(g.to_onnx())(feed), run(g.to_onnx(), *feed.values()))
