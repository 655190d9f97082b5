import numpy as np
import pytest

from tests.support import assert_same, floats, op_counts, run, run_passes, texts
from yobx.builder import GraphBuilder
from yobx.lowering.checks import require

REASON = "every flag must be set"


def checked(dtype, rank, condition=None):
    g = GraphBuilder()
    x, flags = g.make_tensor_input("x", dtype, [None] * rank), g.make_tensor_input("flags", np.bool_, [None])
    g.make_tensor_output(require(g, x, flags if condition is None else g.constant(condition), REASON), name="y")
    run_passes(g, 20)
    return g.to_onnx()


@pytest.mark.parametrize("x", [floats(), floats(2, 3), floats(0, 3), floats(3, 0), texts("a", "b"), texts()], ids=repr)
def test_value_passes_only_while_the_condition_holds(x):
    model = checked(x.dtype, x.ndim)
    for flags in ([], [True, True]):
        assert_same(run(model, x, np.array(flags, bool)), [x])
    for flags in ([False], [True, False, False]):
        with pytest.raises(Exception, match=REASON):
            run(model, x, np.array(flags))


def test_condition_that_is_known_to_hold_leaves_no_node():
    assert set(op_counts(checked(np.float32, 1, True))) == {"Identity"}


def test_condition_that_is_known_to_fail_fails_at_run_time():
    with pytest.raises(Exception, match=REASON):
        run(checked(np.float32, 1, False), floats(2), np.array([True]))
