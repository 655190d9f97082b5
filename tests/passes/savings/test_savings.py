"""The passes that save arithmetic change no result, and do save it."""

import math

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.passes.support import optimised
from tests.support import assert_same, floats, op_counts, run
from yobx.builder import GraphBuilder
from yobx.builder.marks import Mark, marked
from yobx.lowering.terms import Term, concat, node
from yobx.passes.runner import Pass, run_passes
from yobx.passes.savings.selection import compute_only_what_is_read


def graph_of(function, shape):
    g = GraphBuilder()
    results = function(Term(g, g.make_tensor_input("x", "float32", shape)))
    for index, y in enumerate(results if isinstance(results, tuple) else [results]):
        g.make_tensor_output(y.name, name=f"y{index}")
    return g


def conv(x, filters=8, size=1, stride=1, **settings):
    weights = floats(filters, x.static_size(1), size, size) / (size * 3)
    settings = settings or {"pads": [size // 2] * 4}
    return node("Conv", x, weights, floats(filters), strides=[stride] * 2, **settings)


def dense(x, units=6):
    return x @ (floats(x.static_size(-1), units) / 2) + floats(units)


def products(model, x):
    """The shape of each convolution's and matrix product's result."""
    names = [each.output[0] for each in model.graph.node if each.op_type in ("Conv", "MatMul")]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return [y.shape for y in run(model, x)]


def residual_stage(x):
    x = node("Relu", conv(x))
    x = node("Relu", x + conv(node("Relu", conv(node("Relu", conv(x)), size=3))))
    return conv(x, stride=2) + conv(conv(x, 9, stride=2))


@pytest.mark.parametrize("size", [7, "size"])
def test_a_block_whose_readers_skip_pixels_skips_them_too(size):
    feeds = [floats(2, 3, n, n) for n in ([7] if size == 7 else [7, 8, 1])]
    model = optimised(graph_of(residual_stage, ("batch", 3, size, size)), *feeds)
    assert [shape[2] for shape in products(model, feeds[0])] == [7, 7, 4, 4, 4, 4, 4]


def transformer_block(x):
    batch, length, _ = x.sizes
    query, key, value = (dense(x * scale).reshape(batch, length, 2, 3).transpose(0, 2, 1, 3) for scale in (1, 2, 3))
    mixed = (node("Softmax", query @ key.T) @ value).transpose(0, 2, 1, 3).reshape(batch, length, 6)
    x = node("LayerNormalization", x + dense(mixed), floats(6))
    return x + dense(node("Relu", dense(x, 12)))


@pytest.mark.parametrize("pick", [0, -1, slice(-1, None), [0]])
def test_only_keys_and_values_are_computed_for_the_positions_that_are_not_read(pick):
    feeds = [floats(2, 5, 6), floats(3, 1, 6)]
    model = optimised(graph_of(lambda x: transformer_block(x)[:, pick], ("batch", "length", 6)), *feeds)
    assert sum(shape == (2, 5, 6) for shape in products(model, feeds[0])) == 2


@pytest.mark.parametrize("allowzero", [0, 1])
def test_selection_sees_through_products_on_flattened_rows(allowzero):
    def flat_dense(x, units):
        y = node("Reshape", x, [-1, x.static_size(-1)]) @ (floats(x.static_size(-1), units) / 2)
        return node("Reshape", y, concat([x.shape[:2], [units]]), allowzero=allowzero)

    def function(x):
        return flat_dense(x + flat_dense(node("Relu", flat_dense(x, 12)), 6), 9)[:, -1]

    feeds = [floats(2, 5, 6), floats(3, 1, 6)]
    model = optimised(graph_of(function, ("batch", "length", 6)), *feeds)
    assert products(model, feeds[0]) == [(2, 1, 12), (2, 1, 6), (2, 1, 9)]


def test_a_value_that_is_also_read_whole_or_measured_stays_whole():
    def function(x):
        whole, measured = dense(x), dense(x, 4)
        return whole[:, 0], whole, measured[:, :1], measured.shape

    feed = floats(2, 5, 6)
    assert products(optimised(graph_of(function, (2, 5, 6)), feed), feed)[0] == (2, 5, 6)
    optimised(graph_of(lambda x: function(x[:, ::2]), ("batch", "length", 6)), feed)


STEPS = [
    lambda x, other: conv(x, 4),
    lambda x, other: conv(x, 4, 3),
    lambda x, other: conv(x, 4, 1, 2),
    lambda x, other: conv(x, 4, 3, 2, auto_pad="SAME_UPPER"),
    lambda x, other: node("AveragePool", x, kernel_shape=[1, 1], strides=[2, 3]),
    lambda x, other: node("MaxPool", x, kernel_shape=[3, 1], pads=[1, 0, 1, 0]),
    lambda x, other: x @ x.T,
    lambda x, other: node("Softmax", x, axis=2),
    lambda x, other: x * x.sum(3, keepdims=True),
    lambda x, other: x.sum(2)[:, :, None],
    lambda x, other: x.T,
    lambda x, other: x + other if x.g.get_shape(x.name) == x.g.get_shape(other.name) else x.sin(),
    lambda x, other: concat([x, x.cos()], 3),
    lambda x, other: x.reshape(x.size(0), 2, 2, x.size(2), x.size(3)).transpose(0, 2, 1, 3, 4).reshape(*x.sizes),
    lambda x, other: x * x.size(2).float32(),
    lambda x, other: x[:, :, ::2],
    lambda x, other: x[:, :, ::2, ::2],
    lambda x, other: x[:, :, ::-1, -2:],
    lambda x, other: x[:1, :, [-1]],
    lambda x, other: x[:, :, :, 0][..., None],
]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9)), min_size=3, max_size=9), st.booleans())
def test_selection_changes_no_result(steps, is_dynamic):
    def function(x):
        values = [x]
        for step, index in steps:
            values.append(step(values[-1], values[index % len(values)]))
        return values[-1]

    g = graph_of(function, ("n", 4, "h", "w") if is_dynamic else (2, 4, 7, 6))
    before = g.to_onnx()
    run_passes(g, [Pass("selection", compute_only_what_is_read)])
    for feed in [floats(2, 4, 7, 6), floats(1, 4, 1, 3)][: 1 + is_dynamic]:
        want = run(before, feed)
        assert_same(run(g.to_onnx(), feed), want, 1e-3, 1e-4 * np.abs(want[0]).max())


@pytest.mark.parametrize(("counts_padding", "side"), [(0, 4), (1, 7)])
def test_an_average_pool_goes_before_a_pointwise_convolution(counts_padding, side):
    settings = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [0, 0, 1, 1], "count_include_pad": counts_padding}
    feed = floats(2, 3, 7, 7)
    feed[0, 0, 0, :2], feed[1, 1, 3, 3] = (np.inf, -np.inf), np.inf
    model = optimised(graph_of(lambda x: node("AveragePool", conv(x), **settings), ("batch", 3, 7, 7)), feed)
    assert products(model, feed) == [(2, 8, side, side)]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsampling_goes_after_one(mode):
    def function(x):
        return conv(node("Resize", x, None, np.float32([1, 1, 2, 2]), mode=mode))

    feed = floats(2, 3, 4, 5)
    assert products(optimised(graph_of(function, ("n", 3, "h", "w")), feed), feed) == [(2, 8, 4, 5)]


@pytest.mark.parametrize(("mean", "is_folded"), [(0.45, True), (4000, False)])
def test_input_scaling_folds_unless_it_would_lose_digits(mean, is_folded):
    def function(x):
        centred = (x * (1 / 255) - np.float32([mean, 0.4, 0.5])) / np.float32([0.2, 0.3, 0.25])
        return conv(centred.pad(1, 1, 0).transpose(0, 3, 1, 2), size=3)

    model = optimised(graph_of(function, ("n", "h", "w", 3)), floats(2, 5, 4, 3, low=0, high=255))
    assert ([each.op_type for each in model.graph.node] == ["Transpose", "Sub", "Conv"]) == is_folded


@pytest.mark.parametrize(("activation", "padding", "pads"), [("Relu", 1, 0), ("Relu", 3, 1), ("Neg", 1, 1)])
def test_zero_padding_folds_into_a_max_pool_behind_a_relu(activation, padding, pads):
    def function(x):
        padded = node(activation, x).pad(2, padding, 1).pad(3, 1, 1)
        with marked(x.g, Mark.PROPAGATES_NAN):
            return node("MaxPool", padded, kernel_shape=[3, 3], strides=[2, 2])

    model = optimised(graph_of(function, ("batch", 3, 6, 5)), floats(2, 3, 6, 5))
    assert bool(op_counts(model)["Pad"]) == bool(pads)
    assert math.isnan(run(model, np.full((1, 3, 6, 5), np.nan, np.float32))[0][0, 0, -1, 0])


def repeated(x, factors, **settings):
    way = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return node("Resize", x, None, np.float32([1, 1, *factors]), **way | settings)


@pytest.mark.parametrize(
    ("factors", "size", "pads"),
    [((2, 2), 3, [1] * 4), ((3, 2), 2, [0, 0, 1, 1]), ((2, 4), 3, [0, 2, 1, 0]), ((2, 2), 5, [2] * 4)],
)
@pytest.mark.parametrize("place", [None, 0, 1])
def test_a_convolution_goes_before_nearest_upsampling(factors, size, pads, place):
    def function(x):
        parts = [repeated(x[:, :3].cos(), factors).sin()] * (place is not None)
        parts.insert(place or 0, repeated(x, factors))
        return conv(concat(parts, 1), size=size, pads=pads)

    spoiled = floats(2, 32, 6, 5)
    spoiled[0, 5, 0, 0], spoiled[0, 6, 4, 3], spoiled[1, 7, 2, 4] = np.inf, -np.inf, np.nan
    model = optimised(graph_of(function, ("n", 32, "h", "w")), spoiled, floats(1, 32, 1, 1), floats(0, 32, 2, 3))
    assert op_counts(model)["ConvTranspose"] == 1


@pytest.mark.parametrize(
    ("factor", "settings"), [(2.5, {}), (2, {"mode": "linear"}), (2, {"nearest_mode": "ceil"})], ids=str
)
def test_a_convolution_stays_after_other_upsampling(factor, settings):
    g = graph_of(lambda x: conv(repeated(x, (factor, factor), **settings), size=3), ("n", 32, "h", "w"))
    assert "ConvTranspose" not in op_counts(optimised(g, floats(2, 32, 4, 3)))
