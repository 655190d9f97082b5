"""Loops are written by hand here, as any converter might, and onnxruntime's run of the Loop is the oracle."""

from collections import Counter

import numpy as np
import onnx
import pytest

from tests.passes.support import optimised
from tests.support import all_nodes, fails, floats, run
from yobx.builder import GraphBuilder, editor
from yobx.builder.marks import Mark, marked
from yobx.builder.onnx_io.importer import import_model
from yobx.builder.provenance import Origin
from yobx.lowering.checks import require
from yobx.lowering.control_flow import LoopBody, join_branches
from yobx.passes.cleanup import unrolling
from yobx.passes.cleanup.unrolling import MAX_STEPS, unroll_loops

X = floats(2, 3)


def kinds(model):
    return Counter(node.op_type for node in all_nodes(model.graph))


def graph(build, shape=(2, 3)):
    g = GraphBuilder()
    for result in build(g, g.make_tensor_input("x", np.float32, shape)):
        g.make_tensor_output(result)
    return g


def repeat(g, count, x, step, keeps_shape=True):
    """Applies `step(g, number, value)` in a Loop. Returns the last value, and the stack of all if they keep a shape."""
    body = LoopBody(g)
    y = step(body.g, body.iteration, body.carry(x, g.get_shape(x) if keeps_shape else [None, 3]))
    return body.close(g.constant(count), None, [y], [y] if keeps_shape else [])


def add_number(g, number, x):
    return g.op.Sin(g.op.Add(x, g.op.Cast(number, to=np.float32)))


@pytest.mark.parametrize("count", [-1, 0, 1, 2, MAX_STEPS, MAX_STEPS + 1])
@pytest.mark.parametrize("rows", [2, "n"])
def test_a_loop_of_a_few_steps_is_unrolled(count, rows):
    model = optimised(graph(lambda g, x: repeat(g, count, x, add_number), (rows, 3)), X)
    assert kinds(model)["Loop"] == (count > MAX_STEPS)


@pytest.mark.parametrize(("bound", "loops"), [(20, 0), (2**20, 1), (None, 1)])
def test_a_condition_that_follows_from_constants_ends_the_unrolling(bound, loops):
    def build(g, x):
        body = LoopBody(g)
        doubled, y = body.g.op.Mul(body.carry(g.constant(1.0), ()), 2.0), body.g.op.Sin(body.carry(x, (2, 3)))
        goes_on = body.g.op.Less(doubled, bound or g.op.ReduceMax(x, keepdims=0))
        return body.close(None, (g.constant(True), goes_on), [doubled, y], [y])

    assert kinds(optimised(graph(build), X, X * 9))["Loop"] == loops


def test_sizes_become_static_inside_and_after_the_loop():
    def grow(g, number, x):
        return g.op.Concat(x, g.op.Expand(1.0, g.op.Shape(x)), axis=0)

    def build(g, x):
        (grown,) = repeat(g, 3, x, grow, keeps_shape=False)
        _, stack = repeat(g, 20, grown, lambda g, number, y: g.op.Add(y, g.op.Cast(g.op.Size(y), to=np.float32)))
        return [g.op.Mul(stack, g.op.Cast(g.op.Size(stack), to=np.float32))]

    model = optimised(graph(build), X)
    assert not kinds(model).keys() & {"Shape", "Size", "Expand"}
    assert [dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim] == [20, 16, 3]


def test_sizes_that_depend_on_data_differ_between_the_steps():
    def drop_rows(g, number, x):
        kept = g.op.Compress(x, g.op.Greater(g.op.Gather(x, number, axis=1), 0.0), axis=0)
        return g.op.Add(kept, g.op.Div(g.op.Cast(g.op.Size(kept), to=np.float32), 99.0))

    model = optimised(graph(lambda g, x: repeat(g, 3, x, drop_rows, keeps_shape=False), (40, 3)), floats(40, 3))
    assert (kinds(model)["Loop"], kinds(model)["Size"]) == (0, 3)


def test_an_if_on_the_step_goes_and_an_if_on_data_is_copied():
    def branch(g, condition, then, otherwise):
        one, other = g.make_subgraph(), g.make_subgraph()
        pair = then(one), otherwise(other)
        return join_branches(g, condition, one, other, [pair])[pair]

    def step(g, number, x):
        def on_data(g):
            is_positive = g.op.Greater(g.op.ReduceSum(x, keepdims=0), 0.0)
            return branch(g, is_positive, lambda g: repeat(g, 2, x, add_number)[0], lambda g: g.op.Neg(x))

        return branch(g, g.op.Less(number, 2), on_data, lambda g: g.op.Cos(x))

    counts = kinds(optimised(graph(lambda g, x: repeat(g, 3, x, step)), X, -X))
    assert (counts["Loop"], counts["If"], counts["Cos"]) == (0, 2, 1)


def nested(counts):
    def build(g, x, depth=0):
        if depth == len(counts):
            return [g.op.Sin(x)]
        return repeat(g, counts[depth], x, lambda g, number, y: build(g, y, depth + 1)[0])[:1]

    return graph(build)


@pytest.mark.parametrize(("counts", "loops"), [((2, 3), 0), ((1,) * 25, 0), ((20, 2), 1), ((2, 20), 2)])
def test_nested_loops(counts, loops):
    assert kinds(optimised(nested(counts), X))["Loop"] == loops


def test_the_graph_grows_by_a_bounded_number_of_nodes(monkeypatch):
    monkeypatch.setattr(unrolling, "MAX_ADDED_NODES", 50)
    g = nested((4,) * 5)
    unroll_loops(g)
    counts = kinds(g.to_onnx())
    assert (counts["Loop"], counts["Sin"]) == (3, 4 * 4)


@pytest.mark.parametrize(("count", "loops"), [(1, 0), (2, 1)])
def test_one_step_is_unrolled_whatever_its_size(count, loops, monkeypatch):
    monkeypatch.setattr(unrolling, "MAX_ADDED_NODES", 50)

    def long_step(g, number, x):
        for _ in range(51):
            x = g.op.Sin(x)
        return x

    g = graph(lambda g, x: repeat(g, count, x, long_step))
    unroll_loops(g)
    assert kinds(g.to_onnx())["Loop"] == loops


@pytest.mark.parametrize("seed", [None, 5.0])
def test_each_step_draws_afresh(seed):
    def draws(g, x):
        return repeat(g, 2, x, lambda g, number, y: g.op.RandomUniformLike(x, seed=seed))[1]

    def build(g, x):
        body = LoopBody(g)
        return body.close(g.constant(2), None, [], [draws(body.g, x)])

    model = optimised(graph(build))
    assert kinds(model)["RandomUniformLike"] == 4
    assert np.unique(run(model, X)[0]).size == 4 * X.size


def test_copies_keep_their_origin_name_and_marks():
    origin = Origin("Max", "body/max")

    def step(g, number, x):
        with g.originating_from(origin), marked(g, Mark.PROPAGATES_NAN):
            largest = g.op.ReduceMax(x, keepdims=0)
        return require(g, g.op.Add(x, 1.0), g.op.Less(largest, 1.5), "too large")

    g = graph(lambda g, x: repeat(g, 2, x, step))
    unroll_loops(g)
    editor.remove_dead_nodes(g)
    nodes = [node for _, node in editor.walk(g)]
    assert [(n.origin, n.marks) for n in nodes if n.kind == "ReduceMax"] == [(origin, Mark.PROPAGATES_NAN)] * 2
    assert [node.given_name for node in nodes if node.kind == "Gather"] == ["too large"] * 2
    assert [fails(g.to_onnx(), np.full_like(X, value)) for value in (0, 1)] == [False, True]


def test_a_loop_stays_if_a_step_does_not_fit_a_branch_that_it_never_takes():
    def step(g, number, x):
        one, other = g.make_subgraph(), g.make_subgraph()
        pair = one.op.Add(x, one.op.Slice(X[0], [0], one.op.Unsqueeze(one.op.Add(number, 2), [0]))), other.op.Neg(x)
        return join_branches(g, g.op.Greater(g.op.ReduceSum(x, keepdims=0), 99.0), one, other, [pair])[pair]

    assert kinds(optimised(graph(lambda g, x: repeat(g, 2, x, step)), X))["Loop"] == 1


def test_a_file_with_vectors_for_the_count_and_the_condition():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 15]>
        main (float[2, 3] x) => (float[?, ?, ?] rows) <int64[1] count = {2}, bool[1] start = {1}> {
            rows = Loop(count, start) <body = step (int64[1] i, bool[1] on) => (bool[1] next, float[?, ?] row) {
                next = Identity(on)
                row = Gather(x, i)
            }>
        }""")
    assert "Loop" not in kinds(optimised(import_model(model), X))
