import numpy as np
import pytest

from tests.passes.support import optimised
from tests.support import floats, nested_op_counts, op_counts
from yobx.builder import GraphBuilder
from yobx.builder.axes import END, vector
from yobx.lowering.control_flow import LoopBody


def while_loop(first=0, step=1, shortfall=0):
    """A simple RNN as tf2onnx writes it, with a counter that starts at `first` and a limit below the trip count."""
    g = GraphBuilder()
    x = g.make_tensor_input("x", np.float32, ("time", "batch", 3))
    steps = g.op.Cast(g.op.Gather(g.op.Shape(x), 0), to=np.int32)
    limit = g.op.Cast(g.op.Sub(steps, shortfall) if shortfall else steps, to=np.float32)
    loop = LoopBody(g)
    counter, state = loop.carry(g.constant(first, np.int32), ()), loop.carry(g.op.Gather(x, 0), ("batch", 3))
    op = loop.g.op
    new = op.Tanh(op.Add(op.MatMul(op.Gather(x, counter), floats(3, 3)), op.MatMul(state, floats(3, 3, seed=1))))
    following = op.Add(counter, step)
    conditions = g.op.Less(0.0, limit), op.Less(op.Cast(following, to=np.float32), limit)
    g.make_tensor_output(loop.close(g.op.Cast(steps, to=np.int64), conditions, [following, new], [new])[2])
    return g


def test_a_condition_that_repeats_the_trip_count_does_not_hide_a_cell():
    counts = op_counts(optimised(while_loop(), floats(5, 2, 3), floats(1, 4, 3)))
    assert (counts["Loop"], counts["RNN"]) == (0, 1)


@pytest.mark.parametrize("change", [{"first": 1}, {"step": 2}, {"shortfall": 1}], ids=str)
def test_a_condition_that_may_end_the_loop_stays(change):
    assert op_counts(optimised(while_loop(**change), floats(5, 2, 3), floats(2, 4, 3)))["Loop"] == 1


def list_loop(steps=10, skipped=1, reads_list=False):
    """A loop as TFLite has it: it has no trip count, and replaces one row of a list of 10 in each iteration."""
    g = GraphBuilder()
    x = g.make_tensor_input("x", np.float32, (10, 3))
    loop = LoopBody(g)
    counter, rows, op = loop.carry(g.constant(0), ()), loop.carry(g.op.Neg(x), (None, 3)), loop.g.op
    head = op.Slice(rows, [0, 0], vector(loop.g, [counter, END]))
    tail = op.Slice(rows, vector(loop.g, [op.Add(counter, skipped), 0]), [END, END])
    row = op.Sin(op.Add(op.Gather(x, counter), op.Gather(rows, 0) if reads_list else 1))
    following, written = op.Add(counter, 1), op.Concat(head, op.Unsqueeze(row, [0]), tail, axis=0)
    for y in loop.close(None, (g.constant(True), op.Less(following, steps)), [following, written]):
        g.make_tensor_output(y)
    return g


@pytest.mark.parametrize("change", [{}, {"steps": 9}, {"steps": 0}, {"skipped": 2}, {"reads_list": True}], ids=str)
def test_a_list_becomes_a_scan_output_only_if_the_loop_just_fills_it(change):
    assert ("Slice" in nested_op_counts(optimised(list_loop(**change), floats(10, 3)))) == bool(change)
