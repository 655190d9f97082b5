import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import yobx
from tests.minimal_builder import MinimalBuilder
from tests.support import assert_same, floats, ints, run
from yobx.builder import GraphBuilder, shape_ops

SHAPES = [(2, 7, 3), (4, 5, 3), (0, 3, 3)]
#: Each case is a function that builds the operation, and one that computes the expected result with NumPy.
CASES = {
    "cat": (lambda g, x: shape_ops.cat(g, [x, x, x], -2), lambda x: np.concatenate([x] * 3, -2)),
    "stack": (
        lambda g, x: [shape_ops.stack(g, [x, x], d) for d in (0, -1, -4)],
        lambda x: [np.stack([x, x], d) for d in (0, -1, -4)],
    ),
    "split": (
        lambda g, x: shape_ops.split(g, x, 2, -1) + shape_ops.split(g, x, 9, 2),
        lambda x: [x[..., :2], x[..., 2:], x],
    ),
    "chunk": (lambda g, x: shape_ops.chunk(g, x, 3, -2), lambda x: np.array_split(x, 3, -2)),
    "more_chunks_than_elements": (lambda g, x: shape_ops.chunk(g, x, 5, 0), lambda x: np.array_split(x, 5, 0)),
    "repeat": (
        lambda g, x: [shape_ops.repeat(g, x, r) for r in ([2, 1, 3], [2, 1, 0, 1])],
        lambda x: [np.tile(x, r) for r in ([2, 1, 3], [2, 1, 0, 1])],
    ),
    "pad": (
        lambda g, x: shape_ops.pad(g, x, [1, 2, 0, 3], 7),
        lambda x: np.pad(x, [(0, 0), (0, 3), (1, 2)], constant_values=7),
    ),
    "pad_crops": (lambda g, x: shape_ops.pad(g, x, [-1, 1]), lambda x: np.pad(x[..., 1:], [(0, 0), (0, 0), (0, 1)])),
    "roll": (
        lambda g, x: [shape_ops.roll(g, x, shift, d) for shift in (0, 1, -2, 7, -23) for d in (0, -2)],
        lambda x: [np.roll(x, shift, d) for shift in (0, 1, -2, 7, -23) for d in (0, -2)],
    ),
    "unfold": (
        lambda g, x: [shape_ops.unfold(g, x, -2, 3, 2), shape_ops.unfold(g, x, 2, 1, 5)],
        lambda x: [sliding_window_view(x, 3, 1)[:, ::2], sliding_window_view(x, 1, 2)[:, :, ::5]],
    ),
    "repeat_interleave": (
        lambda g, x: [shape_ops.repeat_interleave(g, x, n, d) for n in (0, 1, 3) for d in (None, 0, -2)],
        lambda x: [np.repeat(x, n, d) for n in (0, 1, 3) for d in (None, 0, -2)],
    ),
    "repeat_interleave_by_element": (
        lambda g, x: [
            shape_ops.repeat_interleave(g, x, n, -1) for n in ([2, 0, 3], [0, 0, 1], [1, 0, 0], [0, 0, 0], [2])
        ],
        lambda x: [np.repeat(x, n, -1) for n in ([2, 0, 3], [0, 0, 1], [1, 0, 0], [0, 0, 0], [2])],
    ),
}


def as_list(results):
    return results if isinstance(results, list) else [results]


def build_model(g, x, build):
    for result in as_list(build(g, x)):
        g.make_tensor_output(result)
    return g.to_onnx()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("opset", [13, 20])
def test_dynamic_axes(name, opset):
    build, oracle = CASES[name]
    g = GraphBuilder(opset)
    model = build_model(g, g.make_tensor_input("x", np.float32, ("n", None, 3)), build)
    onnx.checker.check_model(model, full_check=True)
    for x in (floats(*shape) for shape in SHAPES):
        assert_same(run(model, x), as_list(oracle(x)))


@pytest.mark.parametrize("name", CASES)
def test_static_and_constant_integers(name):
    build, oracle = CASES[name]
    for x in (ints(*shape, dtype=np.int64) for shape in SHAPES):
        fed, constant = GraphBuilder(), GraphBuilder()
        assert_same(run(build_model(fed, fed.make_tensor_input("x", x.dtype, x.shape), build), x), as_list(oracle(x)))
        assert_same(run(build_model(constant, constant.make_initializer("x", x), build)), as_list(oracle(x)))


@pytest.mark.parametrize("name", CASES)
def test_on_another_builder(name):
    build, oracle = CASES[name]
    g = MinimalBuilder()
    model = build_model(g, g.make_tensor_input("x", np.float32, (None, None, 3)), build)
    assert_same(run(model, floats(2, 7, 3)), as_list(oracle(floats(2, 7, 3))))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, x: shape_ops.split(g, x, 2, 0), "dynamic"),
        (lambda g, x: shape_ops.split(g, x, 0, 1), "positive"),
        (lambda g, x: shape_ops.chunk(g, x, 0, 1), "positive"),
        (lambda g, x: shape_ops.cat(g, [], 0), "no tensor"),
        (lambda g, x: shape_ops.roll(g, x, 1, 2), "out of range"),
        (lambda g, x: shape_ops.repeat(g, x, [2]), "too few"),
        (lambda g, x: shape_ops.pad(g, x, [1]), "pairs"),
        (lambda g, x: shape_ops.unfold(g, x, 1, 4, 1), "does not fit"),
        (lambda g, x: shape_ops.repeat_interleave(g, x, -1), "negative"),
    ],
)
def test_refusals(call, message):
    g = GraphBuilder()
    with pytest.raises(yobx.ConversionError, match=message):
        call(g, g.make_tensor_input("x", np.float32, ("n", 3)))
