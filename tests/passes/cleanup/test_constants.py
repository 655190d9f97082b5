import numpy as np
import pytest

from tests.passes.support import optimised
from tests.support import assert_same, floats, ints, op_counts, run, run_passes
from yobx.builder import GraphBuilder, editor


def graph(shape, build):
    g = GraphBuilder()
    g.make_tensor_output(build(g, g.make_tensor_input("x", np.float32, shape)))
    return g


@pytest.mark.parametrize(("length", "left"), [(80, []), (300, ["Where"]), (600, ["Less", "Where"])])
def test_a_mask_is_stored_as_far_as_the_file_stays_small(length, left):
    def build(g, x):
        places = g.constant(np.arange(length, dtype=np.int32))
        return g.op.Add(x, g.op.Where(g.op.Less(g.op.Unsqueeze(places, [1]), places), -9.0, 0.5))

    model = optimised(graph((length,), build), floats(length))
    assert [node.op_type for node in model.graph.node] == [*left, "Add"]
    assert model.ByteSize() < 2**17


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_result_replaces_a_large_weight_unless_the_file_would_hold_both(is_shared):
    def build(g, x):
        weight = g.constant(floats(300, 300))
        y = g.op.Mul(x, g.op.Round(g.op.Mul(weight, 4.0)))
        return g.op.Max(y, weight) if is_shared else y

    model = optimised(graph((300,), build), floats(300))
    assert op_counts(model)["Round"] == is_shared
    assert model.ByteSize() < 1.1 * 4 * 300 * 300


@pytest.mark.parametrize(
    "pick",
    [
        lambda g, table: g.op.NonZero(table),
        lambda g, table: g.op.TopK(table, [3], outputs=2)[1],
        lambda g, table: g.op.TopK(table, [2], axis=0, largest=0, outputs=2)[1],
        lambda g, table: g.op.Split(table, axis=1, num_outputs=2)[1],
    ],
)
def test_nodes_that_the_builder_does_not_fold(pick):
    def build(g, x):
        taken = g.op.Gather(x, pick(g, g.constant(ints(4, 30, low=0, high=3, dtype=np.int64))))
        return g.op.Div(taken, g.op.Cast(g.op.Size(taken), to=np.float32))

    assert op_counts(optimised(graph((30,), build), floats(30))) == {"Gather": 1, "Div": 1}


def test_a_constant_shape_needs_no_allowzero_in_an_old_opset():
    g = graph(("n", 6), lambda g, x: g.op.Reshape(x, [-1, 2, 3], allowzero=1))
    run_passes(g, 13)
    assert op_counts(g.to_onnx()) == {"Reshape": 1}
    for x in (floats(0, 6), floats(2, 6)):
        assert_same(run(g.to_onnx(), x), [x.reshape(-1, 2, 3)])


def test_a_reader_of_a_folded_value_keeps_the_names_of_its_sizes():
    def build(g, x):
        table = g.op.Sin(g.op.Expand(0.5, [2000]))
        y = g.op.Mul(g.op.Compress(x, g.op.IsNaN(g.op.Gather(x, 0, axis=1)), axis=0), table)
        editor.fact(g, y).shape = ("found", 2000)
        return y

    model = optimised(graph(("n", 1), build), np.float32([[np.nan], [1]]))
    assert "Sin" not in op_counts(model)
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "found"
