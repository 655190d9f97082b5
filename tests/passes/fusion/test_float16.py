"""A float16 model gets the fusions of a float32 one, and keeps float32 only where float16 would be wrong."""

import keras
import numpy as np
import pytest
import torch
from onnx import TensorProto

import yobx
from tests.support import assert_same, floats, op_counts, run, run_by_specification, run_passes
from yobx.builder import GraphBuilder

HALF, SINGLE = np.float16, np.float32
FUSED = ("Attention", "BatchNormalization", "Conv", "GRU", "Gelu", "HardSwish", "LSTM", "LayerNormalization", "Mul")


def optimised(build, x, tolerance=4e-3):
    """Runs the passes, and asserts that the result is the same in onnxruntime and in true float16 arithmetic."""
    g = GraphBuilder()
    g.make_tensor_output(build(g, g.make_tensor_input("x", HALF, ("n", *x.shape[1:]))))
    before = g.to_onnx()
    run_passes(g, 20)
    after = g.to_onnx()
    for feed in (x, x[:1]):
        want = run_by_specification(before, feed)
        for engine in (run, run_by_specification):
            assert_same(engine(after, feed), want, tolerance, tolerance * float(np.abs(want[0]).max()))
    return after


def widened(g, x, function):
    return g.op.Cast(function(g.op.Cast(x, to=SINGLE)), to=HALF)


def scaled_convolution(weight_size, scale, channels=4):
    weights = (floats(channels, channels, 1, 1) * weight_size).astype(HALF)
    scales = floats(channels, 1, 1, low=0.5, high=1) * SINGLE(scale)
    return lambda g, x: widened(g, g.op.Conv(x, weights), lambda y: g.op.Add(g.op.Mul(y, scales), SINGLE(0.001)))


@pytest.mark.parametrize("channels", [4, 80])
def test_a_float32_scale_folds_into_float16_weights(channels):
    model = optimised(scaled_convolution(1, 3, channels), floats(2, channels, 2, 2).astype(HALF))
    assert op_counts(model) == {"Conv": 1}
    assert {weight.data_type for weight in model.graph.initializer} == {TensorProto.FLOAT16}


@pytest.mark.parametrize(("weight_size", "scale", "input_size"), [(1000, 1000, 1e-3), (1e-3, 1e-4, 1e4)])
def test_weights_are_not_scaled_out_of_range(weight_size, scale, input_size):
    model = optimised(scaled_convolution(weight_size, scale), (floats(2, 4, 2, 2) * input_size).astype(HALF))
    assert len(model.graph.node) > 1


@pytest.mark.parametrize(("weight_size", "scale", "input_size"), [(1000, 1000, 1e-3), (1e-3, 1e-4, 1e4)])
def test_onnxruntime_does_not_scale_them_either(weight_size, scale, input_size):
    weights, ones = (floats(4, 4, 1, 1) * weight_size).astype(HALF), np.ones(4, HALF)

    def build(g, x):
        return g.op.BatchNormalization(g.op.Conv(x, weights), ones * HALF(scale), 0 * ones, 0 * ones, ones)

    optimised(build, (floats(2, 4, 2, 2) * input_size).astype(HALF))


@pytest.mark.parametrize(
    ("island", "casts"),
    [
        (lambda g, y: g.op.Softmax(g.op.Mul(y, 0.01)), 0),
        (lambda g, y: g.op.MatMul(y, g.op.Transpose(g.op.Mul(y, 0.01), perm=[1, 0])), 2),
        (lambda g, y: g.op.Mul(y, g.op.Sigmoid(y)), 0),
        (lambda g, y: g.op.Sqrt(g.op.Mul(y, y)), 2),
        (lambda g, y: g.op.ReduceMean(g.op.Abs(y), [1]), 2),
        (lambda g, y: g.op.Mul(y, 1e-7), 2),
        (lambda g, y: g.op.Sub(y, 1000.3), 2),
    ],
)
def test_an_island_is_narrowed_only_if_that_is_harmless(island, casts):
    x = floats(2, 4, low=999, high=1002).astype(HALF)
    assert op_counts(optimised(lambda g, x: widened(g, x, lambda y: island(g, y)), x))["Cast"] == casts


def test_a_constant_is_not_rounded_before_a_jump():
    x = np.arange(2048).reshape(2, -1).astype(HALF)
    optimised(lambda g, x: g.op.Floor(widened(g, x, lambda y: g.op.Mul(y, 0.1))), x, tolerance=0)


def test_rounding_levels_the_scores_of_a_fully_masked_row():
    def build(g, x):
        return g.op.Softmax(g.op.Add(x, g.op.Where(g.op.Less(x, 0), HALF(-30000), HALF(0))))

    optimised(build, -np.abs(floats(2, 4)).astype(HALF))


def convolutions(x):
    x = keras.layers.BatchNormalization()(keras.layers.Conv2D(4, 3)(x))
    return keras.layers.GroupNormalization(2)(keras.layers.Activation("hard_swish")(x))


def transformer(x):
    x = keras.layers.Reshape((-1, 4))(x)
    x = keras.layers.LayerNormalization()(keras.layers.MultiHeadAttention(2, 4)(x, x))
    return keras.layers.Dense(4, activation="gelu")(x)


def recurrence(x):
    return keras.layers.GRU(4)(keras.layers.LSTM(4, return_sequences=True)(keras.layers.Reshape((-1, 4))(x)))


def keras_model(layers, policy):
    keras.config.set_dtype_policy(policy)
    try:
        x = keras.Input((4, 4, 4))
        model = keras.Model(x, layers(x))
    finally:
        keras.config.set_dtype_policy("float32")
    for seed, weight in enumerate(model.weights):
        is_scale = weight.name in ("gamma", "moving_variance")
        weight.assign(floats(*weight.shape, low=-0.5, high=0.5, seed=seed) + is_scale)
    return model


def assert_fused_alike(half, single):
    counts, wanted = op_counts(half), op_counts(single)
    assert [counts[kind] for kind in FUSED] == [wanted[kind] for kind in FUSED]
    assert counts["Cast"] <= wanted["Cast"] + 1  # The input may be float32.
    assert not any(weight.data_type == TensorProto.FLOAT for weight in half.graph.initializer)


@pytest.mark.parametrize("policy", ["mixed_float16", pytest.param("float16", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "layers", [convolutions, *(pytest.param(f, marks=pytest.mark.slow) for f in (transformer, recurrence))]
)
def test_a_keras_policy_keeps_the_fusions(layers, policy):
    model = keras_model(layers, policy)
    converted = yobx.to_onnx(model, opset=23).proto
    assert_fused_alike(converted, yobx.to_onnx(keras_model(layers, "float32"), opset=23).proto)
    for x in (floats(1, 4, 4, 4), floats(3, 4, 4, 4)):
        for engine in (run, run_by_specification):
            assert_same(engine(converted, x), [model(x).numpy()], 1e-2, 1e-2)


class Mixture(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.image = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.SiLU(), nn.AvgPool2d(2), nn.Flatten(2))
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)
        self.lstm = nn.LSTM(4, 4, batch_first=True)

    def forward(self, x):
        return self.lstm(self.encoder(self.image(x)))[0]


@pytest.mark.slow
def test_a_halved_module_keeps_the_fusions():
    torch.manual_seed(0)
    module, x, batch = Mixture().eval(), torch.randn(2, 4, 4, 4), ({0: torch.export.Dim("batch")},)
    single = yobx.to_onnx(module, (x,), opset=23, dynamic_shapes=batch).proto
    half = yobx.to_onnx(module.half(), (x.half(),), opset=23, dynamic_shapes=batch).proto
    assert_fused_alike(half, single)
    for feed in (x.half(), x.half()[:1]):
        for engine in (run, run_by_specification):
            assert_same(engine(half, feed.numpy()), [module(feed).detach().numpy()], 1e-2, 1e-2)


def test_the_scores_of_pytorchs_attention_stay_float32():
    class Attention(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    x = (floats(2, 2, 5, 8) * 300).astype(HALF)
    model = yobx.to_onnx(Attention(), (torch.from_numpy(x),)).proto
    assert_same(run_by_specification(model, x), [Attention()(torch.from_numpy(x)).numpy()], 2e-3, 1e-2)


def test_gelu_does_not_overflow_in_an_opset_that_lacks_it():
    x = np.array([-3, 1, 60000], HALF)
    model = yobx.to_onnx(torch.nn.GELU(), (torch.from_numpy(x),), opset=17).proto
    assert_same(run_by_specification(model, x), [torch.nn.GELU()(torch.from_numpy(x)).numpy()], 2e-3, 2e-3)
