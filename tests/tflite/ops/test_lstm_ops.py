import numpy as np
import pytest

import yobx
from tests.support import floats, ints, nested_op_counts, op_counts
from tests.tflite.ops.recurrent_support import NONE, RELU6, TANH, Weights, check_calls, check_series, state
from tests.tflite.support import constant, convert, options, single_op, tensor

BATCH, WIDTH, UNITS = 2, 3, 5
SEQUENCE_LSTM, BIDIRECTIONAL = "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM"
EVERYTHING = "peephole projection norm"


def by_gate(make, features, count=4):
    return [None if gate == 0 and "coupled" in features else make() for gate in range(count)]


def lstm_weights(make, features, width=WIDTH, units=UNITS):
    """The 17 usual weights, and the number of outputs."""
    outputs, is_integer = units - ("projection" in features), make.kind == "integer"

    def bias(size=units):
        return make.levels(size, dtype=np.int32, largest=9000) if is_integer else make.floats(size)

    def peephole():
        return make.levels(units, dtype=np.int16, largest=32767) if is_integer else make.matrix(units)

    return [
        *by_gate(lambda: make.matrix(units, width), features),
        *by_gate(lambda: make.floats(units) if "diagonal" in features else make.matrix(units, outputs), features),
        *(by_gate(peephole, features, 3) if "peephole" in features else [None] * 3),
        *by_gate(bias, features),
        *([make.matrix(outputs, units), bias(outputs)] if "projection" in features else [None] * 2),
    ], outputs


def lstm_file(op_type, kind="float", features="", shape=None, units=UNITS, cell_scale=2**-11, change=None, **settings):
    make, is_integer = Weights(kind), kind == "integer"
    weights, outputs = lstm_weights(make, features, units=units)
    shape = shape or ((BATCH, WIDTH) if op_type == "LSTM" else (None, BATCH, WIDTH))
    if op_type == SEQUENCE_LSTM:
        settings = {"timeMajor": shape[0] != BATCH, "diagonalRecurrentTensors": "diagonal" in features} | settings
    x, y, states, intermediates = tensor(shape), tensor(), [state(BATCH, outputs), state(BATCH, units)], []
    if is_integer:
        x, y = tensor(shape, "INT8", 0.0213, -7), tensor((), "INT8", 0.0071, 5)
        states = [state(BATCH, outputs, type="INT8", scale=0.0071, zero_point=5)]
        states.append(state(BATCH, units, type="INT16", scale=cell_scale))
        intermediates = [tensor([0], "INT16", 3e-4 + gate * 1e-5) for gate in range(4)]
        intermediates.append(tensor([0], "INT8", 0.0069, 3))

    def norm():
        return make.levels(units, dtype=np.int16, largest=32767, reach=2) if is_integer else make.floats(units)

    inputs = [x, *weights, *states, *(by_gate(norm, features) if "norm" in features else [])]
    table = "LSTM" if op_type == "LSTM" else "UnidirectionalSequenceLSTM"
    if change:
        change(inputs, intermediates)
    settings = options(table, **{"fusedActivationFunction": TANH} | settings)
    return single_op(op_type, inputs, y, settings, intermediates=intermediates)


@pytest.mark.parametrize(
    ("op_type", "features", "shape", "limit"),
    [
        (SEQUENCE_LSTM, "", (BATCH, None, WIDTH), 0),
        (SEQUENCE_LSTM, "coupled", None, 0),
        ("LSTM", "", None, 10),
    ],
)
def test_a_plain_lstm_is_one_node(op_type, features, shape, limit):
    counts = nested_op_counts(check_calls(lstm_file(op_type, "float", features, shape, cellClip=limit)).proto)
    assert (counts["LSTM"], counts["Loop"]) == (1, 0)


def remembering(inputs, _):
    """Opens the forget gate, so that a steady input makes the cells grow."""
    inputs[13] = constant(np.full(UNITS, 9, np.float32))


@pytest.mark.parametrize(("features", "limit"), [("", 10), ("coupled", 0.4)])
def test_the_limit_on_the_cell_holds_beside_one_node(features, limit):
    content = lstm_file(SEQUENCE_LSTM, "float", features, cellClip=limit, change=None if features else remembering)
    steady = np.tile(floats(1, BATCH, WIDTH), (60, 1, 1))
    there_and_back = np.concatenate([steady, -steady[:30]])
    series = [[there_and_back]], [[steady[:4]]] * 9 + [[-steady[:4]]] * 9, [[steady[:0]]]
    assert op_counts(check_series(content, *series, atol=2e-5).proto)["LSTM"] == 1


def test_the_limit_holds_from_step_to_step():
    x = floats(BATCH, WIDTH)
    check_series(lstm_file("LSTM", cellClip=10, change=remembering), [[x]] * 40 + [[-x]] * 40, atol=2e-5)


@pytest.mark.parametrize(
    ("op_type", "kind", "features", "settings"),
    [
        (SEQUENCE_LSTM, "float", EVERYTHING, {"cellClip": 0.7, "projClip": 0.4}),
        (SEQUENCE_LSTM, "float", "coupled peephole", {"shape": (BATCH, None, WIDTH)}),
        (SEQUENCE_LSTM, "float", "diagonal", {"fusedActivationFunction": RELU6}),
        ("LSTM", "float", f"coupled {EVERYTHING}", {}),
        (SEQUENCE_LSTM, "hybrid", EVERYTHING, {"asymmetricQuantizeInputs": True}),
        (SEQUENCE_LSTM, "hybrid", "diagonal", {"shape": (BATCH, None, WIDTH)}),
        ("LSTM", "uint8", "coupled peephole projection", {}),
        ("LSTM", "float", EVERYTHING, {"fusedActivationFunction": NONE}),
        (SEQUENCE_LSTM, "hybrid", "coupled", {"fusedActivationFunction": NONE, "cellClip": 0.7}),
    ],
)
def test_variants(op_type, kind, features, settings):
    check_calls(lstm_file(op_type, kind, features, **settings), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("activation", range(TANH + 1))
@pytest.mark.parametrize("features", ["", "coupled", EVERYTHING])
@pytest.mark.parametrize("kind", ["float", "hybrid"])
def test_each_activation(kind, features, activation):
    for op_type in ("LSTM", SEQUENCE_LSTM):
        check_calls(lstm_file(op_type, kind, features, fusedActivationFunction=activation, cellClip=3), atol=1e-5)
    features = features.replace("norm", "")
    check_calls(bidirectional_file(kind, features, fusedActivationFunction=activation, cellClip=3), atol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "features", "settings"),
    [
        (SEQUENCE_LSTM, "", {"shape": (BATCH, None, WIDTH), "cellClip": 1.3}),
        (SEQUENCE_LSTM, f"coupled {EVERYTHING}", {"projClip": 0.6, "cell_scale": 2**-15}),
        (SEQUENCE_LSTM, "peephole projection", {"shape": (BATCH, None, WIDTH), "cell_scale": 2**-9}),
        ("LSTM", "peephole", {"cell_scale": 2**-12}),
    ],
)
def test_an_integer_lstm_gives_the_levels_of_the_kernel(op_type, features, settings):
    check_calls(lstm_file(op_type, "integer", features, **settings), calls=12)


@pytest.mark.slow
@pytest.mark.parametrize("exponent", range(-15, -8))
@pytest.mark.parametrize("features", ["", "coupled peephole", "norm", "projection", EVERYTHING])
def test_a_large_integer_lstm_gives_the_levels_of_the_kernel(features, exponent):
    content = lstm_file(SEQUENCE_LSTM, "integer", features, units=37, cell_scale=2.0**exponent)
    feeds = [[ints(300, BATCH, WIDTH, low=-n, high=n, dtype=np.int8)] for n in (128, 2, 128)]
    check_series(content, feeds, [[np.repeat(feeds[0][0][:9], 90, axis=0)]])


def bidirectional_file(kind, features, auxiliary_width=0, has_weights=False, shape=(None, BATCH, WIDTH), **settings):
    make, batch = Weights(kind), shape[0] or shape[1]
    forward, outputs = lstm_weights(make, features)
    backward, _ = lstm_weights(make, features)
    states = [state(batch, size) for size in (outputs, UNITS) * 2]
    auxiliary = [tensor((*shape[:2], auxiliary_width)) if auxiliary_width else None]
    for _ in range(2):
        auxiliary += by_gate(lambda: make.matrix(UNITS, auxiliary_width), features) if has_weights else [None] * 4
    results = [tensor()] if settings.get("mergeOutputs") else [tensor(), tensor()]
    settings = options(
        "BidirectionalSequenceLSTM", timeMajor=not shape[0], **{"fusedActivationFunction": TANH} | settings
    )
    return single_op(BIDIRECTIONAL, [tensor(shape), *forward, *backward, *states, *auxiliary], results, settings)


@pytest.mark.parametrize(
    ("kind", "features", "settings"),
    [
        ("float", "", {"auxiliary_width": WIDTH, "has_weights": True, "mergeOutputs": True}),
        ("float", "peephole projection", {"auxiliary_width": WIDTH, "shape": (BATCH, None, WIDTH)}),
        ("hybrid", "coupled", {"auxiliary_width": WIDTH, "has_weights": True, "cellClip": 0.5}),
        ("hybrid", "", {"shape": (1, None, WIDTH), "mergeOutputs": True}),
    ],
)
def test_bidirectional(kind, features, settings):
    check_calls(bidirectional_file(kind, features, **settings))


def basic_file(kind):
    if kind == "float":
        make, hidden, cell, sums = Weights(), {}, {}, {}
        weights, bias = make.floats(4 * UNITS, WIDTH + UNITS), make.floats(4 * UNITS)
    else:
        hidden = {"type": "UINT8", "scale": 2**-7, "zero_point": 128}
        cell, sums = ({"type": "INT16", "scale": scale} for scale in (2**-11, 2**-12))
        weights = constant(ints(4 * UNITS, WIDTH + UNITS, low=0, high=256, dtype=np.uint8), scale=0.017, zero_point=119)
        bias = constant(ints(4 * UNITS, low=-9000, high=30000), scale=0.017 / 128)
    inputs = [
        tensor((BATCH, WIDTH), **hidden),
        state(BATCH, UNITS, **hidden),
        weights,
        bias,
        state(BATCH, UNITS, **cell),
    ]
    outputs = [tensor(**quantization) for quantization in (hidden, cell, hidden, sums)]
    return single_op("LSTM", inputs, outputs, options("LSTM", fusedActivationFunction=TANH, kernelType=1))


@pytest.mark.parametrize("kind", ["float", "uint8"])
def test_the_basic_kernel(kind):
    check_calls(basic_file(kind), calls=60, atol=1e-5)


def with_fed_state(inputs, _):
    inputs[18] = tensor(inputs[18].shape)


def with_int16_input(inputs, _):
    inputs[0] = tensor(inputs[0].shape, "INT16", 1e-4)


def without_scale(_, intermediates):
    intermediates[-1].quantization = None


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("make_file", "reason"),
    [
        (lambda: lstm_file("LSTM", "integer", change=without_scale), "ratio of two of its scales"),
        (lambda: lstm_file("LSTM", change=lambda inputs, _: inputs.__delitem__(slice(18, 20))), "lacks its input 18"),
        (lambda: lstm_file("LSTM", "integer", change=lambda _, scales: scales.extend(scales[:1] * 7)), "only 8x8_16"),
        (lambda: lstm_file(SEQUENCE_LSTM, "integer", change=with_int16_input), "no kernel for it on INT16"),
        (lambda: lstm_file(SEQUENCE_LSTM, change=with_fed_state), "is no variable"),
        (lambda: lstm_file(SEQUENCE_LSTM, "integer", cell_scale=2**-8), "power of two from"),
        (lambda: lstm_file(SEQUENCE_LSTM, fusedActivationFunction=5), "SIGN_BIT"),
        (lambda: bidirectional_file("float", "", 2, has_weights=True), "another width"),
        (lambda: bidirectional_file("float", "", shape=(2, None, WIDTH), mergeOutputs=True), "misplaces the states"),
    ],
)
def test_refusals(make_file, reason):
    with pytest.raises(yobx.ConversionError, match=reason):
        convert(make_file())
