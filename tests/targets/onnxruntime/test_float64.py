"""Each float64 lowering, against NumPy, or against ONNX's reference or onnxruntime's float32 kernel."""

import numpy as np
import pytest
import scipy.special
from onnx.reference import ReferenceEvaluator

import yobx
from tests.support import all_nodes, assert_same, floats, run, run_passes
from yobx.builder import GraphBuilder, editor

SIZES = np.r_[
    10.0 ** np.linspace(-323, 308, 2000),
    np.linspace(0, 40, 4001),
    1 + np.r_[-1, 1][:, None].dot(2.0 ** -np.arange(1, 54)[None]).ravel(),
    np.round(10 ** np.linspace(0, 16, 2000)) * (np.pi / 2),
    [709.7, 710.4, 711, 1.79e308, np.inf, np.nan],
]
EVERYWHERE = np.r_[SIZES, -SIZES]
FUNCTIONS = {
    **{name: getattr(np, name.lower()) for name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh")},
    "Cosh": np.cosh,
    "Sinh": np.sinh,
    "Tan": np.tan,
    "Erf": scipy.special.erf,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


def built(op_type, operands, dtype=np.float64, opset=20, outputs=None, **attributes):
    """The first operand is the input, and all its sizes are dynamic."""
    g = GraphBuilder(opset)
    x = g.make_tensor_input("x", dtype, [None] * operands[0].ndim)
    rest = [y.astype(dtype) if getattr(y, "dtype", None) == np.float64 else y for y in operands[1:]]
    results = g.make_node(op_type, [x, *rest], outputs, **attributes)
    for y in [results] if isinstance(results, str) else results:
        g.make_tensor_output(y)
    return g


def lowered(g, opset=None):
    run_passes(g, opset or g.opset)
    model = g.to_onnx()
    assert not editor.warnings(g)
    return model


def doubles(*shape, seed=0):
    return floats(*shape, dtype=np.float64, seed=seed)


@pytest.mark.parametrize("op_type", FUNCTIONS)
def test_a_function_is_accurate_over_the_whole_range(op_type):
    (got,) = run(lowered(built(op_type, [EVERYWHERE])), EVERYWHERE)
    with np.errstate(all="ignore"):
        want = FUNCTIONS[op_type](EVERYWHERE)
    np.testing.assert_allclose(got, want, rtol=2e-15, atol=1e-322)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


IMAGE, SEQUENCE = doubles(2, 4, 7, 6), doubles(5, 3, 4)
VECTOR, KERNEL, POOL = doubles(4), doubles(4, 2, 3, 2), {"kernel_shape": [3, 2], "strides": [2, 3]}
HALVES = np.float32([1, 1, 1.5, 0.5])


def layer(gates, directions=1, *more):
    weights = [doubles(directions, 2 * gates, 4), doubles(directions, 2 * gates, 2), doubles(directions, 4 * gates)]
    return [SEQUENCE, *weights, *more]


LENGTHS, STARTS, BOTH = np.int32([5, 2, 3]), doubles(2, 3, 2), {"direction": "bidirectional", "hidden_size": 2}
NODES = [
    *((op_type, [IMAGE * 3], {}) for op_type in ("HardSwish", "Hardmax", "Gelu", "Selu", "MeanVarianceNormalization")),
    *((op_type, [IMAGE], {"alpha": 0.25}) for op_type in ("Elu", "HardSigmoid", "LeakyRelu", "ThresholdedRelu")),
    *((f"Global{kind}Pool", [IMAGE], {}) for kind in ("Average", "Max", "Lp")),
    ("Gelu", [IMAGE], {"approximate": "tanh"}),
    ("Swish", [IMAGE], {"alpha": 1.5, "opset": 24}),
    ("Shrink", [IMAGE], {"bias": 0.25}),
    ("PRelu", [IMAGE, doubles(6)], {}),
    ("Mean", [IMAGE, doubles(6), doubles(7, 1)], {}),
    ("Det", [doubles(2, 5, 5)], {}),
    ("Hardmax", [IMAGE], {"axis": 1}),
    ("OneHot", [np.array([[0.0, 2], [-1, 7]]), np.array(3.0), doubles(2)], {"axis": 1}),
    ("InstanceNormalization", [IMAGE, VECTOR, VECTOR], {"epsilon": 0.5}),
    ("GroupNormalization", [IMAGE, VECTOR, VECTOR], {"num_groups": 2, "opset": 21}),
    ("LRN", [IMAGE], {"size": 3, "alpha": 0.5}),
    ("Conv", [IMAGE, KERNEL, VECTOR], {"group": 2, "pads": [1, 0, 2, 1], "dilations": [2, 1], "strides": [1, 2]}),
    *(
        ("Conv", [IMAGE, KERNEL], {"group": 2, "auto_pad": f"SAME_{end}", "strides": [2, 1]})
        for end in ("UPPER", "LOWER")
    ),
    ("ConvTranspose", [IMAGE, KERNEL, VECTOR], {"group": 2, "pads": [1, 0, 2, 1], "dilations": [2, 1]}),
    ("ConvTranspose", [IMAGE, KERNEL], {"strides": [2, 3], "output_padding": [1, 2]}),
    ("ConvTranspose", [IMAGE, KERNEL], {"strides": [2, 3], "output_shape": [14, 18]}),
    *(("ConvTranspose", [IMAGE, KERNEL], {"strides": [2, 1], "auto_pad": f"SAME_{end}"}) for end in ("UPPER", "LOWER")),
    *(
        ("AveragePool", [IMAGE], {**POOL, "pads": [1, 0, 0, 1], "ceil_mode": ceil, "count_include_pad": counts})
        for ceil in (0, 1)
        for counts in (0, 1)
    ),
    ("AveragePool", [IMAGE], {"kernel_shape": [2, 3], "auto_pad": "SAME_LOWER", "count_include_pad": 1}),
    ("AveragePool", [IMAGE], {**POOL, "dilations": [2, 2]}),
    ("LpPool", [IMAGE], {**POOL, "p": 3, "pads": [1, 0, 0, 1]}),
    ("Col2Im", [doubles(2, 12, 9), [4, 6], [2, 3]], {"strides": [1, 2], "pads": [0, 1, 0, 0]}),
    ("MaxUnpool", [doubles(1, 1, 2, 2), np.int64([[[[5, 2], [12, 15]]]])], {"kernel_shape": [2, 2], "strides": [2, 2]}),
    ("Resize", [IMAGE, None, HALVES], {}),
    ("Resize", [IMAGE, None, None, [3, 11]], {"axes": [3, 2], "nearest_mode": "ceil"}),
    *(
        ("Resize", [IMAGE, None, None, [2, 4, 3, 11]], {"mode": mode, "coordinate_transformation_mode": positions})
        for mode in ("linear", "cubic")
        for positions in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    ),
    ("Resize", [IMAGE, None, HALVES], {"mode": "linear", "coordinate_transformation_mode": "half_pixel_symmetric"}),
    ("Resize", [IMAGE, None, HALVES], {"mode": "cubic", "antialias": 1, "exclude_outside": 1}),
    ("RNN", layer(1), {"hidden_size": 2, "outputs": 2, "direction": "reverse"}),
    ("RNN", layer(1, 2, LENGTHS, STARTS), {**BOTH, "outputs": 2, "activations": ["Relu", "Softsign"]}),
    *(("GRU", layer(3, 2, LENGTHS), {**BOTH, "outputs": 2, "linear_before_reset": flag}) for flag in (0, 1)),
    ("LSTM", layer(4, 2, LENGTHS, STARTS, -STARTS, doubles(2, 6)), {**BOTH, "outputs": 3}),
    ("LSTM", layer(4), {"hidden_size": 2, "outputs": 1, "input_forget": 1, "clip": 1.5}),
    (
        "GRU",
        layer(3),
        {"hidden_size": 2, "outputs": 2, "activations": ["HardSigmoid", "LeakyRelu"]}
        | {"activation_alpha": [0.25, 0.5], "activation_beta": [0.5]},
    ),
]


@pytest.mark.parametrize(("op_type", "operands", "options"), NODES, ids=[node[0] for node in NODES])
def test_a_lowering_means_what_the_float32_kernel_does(op_type, operands, options):
    x, model = operands[0], lowered(built(op_type, operands, **options))
    want = run(built(op_type, operands, np.float32, **options).to_onnx(), x.astype(np.float32))
    assert_same(run(model, x), [y.astype(np.float64) for y in want], 1e-4, 1e-4)
    if op_type != "Resize":  # Its scales are float32.
        assert all(node.attribute[0].i != 1 for node in all_nodes(model.graph) if node.op_type == "Cast")


def test_a_batch_first_lstm_in_an_old_opset():
    operands = [*layer(4, 2), None, doubles(5, 2, 2), doubles(5, 2, 2, seed=1)]
    g = built("LSTM", operands, outputs=3, layout=1, **BOTH)
    want = ReferenceEvaluator(g.to_onnx()).run(None, {"x": SEQUENCE})
    assert_same(run(lowered(g, 13), SEQUENCE), want, 1e-13, 1e-14)


@pytest.mark.parametrize("shape", [(0, 3, 4), (5, 0, 4)])
def test_an_empty_sequence_or_batch(shape):
    y, last = run(lowered(built("GRU", layer(3), hidden_size=2, outputs=2)), np.zeros(shape))
    assert (y.shape, last.shape) == ((shape[0], 1, shape[1], 2), (1, shape[1], 2))


def test_nonzero_sees_values_that_float32_lacks():
    x = np.array([0, 1e-300, -0.0, np.nan, -1e-60])
    assert_same(run(lowered(built("NonZero", [x])), x), [np.array([[1, 3, 4]])])


def test_multinomial_sees_the_differences_of_large_logits():
    x = np.array([[1e12, 1e12 + 50]])
    assert run(lowered(built("Multinomial", [x], sample_size=40)), x)[0].all()


def test_a_relu_before_a_clip_loads():
    g = GraphBuilder()
    g.make_tensor_output(g.op.Clip(g.op.Relu(g.make_tensor_input("x", np.float64, [4])), 0.1, 1.1))
    assert_same(run(lowered(g), VECTOR), [VECTOR.clip(0.1, 1.1)], 0, 0)


def test_what_has_no_lowering_is_refused():
    g = built("Resize", [IMAGE, None, None, [3, 3]], mode="linear", axes=[2, 3], keep_aspect_ratio_policy="not_larger")
    with pytest.raises(yobx.UnsupportedOpsError, match="no float64 kernel for Resize"):
        run_passes(g, 20)
    with pytest.raises(yobx.UnsupportedOpsError, match=r"no GridSample kernel for float64.*opset 20"):
        run_passes(built("GridSample", [IMAGE, doubles(2, 3, 3, 2)]), 18)
