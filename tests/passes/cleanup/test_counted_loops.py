import numpy as np
import pytest

from tests.passes.support import optimised
from tests.support import floats, op_counts
from yobx.builder import GraphBuilder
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
