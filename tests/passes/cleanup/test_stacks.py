import numpy as np
import pytest

from tests.passes.support import optimised
from tests.support import assert_same, floats, op_counts, run
from yobx.builder import GraphBuilder


@pytest.mark.parametrize(
    ("rows", "gathers"), [(0, 0), (-1, 0), (1, 1), ([3, 1, 2], 0), ([0], 0), ([2, 1], 1), ([1], 1), ([[0]], 1)]
)
def test_whole_pieces_are_read_from_before_the_stack(rows, gathers):
    g = GraphBuilder()
    a, b, c = (g.make_tensor_input(*port) for port in [("a", "f", ["n"]), ("b", "f", [2, "n"]), ("c", "f", ["n"])])
    stack = g.op.Concat(g.op.Concat(g.op.Unsqueeze(a, [0]), b, axis=0), g.op.Unsqueeze(c, [0]), axis=0)
    g.make_tensor_output(g.op.Gather(stack, np.int64(rows)))
    feed = floats(3), floats(2, 3), floats(3, seed=1)
    before = g.to_onnx()
    after = optimised(g)
    assert op_counts(after)["Gather"] == gathers
    assert_same(run(after, *feed), run(before, *feed))


@pytest.mark.parametrize(("count", "gathers"), [(1, 0), (2, 1)])
def test_the_only_row_is_not_taken_out_and_put_back(count, gathers):
    g = GraphBuilder()
    x = g.make_tensor_input("x", np.float32, (count, "n"))
    g.make_tensor_output(g.op.Neg(g.op.Unsqueeze(g.op.Gather(x, 0), [0])))
    assert op_counts(optimised(g, floats(count, 3)))["Gather"] == gathers
