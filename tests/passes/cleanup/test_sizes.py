"""The `sizes` and `broadcasts` passes."""

import numpy as np
import pytest

from tests.support import assert_same, floats, op_counts, run, run_passes
from yobx.builder import GraphBuilder


def counts(build, shapes, *sizes, skip=()):
    g = GraphBuilder()
    for y in build(g, *(g.make_tensor_input(f"x{index}", np.float32, shape) for index, shape in enumerate(shapes))):
        g.make_tensor_output(y)
    before = g.to_onnx()
    run_passes(g, 20, skip)
    for feed in ([floats(*shape) for shape in group] for group in sizes):
        assert_same(run(g.to_onnx(), *feed), run(before, *feed))
    return op_counts(g.to_onnx())


def fills(g, *xs):
    rows = [g.op.Unsqueeze(g.op.Gather(g.op.Shape(g.op.Relu(x)), 0), [0]) for x in xs]
    return [g.op.Expand(float(index), g.op.Concat([3], size, axis=0)) for index, size in enumerate(rows)]


def test_a_size_is_read_once_and_from_the_input():
    shapes, sizes = [("n", 4), ("n", 2)], ([(2, 4), (2, 2)], [(0, 4), (0, 2)])
    assert counts(fills, shapes, *sizes) == {"Shape": 1, "Concat": 1, "Expand": 2}
    assert counts(fills, shapes, *sizes, skip=["sizes"])["Relu"] == 1


def test_sizes_that_may_differ_are_read_apart():
    assert counts(fills, [("n", 4), ("m", 4)], [(2, 4), (5, 4)], [(1, 4), (0, 4)])["Shape"] == 2


def test_a_size_that_only_a_result_has_is_read_there():
    found = counts(lambda g, x: fills(g, g.op.Compress(x, g.op.Greater(x, 0), axis=0)), [("n",)], [(9,)], [(4,)])
    assert (found["Compress"], found["Shape"]) == (1, 1)


def test_a_size_from_a_branch_is_not_read_outside_it():
    def build(g, x):
        branches = {name: g.make_subgraph() for name in ("then_branch", "else_branch")}
        for body in branches.values():
            body.make_tensor_output(fills(body, body.op.Concat(x, x, axis=0))[0])
        return [g.op.If(g.op.Greater(g.op.ReduceSum(x), 0), **branches), *fills(g, g.op.Concat(x, x, axis=0))]

    assert counts(build, [("n",)], [(3,)], [(4,)])["Shape"] == 1


@pytest.mark.parametrize(("like", "expands"), [(0, 0), (2, 1)], ids=["covered", "larger"])
def test_an_expand_goes_only_where_the_operator_broadcasts_as_far(like, expands):
    def build(g, *xs):
        return [g.op.Add(xs[0], g.op.Expand(xs[1], g.op.Shape(xs[like])))]

    shapes = [("n", 4), (1, 4), ("m", 4)]
    assert counts(build, shapes, [(1, 4), (1, 4), (3, 4)], [(2, 4), (1, 4), (2, 4)])["Expand"] == expands
