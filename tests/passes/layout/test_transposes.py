import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.passes.support import optimised
from tests.support import floats, op_counts
from yobx.builder import GraphBuilder, shape_ops
from yobx.builder.axes import reshape, size_of, vector


def conv(g, x, channels=4):
    """A channels-last convolution, as a converter writes it."""
    weights = floats(channels, g.get_shape(x)[-1], 3, 3) / 4
    y = g.op.Conv(g.op.Transpose(x, perm=[0, 3, 1, 2]), weights, pads=[1] * 4)
    return g.op.Transpose(y, perm=[0, 2, 3, 1])


def squeeze_and_excite(g, x):
    gate = g.op.MatMul(g.op.ReduceMean(x, [1, 2], keepdims=0), floats(4, 4))
    return g.op.Mul(x, g.op.Reshape(g.op.Sigmoid(gate), [-1, 1, 1, 4]))


def group_norm(g, x):
    groups = reshape(g, x, vector(g, [*(size_of(g, x, axis) for axis in range(3)), 2, 2]))
    return reshape(g, g.op.Sub(groups, g.op.ReduceMean(groups, [1, 2, 4])), g.op.Shape(x))


@pytest.mark.parametrize(
    "between",
    [
        lambda g, x: g.op.Clip(g.op.Add(x, floats(4)), 0, 6),
        lambda g, x: g.op.Add(x, conv(g, g.op.Mul(x, g.op.Sigmoid(x)))),
        lambda g, x: g.op.Concat(x, conv(g, x, 3), axis=-1),
        lambda g, x: g.op.Sub(*shape_ops.chunk(g, x, 2, -1)),
        lambda g, x: shape_ops.pad(g, x, [0, 1, 2, 0, 1, 1]),
        lambda g, x: shape_ops.roll(g, x, 1, 2),
        lambda g, x: shape_ops.repeat_interleave(g, x, 2, 1),
        lambda g, x: g.op.Softmax(g.op.Tile(x, [1, 2, 1, 1])),
        squeeze_and_excite,
        group_norm,
    ],
)
def test_only_the_border_keeps_its_transposes(between):
    g = GraphBuilder()
    g.make_tensor_output(conv(g, between(g, conv(g, g.make_tensor_input("x", np.float32, ("n", "h", "w", 3))))))
    assert op_counts(optimised(g, floats(2, 5, 6, 3), floats(1, 4, 3, 3)))["Transpose"] == 2


def test_a_value_that_many_nodes_need_is_transposed_once():
    g = GraphBuilder()
    y = g.op.Transpose(g.make_tensor_input("x", np.float32, (3, 5)), perm=[1, 0])
    for activation in ("Relu", "Tanh", "Exp"):
        g.make_tensor_output(g.op.MatMul(g.make_node(activation, [y]), floats(3, 2)))
    assert op_counts(optimised(g, floats(3, 5)))["Transpose"] == 1


def test_a_transpose_sinks_into_a_branch():
    g = GraphBuilder()
    x = conv(g, g.make_tensor_input("x", np.float32, (1, 4, 5, 3)))
    branches = [g.make_subgraph(), g.make_subgraph()]
    for branch, activation in zip(branches, ("Relu", "Abs"), strict=True):
        branch.make_tensor_output(branch.op.Transpose(branch.make_node(activation, [x]), perm=[0, 3, 1, 2]))
    condition = g.op.Greater(g.op.ReduceSum(x, [0, 1, 2, 3], keepdims=0), 0)
    g.make_tensor_output(g.op.If(condition, then_branch=branches[0], else_branch=branches[1]))
    model = optimised(g, floats(1, 4, 5, 3), -floats(1, 4, 5, 3))
    assert op_counts(model)["Transpose"] == 1
    assert [[node.op_type for node in a.g.node] for a in model.graph.node[-1].attribute] == [["Abs"], ["Relu"]]


def merge(g, x, axis):
    sizes = [size_of(g, x, a) for a in range(g.get_rank(x))]
    return (
        reshape(
            g, x, vector(g, [*sizes[: max(axis - 1, 0)], g.op.Mul(*sizes[axis - 1 : axis + 1]), *sizes[axis + 1 :]])
        )
        if axis
        else x
    )


def split_in_two(g, x, axis):
    sizes = [size_of(g, x, a) for a in range(g.get_rank(x))]
    return reshape(g, g.op.Concat(x, g.op.Neg(x), axis=axis), vector(g, [*sizes[:axis], 2, *sizes[axis:]]))


STEPS = [
    lambda g, x, axis: g.op.Tanh(x),
    lambda g, x, axis: g.op.Add(x, g.op.ReduceMax(x, [axis])),
    lambda g, x, axis: g.op.Mul(x, g.op.ReduceSum(x, [0], keepdims=0)),
    lambda g, x, axis: g.op.ReduceSum(x, [axis], keepdims=0),
    lambda g, x, axis: g.op.Cast(g.op.ArgMax(g.op.Round(x), axis=axis, keepdims=axis % 2), to=np.float32),
    lambda g, x, axis: g.op.Concat(x, g.op.Neg(x), axis=axis - g.get_rank(x)),
    lambda g, x, axis: g.op.Softmax(x, axis=axis),
    lambda g, x, axis: g.op.CumSum(x, axis),
    lambda g, x, axis: g.op.Gather(x, -1, axis=axis),
    lambda g, x, axis: g.op.Gather(x, [0, -1, 0], axis=axis),
    lambda g, x, axis: g.op.Slice(x, [-1], [-99], [axis], [-2]),
    lambda g, x, axis: g.op.Slice(x, [0], [2]),
    lambda g, x, axis: g.op.Unsqueeze(x, [axis, -1]),
    lambda g, x, axis: g.op.Squeeze(g.op.ReduceMin(x, [axis]), [axis]),
    lambda g, x, axis: shape_ops.pad(g, x, [1, 0] + [0, 1] * axis),
    lambda g, x, axis: g.op.Tile(x, [1 + (a == axis) for a in range(g.get_rank(x))]),
    lambda g, x, axis: g.op.Add(x, g.op.Cast(size_of(g, x, axis), to=np.float32)),
    merge,
    split_in_two,
]


@given(data=st.data(), dynamic=st.booleans())
def test_random_graphs_keep_their_results(data, dynamic):
    g = GraphBuilder()
    x = g.make_tensor_input("x", np.float32, ("a", 1, "b", 4) if dynamic else (2, 1, 3, 4))
    for step in data.draw(st.lists(st.sampled_from(STEPS), min_size=1, max_size=6)):
        rank = g.get_rank(x)
        if not 0 < rank < 7:
            break
        if data.draw(st.booleans()):
            x = g.op.Transpose(x, perm=data.draw(st.permutations(range(rank))))
        x = step(g, x, data.draw(st.integers(0, rank - 1)))
    g.make_tensor_output(x)
    g.make_tensor_output(g.op.Transpose(x, perm=list(range(g.get_rank(x)))[::-1]) if g.get_rank(x) else x)
    optimised(g, floats(2, 1, 3, 4), *([floats(3, 1, 1, 4)] if dynamic else []))
