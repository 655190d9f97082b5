import numpy as np
import onnx
import pytest

import yobx
from tests.minimal_builder import MinimalBuilder
from tests.support import assert_same, floats, op_counts, ports, run
from yobx.builder import GraphBuilder, GraphBuilderExtendedProtocol, GraphBuilderProtocol


@pytest.fixture
def g():
    return GraphBuilder(opset=20)


@pytest.mark.parametrize("builder", [GraphBuilder, MinimalBuilder])
def test_both_builders_implement_the_protocols(builder):
    assert isinstance(builder(), GraphBuilderProtocol)
    assert isinstance(builder(), GraphBuilderExtendedProtocol)


def test_a_small_model(g):
    x = g.make_tensor_input("x", onnx.TensorProto.FLOAT, ("batch", 6))
    y = g.make_node("MatMul", [x, g.make_initializer("w", floats(6, 4))])
    g.make_tensor_output(g.op.Add(y, 1), name="y")
    model = g.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert ports(model.graph.output) == {"y": ["batch", 4]}
    assert_same(run(model, floats(3, 6)), [floats(3, 6) @ floats(6, 4) + 1])


def test_literals_take_the_dtype_that_their_position_needs(g):
    x = g.make_tensor_input("x", np.float16, (2,))
    assert g.get_type(g.op.Add(np.float64(1), x)) == np.float16
    assert g.get_type(g.op.Where(g.op.Less(x, 0), 1, 0.5)) == np.float32
    assert g.get_shape(g.op.Unsqueeze(x, np.int32([0]))) == (1, 2)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda g, x: g.op.Add(x, 0.5), "does not fit int32"),
        (lambda g, x: g.op.Add(x, g.constant(1.0)), "one dtype"),
        (lambda g, x: g.op.Add(x, [1, 2, 3]), "do not broadcast"),
        (lambda g, x: g.op.Add(x), "does not take 1"),
        (lambda g, x: g.op.Rellu(x), "no operator 'Rellu'"),
        (lambda g, x: g.op.Abs(x, axis=1), "no attribute 'axis'"),
        (lambda g, x: g.op.Abs("nothing"), "no value called 'nothing'"),
        (lambda g, x: g.op.Abs(x, outputs=["x"]), "already"),
    ],
)
def test_misuse_raises_an_error_that_names_the_mistake(g, misuse, message):
    with pytest.raises(yobx.ConversionError, match=message):
        misuse(g, g.make_tensor_input("x", np.int32, (2,)))


def test_shape_arithmetic_folds_around_dynamic_axes(g):
    x = g.make_tensor_input("x", np.float32, ("n", "t", 6))
    shape = g.op.Shape(x)
    n, t, width = (g.op.Gather(shape, [axis]) for axis in range(3))
    assert g.get_constant(g.op.Mul(width, 2)).tolist() == [12]
    assert g.get_constant(g.op.Sub(g.op.Add(n, 3), n)).tolist() == [3]
    assert g.get_constant(n) is None
    flat = g.op.Reshape(x, [-1, 6])
    assert g.get_shape(g.op.Reshape(flat, g.op.Concat(t, n, [2, 3], axis=0), allowzero=1)) == ("t", "n", 2, 3)
    assert g.get_shape(g.op.Reshape(x, g.op.Concat(t, n, [-1, 3], axis=0), allowzero=1)) == ("t", "n", 2, 3)
    assert g.get_shape(flat)[0] == g.get_shape(g.op.Expand(1, g.op.Mul(n, t)))[0]


def test_sizes_share_a_name_only_where_that_is_proved(g):
    a, b = (g.make_tensor_input(name, np.float32, (name + "_size",)) for name in "ab")
    g.make_tensor_output(g.op.Add(a, b), name="sum")
    g.make_tensor_output(g.op.Slice(a, [0], [5]), name="head")
    assert ports(g.to_onnx().graph.output) == {"sum": ["sum_dim0"], "head": ["head_dim0"]}


@pytest.mark.parametrize(
    "grow",
    [
        lambda g: g.op.ConstantOfShape([1000, 1000]),
        lambda g: g.op.Expand(1.0, [1000, 1000]),
        lambda g: g.op.Tile(floats(2, 2), [500, 500]),
        lambda g: g.op.Add(floats(1000, 1), floats(1000)),
        lambda g: g.op.Cast(g.op.Range(0, 10**6, 1), to=np.float32),
    ],
)
def test_folding_never_stores_a_large_constant_for_small_operands(g, grow):
    g.make_tensor_output(grow(g))
    model = g.to_onnx()
    assert model.ByteSize() < 10_000
    assert run(model)[0].size == 10**6


def test_arithmetic_on_a_weight_is_stored_as_its_result(g):
    w = floats(100, 80)
    x = g.make_tensor_input("x", np.float32, (1, 80))
    g.make_tensor_output(g.op.MatMul(x, g.op.Mul(g.op.Transpose(g.make_initializer("w", w)), 2)))
    model = g.to_onnx()
    assert op_counts(model) == {"MatMul": 1}
    assert_same(run(model, floats(1, 80)), [floats(1, 80) @ (2 * w.T)], atol=1e-4)


def test_a_weight_that_is_used_in_two_forms_is_stored_once(g):
    w = g.make_initializer("w", floats(100, 80))
    g.make_tensor_output(g.op.MatMul(g.op.Gather(w, g.make_tensor_input("ids", np.int64, (2,))), g.op.Transpose(w)))
    assert g.to_onnx().ByteSize() < 1.1 * floats(100, 80).nbytes


def test_a_proposed_name_stays_valid_when_its_node_folds(g):
    x = g.make_tensor_input("x", np.float32, (2,))
    assert g.op.Add(1.0, 2.0, outputs=["three"]) == "three"
    g.op.Identity(x, outputs=["same"])
    for name in ("three", "same", "x", "same"):
        g.make_tensor_output(name)
    model = g.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert [output.name for output in model.graph.output] == ["three", "same", "x_1", "same_2"]
    assert_same(run(model, floats(2)), [np.float32(3), floats(2), floats(2), floats(2)])


def test_to_onnx_leaves_the_builder_usable(g):
    x = g.make_tensor_input("x", np.float32, (2,))
    unused = g.op.Neg(x)
    g.make_tensor_output(g.op.Abs(x))
    assert op_counts(g.to_onnx()) == {"Abs": 1}
    g.make_tensor_output(unused)
    assert_same(run(g.to_onnx(), floats(2)), [abs(floats(2)), -floats(2)])


def test_random_nodes_are_never_merged(g):
    x = g.make_tensor_input("x", np.float32, (2,))
    assert g.op.Neg(x) == g.op.Neg(x)
    assert g.op.RandomUniformLike(x) != g.op.RandomUniformLike(x)


def test_subgraphs_read_outer_values_and_do_not_leak_their_own(g):
    x, flag = g.make_tensor_input("x", np.float32, ("n",)), g.make_tensor_input("flag", bool, ())
    yes, no = g.make_subgraph(), g.make_subgraph()
    yes.make_tensor_output(yes.op.Neg(x))
    no.make_tensor_output(x)
    g.make_tensor_output(g.op.Mul(g.op.If(flag, then_branch=yes, else_branch=no), g.op.Neg(x)), name="y")
    model = g.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert ports(model.graph.output) == {"y": ["n"]}
    for value, sign in ((True, 1), (False, -1)):
        assert_same(run(model, floats(3), value), [sign * floats(3) ** 2])
