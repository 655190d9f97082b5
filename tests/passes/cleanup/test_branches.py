import itertools

import numpy as np
import pytest

from tests.support import assert_same, floats, nested_op_counts, run, run_passes
from yobx.builder import GraphBuilder
from yobx.lowering.control_flow import join_branches


def branches_left(g, feeds):
    before = g.to_onnx()
    run_passes(g, 20)
    for feed in feeds:
        assert_same(run(g.to_onnx(), *feed), run(before, *feed))
    return nested_op_counts(g.to_onnx())["If"]


def add_if(g, condition, then, otherwise):
    bodies = g.make_subgraph(), g.make_subgraph()
    pair = then(bodies[0]), otherwise(bodies[1])
    g.make_tensor_output(join_branches(g, condition, *bodies, [pair])[pair])


FLAGS = {
    "true": lambda g: g.constant(True),
    "false": lambda g: g.constant(False),
    "outer": lambda g: "d",
    "computed": lambda g: g.op.And(g.op.Not("d"), g.op.Less("n", 2)),
}
SIDES = {
    **{f"{a} or {b}": (FLAGS[a], FLAGS[b], 0) for a, b in itertools.permutations(FLAGS, 2)},
    "counts": (lambda g: g.op.Add("n", 1), lambda g: "n", 0),
    "a division that may fail": (lambda g: g.op.Div(6, "n"), lambda g: "n", 1),
    "shapes that differ": (lambda g: g.op.Expand("n", [2]), lambda g: g.op.Expand("n", [1]), 1),
    "floats": (lambda g: g.constant(np.float32(-0.0)), lambda g: g.constant(np.float32(1)), 1),
}


@pytest.mark.parametrize("name", SIDES)
def test_a_choice_between_scalars_needs_no_if(name):
    g, (then, otherwise, left) = GraphBuilder(), SIDES[name]
    g.make_tensor_input("d", bool, ())
    add_if(g, g.op.Not(g.op.Equal(g.make_tensor_input("n", np.int64, ()), 0)), then, otherwise)
    assert branches_left(g, itertools.product([True, False], [0, 1, 3])) == left


def table(odd):
    values = floats(5, 4)
    values[3, 1] = odd
    return values


def recurrent(g, x, activation):
    weights = floats(1, 4, 4), 9 * np.eye(4, dtype=np.float32)[None]
    return g.op.RNN(g.op.Unsqueeze(x, [1]), *weights, hidden_size=4, activations=[activation], outputs=1)


SOURCES = {
    "rows of a table": (1, lambda g, rows: g.op.Pad(g.op.Mul(rows, 8), [0, 0, 1, 0]), 0),
    "a layer that squashes": (1, lambda g, rows: recurrent(g, rows, "Tanh"), 0),
    "a layer that grows": (1, lambda g, rows: recurrent(g, rows, "Relu"), 1),
    "NaN in the table": (np.nan, lambda g, rows: rows, 1),
    "infinity in the table": (-np.inf, lambda g, rows: rows, 1),
    "a sum that overflows": (3e38, lambda g, rows: rows, 1),
    "a product that overflows": (1e20, lambda g, rows: g.op.Mul(rows, rows), 1),
    "padding with NaN": (1, lambda g, rows: g.op.Pad(rows, [0, 0, 1, 0], np.nan), 1),
    "a root": (1, lambda g, rows: g.op.Sqrt(rows), 1),
    "an input": (1, lambda g, rows: g.op.Add(rows, "x"), 1),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_check_for_nan_goes_only_where_there_can_be_none(name):
    g, (odd, source, left) = GraphBuilder(), SOURCES[name]
    g.make_tensor_input("x", np.float32, ())
    rows = g.op.Gather(table(odd), g.make_tensor_input("ids", np.int64, ("n",)))
    total = g.op.ReduceSum(source(g, rows), keepdims=0)
    add_if(g, g.op.IsNaN(g.op.Sub(total, total)), lambda g: g.op.Neg(rows), lambda g: g.op.Abs(rows))
    assert branches_left(g, [(np.float32(x), ids) for x in (1, np.nan) for ids in ([0, 1], [3] * 60)]) == left
