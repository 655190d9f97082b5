import numpy as np
import pytest

from tests.passes.support import optimised
from tests.support import floats, op_counts
from yobx.builder import GraphBuilder
from yobx.builder.axes import BEFORE_START

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
FEEDS = floats(5, 3, 2), floats(3, 4, 2)


def cell(g, x, kind="LSTM", seed=0, units=4, lengths=None, start=None, **settings):
    shapes = (1, GATES[kind] * units, 2), (1, GATES[kind] * units, units), (1, 2 * GATES[kind] * units)
    weights = [floats(*shape, low=-1, high=1, seed=seed) for shape in shapes]
    return g.make_node(kind, [x, *weights, lengths, start], 2 + (kind == "LSTM"), hidden_size=units, **settings)


def flipped(g, x, axis=0):
    return g.op.Slice(x, [-1], [BEFORE_START], [axis], [-1])


def lengths_of(g, x):
    """Some are 0."""
    return g.op.Cast(g.op.Mod(g.op.Range(0, g.op.Gather(g.op.Shape(x), 1), 1), 3), to=np.int32)


def counts(build):
    g = GraphBuilder()
    for y in build(g, g.make_tensor_input("x", np.float32, ("time", "batch", 2))):
        g.make_tensor_output(y)
    return op_counts(optimised(g, *FEEDS))


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("has_lengths", [False, True])
def test_a_reverse_node_joins_a_forward_one(kind, has_lengths):
    def build(g, x):
        lengths = lengths_of(g, x) if has_lengths else None
        return *cell(g, x, kind, lengths=lengths, direction="reverse"), *cell(g, x, kind, 1, lengths=lengths)

    assert counts(build)[kind] == 1


def test_the_reversals_cancel_and_the_halves_stay_together():
    def build(g, x):
        forward, backward = (g.op.Squeeze(cell(g, y, seed=i)[0], [1]) for i, y in enumerate((x, flipped(g, x))))
        return [g.op.Concat(forward, flipped(g, backward), axis=2)]

    assert counts(build).keys() <= {"LSTM", "Clip", "Transpose", "Reshape"}


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("order", [1, -1])
def test_other_joins_of_the_halves_keep_their_order(axis, order):
    def build(g, x):
        forward, backward = (g.op.Squeeze(cell(g, y, seed=i)[0], [1]) for i, y in enumerate((x, flipped(g, x))))
        return [g.op.Concat(*[forward, y][::order], axis=axis) for y in (backward, flipped(g, backward))]

    assert counts(build)["LSTM"] == 1


@pytest.mark.parametrize("kind", GATES)
def test_rows_that_are_reversed_up_to_their_lengths(kind):
    def build(g, x):
        lengths = lengths_of(g, x)
        wide, start = g.op.Cast(lengths, to=np.int64), g.op.Tile(g.op.Slice(x, [0], [1]), [1, 1, 2])
        forward = cell(g, x, kind, lengths=lengths, start=start)
        y, *finals = cell(g, g.op.ReverseSequence(x, wide), kind, 1, lengths=lengths, start=g.op.Neg(start))
        return *forward, g.op.ReverseSequence(g.op.Squeeze(y, [1]), wide), *finals

    found = counts(build)
    assert (found[kind], found["ReverseSequence"]) == (1, 1)  # That one is the tripwire.


def test_each_direction_keeps_the_parameters_of_its_activations():
    settings = {"activations": ["HardSigmoid", "Elu"], "activation_alpha": [0.3, 0.6], "activation_beta": [0.4]}

    def build(g, x):
        return *cell(g, x, "GRU", **settings), *cell(g, flipped(g, x), "GRU", 1, **settings)

    assert counts(build)["GRU"] == 1


#: Each adds a second node beside a plain LSTM.
APART = {
    "same_direction": lambda g, x: cell(g, x, seed=1),
    "other_axis": lambda g, x: cell(g, flipped(g, x, 1)),
    "other_input": lambda g, x: cell(g, flipped(g, g.op.Neg(x))),
    "fewer_steps": lambda g, x: cell(g, g.op.Slice(x, [-1], [0], [0], [-1])),
    "other_width": lambda g, x: cell(g, flipped(g, x), units=3),
    "other_attribute": lambda g, x: cell(g, flipped(g, x), clip=0.5),
    "one_has_lengths": lambda g, x: cell(g, x, lengths=lengths_of(g, x), direction="reverse"),
}


@pytest.mark.parametrize("name", APART)
def test_nodes_that_are_no_pair_stay_apart(name):
    assert counts(lambda g, x: (*cell(g, x), *APART[name](g, x)))["LSTM"] == 2


def test_a_node_that_starts_from_the_other_stays_apart():
    def build(g, x):
        _, last, _ = cell(g, x, start=g.op.Tile(g.op.Slice(x, [0], [1]), [1, 1, 2]))
        return cell(g, flipped(g, x), seed=1, start=g.op.Neg(last))

    assert counts(build)["LSTM"] == 2


def test_with_lengths_a_whole_reversal_is_no_backward_direction():
    def build(g, x):
        lengths = lengths_of(g, x)
        return *cell(g, x, lengths=lengths), *cell(g, flipped(g, x), seed=1, lengths=lengths)

    assert counts(build)["LSTM"] == 2
