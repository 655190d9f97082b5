"""The names and the inner types that the exporter writes."""

import numpy as np
import onnx
import pytest

from tests.support import assert_same, floats, run, run_passes
from yobx.builder import GraphBuilder
from yobx.builder.export import export
from yobx.builder.provenance import Origin


@pytest.fixture
def g():
    return GraphBuilder(opset=20)


def exported(g, *outputs):
    for index, y in enumerate(outputs):
        g.make_tensor_output(y, name=f"y{index}")
    model = export(g).to_proto()
    onnx.checker.check_model(model, full_check=True)
    return model


def stored(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def stated_shapes(graph):
    """The shape that `value_info` gives the first result of each kind of node."""
    shapes = {
        info.name: [dim.dim_param or dim.dim_value or None for dim in info.type.tensor_type.shape.dim]
        for info in graph.value_info
    }
    return {node.op_type: shapes[node.output[0]] for node in graph.node if node.output[0] in shapes}


@pytest.mark.parametrize("width", [2, 100])
def test_a_folded_weight_is_named_after_its_largest_variable(g, width):
    x = g.make_tensor_input("x", np.float32, ("n", width))
    kernel, scale = floats(width + 1, width, dtype=np.float64), floats(width + 1)
    weights = g.op.Transpose(g.op.Cast(g.make_initializer("fc/kernel", kernel), to=np.float32))
    model = exported(g, g.op.MatMul(x, g.op.Mul(g.make_initializer("scale", scale), weights)))
    assert list(stored(model)) == ["fc/kernel"]
    assert_same([stored(model)["fc/kernel"]], [kernel.astype(np.float32).T * scale])


def test_variables_with_equal_contents_or_names_stay_apart(g):
    x = g.make_tensor_input("x", np.float32, (2, 3))
    given = [("a", floats(3)), ("b", floats(3)), ("a", floats(3, seed=1)), ("y0", floats(3, seed=2))]
    model = exported(g, *(g.op.Add(x, g.op.Neg(g.make_initializer(name, array))) for name, array in given))
    assert [node.input[1] for node in model.graph.node] == ["a", "b", "a_1", "y0_1"]
    assert_same(run(model, floats(2, 3)), [floats(2, 3) - array for _, array in given])


def test_a_variable_that_is_stored_as_it_is_keeps_its_name_beside_a_fold(g):
    x = g.make_tensor_input("x", np.float32, (3, 3))
    w, other = g.make_initializer("w", floats(3, 3)), g.make_initializer("w_1", floats(3))
    model = exported(g, g.op.Sum(x, g.op.Transpose(w), w, g.op.Neg(other)))
    assert model.graph.node[0].input == ["x", "w_2", "w", "w_1"]
    assert_same([stored(model)["w"]], [floats(3, 3)])


def test_only_written_nodes_compete_for_a_name_and_the_main_one_wins(g):
    x = g.make_tensor_input("x", np.float32, (2, 3))
    with g.originating_from(Origin("Dense", "fc")):
        g.op.Neg(x)
        y = g.op.MatMul(g.op.Transpose(x), x)
    with g.originating_from(Origin("Relu", "fc_1")):
        y = g.op.Relu(y)
    nodes = exported(g, y).graph.node
    assert [(node.name, *node.output) for node in nodes] == [("fc_2", "fc_2"), ("fc", "fc"), ("fc_1", "y0")]


def test_a_fused_convolution_and_its_new_bias_are_named_after_the_layer(g):
    x = g.make_tensor_input("x", np.float32, ("n", 2, 5, 5))
    with g.originating_from(Origin("Conv2D", "conv1/Conv2D")):
        y = g.op.Conv(g.op.Pad(x, [0, 0, 1, 1] * 2), g.make_initializer("conv1/kernel", floats(3, 2, 3, 3)))
    with g.originating_from(Origin("FusedBatchNormV3", "bn1/norm")):
        statistics = [g.make_initializer(f"bn1/{i}", floats(3, low=0.5, seed=i)) for i in range(4)]
        g.make_tensor_output(g.op.BatchNormalization(y, *statistics), name="y")
    run_passes(g, 20)
    (conv,) = exported(g).graph.node
    assert (conv.name, *conv.input) == ("conv1/Conv2D", "x", "conv1/kernel", "conv1/bias")


def test_inner_values_have_static_sizes_and_no_names(g):
    x = g.make_tensor_input("x", np.float32, ("n", 6))
    rows = g.op.Reshape(x, g.op.Concat(g.op.Shape(x, end=1), [2, 3], axis=0), allowzero=1)
    model = exported(g, g.op.Neg(g.op.Transpose(rows)))
    assert stated_shapes(model.graph) == {
        "Shape": [1],
        "Concat": [3],
        "Reshape": [None, 2, 3],
        "Transpose": [3, 2, None],
    }


def test_a_size_that_the_framework_only_claims_is_not_stated(g):
    x = g.make_tensor_input("x", np.float32, ("n", 2))
    first_rows = g.op.Slice(x, [0], [3])
    g.annotate(first_rows, shape=[3, 2])
    model = exported(g, g.op.ReduceSum(g.op.Relu(first_rows), [0]))
    assert stated_shapes(model.graph) == {"Slice": [None, 2], "Relu": [None, 2]}


def test_a_body_has_types_and_a_size_that_grows_in_a_loop_is_unknown(g):
    x = g.make_tensor_input("x", np.float32, (1, 2))
    body = g.make_subgraph()
    body.make_tensor_input("i", np.int64, ())
    body.make_tensor_output(body.make_tensor_input("go_on", np.bool_, ()), name="again")
    body.make_tensor_output(
        body.op.Neg(body.op.Concat(body.make_tensor_input("rows", np.float32, (None, 2)), x, axis=0))
    )
    model = exported(g, g.op.Relu(g.op.Loop(2, True, x, body=body)))
    assert stated_shapes(model.graph) == {"Loop": [None, 2]}
    assert stated_shapes(model.graph.node[0].attribute[0].g) == {"Concat": [None, 2]}
    assert run(model, floats(1, 2))[0].shape == (3, 2)


def test_shapes_are_left_out_if_they_would_make_an_untaken_branch_invalid(g):
    x, flag = g.make_tensor_input("x", np.float32, ("n", 6)), g.make_tensor_input("flag", np.bool_, ())
    rows = g.op.Reshape(x, g.op.Concat(g.op.Shape(x, end=1), [2, 3], axis=0), allowzero=1)
    never, taken = g.make_subgraph(), g.make_subgraph()
    never.make_tensor_output(never.op.ReduceSum(never.op.MatMul(rows, floats(4, 4)), keepdims=0))
    taken.make_tensor_output(taken.op.ReduceSum(rows, keepdims=0))
    model = exported(g, g.op.If(flag, then_branch=never, else_branch=taken))
    assert not model.graph.value_info
    assert_same(run(model, floats(2, 6), False), [floats(2, 6).sum()], atol=1e-5)
