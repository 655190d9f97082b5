import numpy as np
import pytest

import yobx
from tests.support import op_counts
from tests.tflite.ops.recurrent_support import NONE, RELU, RELU6, TANH, Weights, check_calls, state
from tests.tflite.support import convert, options, single_op, tensor

BATCH, WIDTH, UNITS = 2, 3, 4


def direction(make, units=UNITS):
    return [make.matrix(units, WIDTH), make.matrix(units, units), make.floats(units), state(BATCH, units)]


@pytest.mark.parametrize(
    ("shape", "kind", "activation"),
    [
        ((BATCH, WIDTH), "float", RELU),
        ((BATCH, WIDTH), "uint8", TANH),
        ((BATCH, None, WIDTH), "float", TANH),
        ((None, BATCH, WIDTH), "float", RELU6),
        ((None, BATCH, WIDTH), "hybrid", NONE),
    ],
)
def test_rnn(shape, kind, activation):
    op_type, table = ("RNN", "RNN") if len(shape) == 2 else ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN")
    settings = options(table, fusedActivationFunction=activation, asymmetricQuantizeInputs=kind == "hybrid")
    settings.timeMajor = shape[0] is None
    converted = check_calls(single_op(op_type, [tensor(shape), *direction(Weights(kind))], tensor(), settings))
    assert op_counts(converted.proto)["RNN"] == (kind == "float" and activation != RELU6)


def bidirectional_file(kind, auxiliary, is_time_major, merges):
    make, shape = Weights(kind), (None, BATCH, WIDTH) if is_time_major else (BATCH, None, WIDTH)
    inputs = [tensor(shape), *direction(make), *direction(make, UNITS + 1), tensor(shape) if auxiliary else None]
    inputs += [make.matrix(units, WIDTH) if auxiliary == "weights" else None for units in (UNITS, UNITS + 1)]
    settings = options("BidirectionalSequenceRNN", timeMajor=is_time_major, mergeOutputs=merges)
    settings.fusedActivationFunction = TANH
    return single_op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, [tensor() for _ in range(2 - merges)], settings)


@pytest.mark.parametrize(
    "arguments",
    [
        ("float", "weights", True, True),
        ("float", "input", False, False),
        ("float", "input", True, False),
        ("hybrid", "weights", False, True),
    ],
)
def test_bidirectional_rnn(arguments):
    check_calls(bidirectional_file(*arguments))


def test_a_kernel_that_repeats_its_sequence_is_refused():
    with pytest.raises(yobx.ConversionError, match="once for every step"):
        convert(bidirectional_file("hybrid", None, True, False))


@pytest.mark.parametrize(("kind", "rank", "length"), [("float", 2, 4), ("float", 1, 1), ("hybrid", 3, 3)])
def test_svdf(kind, rank, length):
    make = Weights(kind)
    weights = [make.matrix(6, WIDTH), make.matrix(6, length), make.floats(6 // rank) if rank > 1 else None]
    settings = options("SVDF", rank=rank, fusedActivationFunction=TANH, asymmetricQuantizeInputs=True)
    check_calls(single_op("SVDF", [tensor((BATCH, WIDTH)), *weights, state(BATCH, 6 * length)], tensor(), settings), 7)


@pytest.mark.parametrize("state_scale", [1e-3, 1e-5])
def test_integer_svdf_gives_the_levels_of_the_kernel(state_scale):
    """The small scale saturates the state, and the sums overflow."""
    make = Weights()
    inputs = [
        tensor((BATCH, WIDTH), "INT8", 0.02, -9),
        make.levels(6, WIDTH),
        make.levels(6, 5, dtype=np.int16, largest=32767),
        make.levels(3, dtype=np.int32, largest=10**6),
        state(BATCH, 30, type="INT16", scale=state_scale),
    ]
    settings = options("SVDF", rank=2, fusedActivationFunction=RELU)
    check_calls(single_op("SVDF", inputs, tensor((), "INT8", 0.02, -30), settings), calls=40)
