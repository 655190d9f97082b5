"""Compares each evaluator with onnxruntime, since a fold must give the answer that the node would have given."""

import numpy as np
import pytest

from tests.support import SPECIAL, assert_same, floats, ints, op_counts, run
from yobx.builder import GraphBuilder
from yobx.builder.evaluators import EVALUATORS

X, I = floats(2, 1, 5), ints(3, 4, dtype=np.int64)  # noqa: E741
FLOAT_PAIR, INT_PAIR = (SPECIAL[:, None], SPECIAL), (np.int32([[7], [-7], [0]]), np.int32([2, -2, 7]))
BOOL_PAIR = np.array([[True], [False]]), np.array([True, False])
BINARY = ["Add", "Sub", "Mul", "Div", "Min", "Max", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
#: The start, end and step of each Slice.
SLICES = [(-9, -99, -1), (9, 1, -2), (3, 2**63 - 1, -1), (-2, 99, 1), (3, 1, 1), (-1, -(2**63), -1)]
CALLS = [
    *((name, [SPECIAL], {}) for name in ("Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Sqrt")),
    *((name, pair, {}) for name in BINARY for pair in (FLOAT_PAIR, INT_PAIR)),
    *((name, BOOL_PAIR, {}) for name in ("And", "Or", "Xor")),
    *(("Cast", [SPECIAL[3:]], {"to": dtype}) for dtype in (np.int8, np.int64, bool, np.float16)),
    *(("Slice", [X, *np.int64([[start], [end], [-1], [step]])], {}) for start, end, step in SLICES),
    *(
        (f"Reduce{kind}", [x, np.int64([-1])], {"keepdims": 0})
        for kind in ("Max", "Min", "Sum", "Prod")
        for x in (X, I)
    ),
    *((name, [SPECIAL], {}) for name in ("Cos", "Erf", "IsInf", "IsNaN", "Round", "Sigmoid", "Sin", "Tanh")),
    *((name, [SPECIAL[1:]], {}) for name in ("Relu", "Sign", "Softplus")),
    *((f"Bitwise{kind}", INT_PAIR, {}) for kind in ("And", "Or", "Xor")),
    *((name, [X, np.int64([0, -1])], {"keepdims": 0}) for name in ("ReduceL2", "ReduceMean")),
    *(("Pad", [X, np.int64([1, 0, 2, 0, 0, 3])], {"mode": mode}) for mode in ("constant", "edge", "reflect", "wrap")),
    *(("CumSum", [I, np.int64(-1)], {"exclusive": e, "reverse": r}) for e in (0, 1) for r in (0, 1)),
    *(
        ("ScatterElements", [I, np.int64([[0, -4], [1, 2]]), I[1:, 2:]], {"axis": -1, "reduction": reduction})
        for reduction in ("add", "mul", "max", "min")
    ),
    ("ArgMax", [I // 5], {"axis": -1, "keepdims": 0}),
    ("ArgMin", [X], {}),
    ("Clip", [SPECIAL[1:], np.float32(-1), np.float32(2)], {}),
    ("Clip", [I, np.int64(2), np.int64(1)], {}),
    ("Flatten", [X], {"axis": -1}),
    ("GatherElements", [I, np.int64([[0, -1], [2, 1]])], {}),
    ("GatherND", [I, np.int64([[0, -1], [2, 1]])], {}),
    ("GatherND", [X, np.int64([[[0, 1]], [[0, -1]]])], {"batch_dims": 1}),
    ("Gemm", [X[:, 0], X[:, 0], X[0, 0]], {"transA": 1, "alpha": 2.0, "beta": 0.5}),
    ("IsInf", [SPECIAL], {"detect_negative": 0}),
    ("MatMul", [X, X[0, 0]], {}),
    ("Pad", [I, np.int64([1, 2]), np.int64(7), np.int64([-1])], {}),
    ("Range", np.float32([5, -4, -3]), {}),
    ("ScatterND", [I, np.int64([[2], [-3]]), I[:2]], {}),
    ("ScatterND", [I[:0], np.zeros((0, 1), np.int64), I[:0]], {}),
    ("ScatterND", [I, np.int64([2, 1]), np.int64(5)], {}),
    ("Softmax", [X], {"axis": 0}),
    ("Cast", [np.int64([300, -1])], {"to": np.uint8}),
    ("Concat", [X, X], {"axis": -2}),
    ("ConstantOfShape", [np.int64([2, 0, 3])], {}),
    ("ConstantOfShape", [np.int64([2])], {"value": np.int32([7])}),
    ("Expand", [X, np.int64([3, 1])], {}),
    ("Gather", [X, np.int64([[-1, 0]])], {"axis": -1}),
    ("Mod", INT_PAIR, {}),
    ("Mod", FLOAT_PAIR, {"fmod": 1}),
    ("Not", BOOL_PAIR[:1], {}),
    ("Pow", (SPECIAL[:12, None], SPECIAL[:12]), {}),
    ("Range", np.int32([5, -4, -3]), {}),
    ("ReduceSum", [I], {}),
    ("Reshape", [X, np.int64([0, -1])], {}),
    ("Squeeze", [X], {}),
    ("Tile", [X, np.int64([2, 0, 1])], {}),
    ("Transpose", [X], {"perm": [2, 0, 1]}),
    ("Trilu", [SPECIAL[:12].reshape(3, 4), np.int64(1)], {}),
    ("Trilu", [I], {"upper": 0}),
    ("Unsqueeze", [X, np.int64([-1, 0])], {}),
    ("Where", [BOOL_PAIR[0], *INT_PAIR[1:], np.int32(9)], {}),
]


def model_of(op_type, arrays, attributes, as_inputs):
    """Returns a model of one node, whose operands are graph inputs if `as_inputs`, and otherwise constants."""
    g = GraphBuilder()
    if as_inputs:
        inputs = [g.make_tensor_input(f"x{i}", x.dtype, x.shape) for i, x in enumerate(arrays)]
    else:
        inputs = [g.constant(x) for x in arrays]
    g.make_tensor_output(g.make_node(op_type, inputs, **attributes))
    return g.to_onnx()


@pytest.mark.parametrize(("op_type", "arrays", "attributes"), CALLS)
def test_a_fold_agrees_with_onnxruntime(op_type, arrays, attributes):
    folded = model_of(op_type, arrays, attributes, as_inputs=False)
    unfolded = model_of(op_type, arrays, attributes, as_inputs=True)
    assert op_counts(folded) == {"Identity": 1}
    assert op_counts(unfolded) == {op_type: 1}
    assert_same(run(folded), run(unfolded, *arrays))


def test_every_evaluator_is_tested():
    assert {op_type for op_type, _, _ in CALLS} == set(EVALUATORS)


@pytest.mark.parametrize(
    ("op_type", "arrays", "attributes"),
    [
        ("ScatterND", [I, np.int64([[0], [-3]]), I[:2]], {}),
        ("ArgMax", [SPECIAL], {}),
        ("Div", np.int32([1, 0]), {}),
        ("Cast", [SPECIAL], {"to": np.int32}),
        ("Gather", [X, np.int64(9)], {}),
    ],
)
def test_an_undefined_result_is_left_to_the_runtime(op_type, arrays, attributes):
    assert op_counts(model_of(op_type, arrays, attributes, as_inputs=False)) == {op_type: 1}
