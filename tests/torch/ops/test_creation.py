import math

import pytest
import torch
import torch.nn.functional as F

import yobx
from tests.support import run
from tests.torch.oracle import check, rand, spoiled, whole

FEEDS = rand(3, 4), spoiled(rand(5, 2)), rand(1, 1), rand(0, 3)


def written(x, change):
    change(y := x.clone())
    return y


CASES = {
    "arange": lambda x: [torch.arange(x.shape[0]), torch.arange(2, x.shape[1] + 2, dtype=torch.int32)],
    "arange down": lambda x: [torch.arange(x.shape[0], -3, -2), torch.arange(x.shape[1], 0, -1, dtype=torch.float32)],
    "arange of floats": lambda x: [
        torch.arange(0.5, x.shape[0] + 1, 0.1),
        torch.arange(1, -2.5, -0.3, dtype=torch.float64),
    ],
    "arange of floats as integers": lambda x: [
        torch.arange(0.5, 7.7, 1.5, dtype=dtype) for dtype in (torch.int32, torch.int64)
    ],
    "linspace": lambda x: [torch.linspace(3, -2, n) for n in (0, 1, 2, 7)],
    "linspace of integers": lambda x: [torch.linspace(-4.3, 11.9, n, dtype=torch.int64) for n in (1, 4, 9)],
    "linspace between tensors": lambda x: torch.linspace(torch.tensor(-1.0) * x.shape[0], torch.tensor(2.0), 5),
    "copy": lambda x: [
        written(x, lambda y: y.copy_(torch.arange(x.shape[1]))),
        written(x.nan_to_num(0, 0, 0).int(), lambda y: y.copy_(torch.tensor(2.7))),
    ],
    "eye": lambda x: [
        torch.eye(x.shape[0]),
        torch.eye(x.shape[0], x.shape[1], dtype=torch.int32),
        torch.eye(2, 3, dtype=torch.bool),
    ],
    "fill": lambda x: [
        written(x, lambda y: y.fill_(-math.inf)),
        written(x, lambda y: y.fill_(torch.tensor(3))),
        torch.fill(x, 2),
    ],
    "full": lambda x: [torch.full(x.shape, value) for value in (True, 7, math.inf, x.shape[0])],
    "full_like": lambda x: [
        torch.full_like(x, 2.7, dtype=torch.int64),
        x.new_full((x.shape[1], 2), math.nan),
        x.new_full((), 1),
    ],
    "ones": lambda x: [
        torch.ones(x.shape[1], 2, dtype=torch.uint8),
        torch.ones_like(x, dtype=torch.bool),
        x.new_ones(x.shape[0]),
    ],
    "zeros": lambda x: [torch.zeros(x.shape), torch.zeros_like(x), x.new_zeros((2, x.shape[0]), dtype=torch.float64)],
    "zero": lambda x: written(x, torch.Tensor.zero_),
    "triangles": lambda x: [
        f(y, k) for f in (torch.tril, torch.triu) for y in (x, x > 0, x[None].isnan().short()) for k in (-7, -1, 0, 2)
    ],
    "diagonal from a size": lambda x: x.triu(x.shape[0] - 2),
}


@pytest.mark.parametrize("name", CASES)
def test_builders(name):
    check(CASES[name], *FEEDS)


@pytest.mark.parametrize("window", ["bartlett", "blackman", "hamming", "hann", "kaiser"])
def test_windows(window):
    function = getattr(torch, f"{window}_window")
    check(
        lambda x: [function(5), *(function(n, periodic) for n in (0, 1, 2, 9) for periodic in (True, False))], rand(1)
    )


def test_the_settings_of_windows():
    check(
        lambda x: [
            torch.hamming_window(8, True, 0.3, 0.2),
            torch.hamming_window(1, False, 0.3),
            torch.kaiser_window(8, False, 3.5),
        ],
        rand(1),
    )
    check(
        lambda x: [torch.kaiser_window(33, dtype=torch.float64), torch.hann_window(7, dtype=torch.float64)],
        rand(1),
        rtol=1e-12,
        atol=1e-14,
    )


def test_what_is_empty_holds_zeros():
    converted = yobx.to_onnx(
        lambda x: [torch.empty_like(x), x.new_empty(x.shape[0], 2)], rand(3, 4), dynamic_shapes={0: "n"}
    )
    assert [y.tolist() for y in run(converted.proto, rand(1, 4).numpy())] == [[[0] * 4], [[0] * 2]]


def test_one_hot():
    check(lambda x: F.one_hot(x, 6), whole(2, 3, low=0, high=6), whole(4, 1, low=0, high=6), whole(0, 2))


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
def test_affine_grids(align_corners):
    def warp(theta, x):
        grid = F.affine_grid(theta, x.shape, align_corners)
        return grid, F.grid_sample(x, grid, align_corners=align_corners)

    check(
        warp,
        (rand(2, 2, 3), rand(2, 3, 4, 5)),
        (rand(3, 2, 3), rand(3, 3, 7, 2)),
        (rand(1, 2, 3), rand(1, 3, 1, 6)),
        atol=1e-5,
    )
    check(warp, (rand(2, 3, 4), rand(2, 1, 3, 4, 5)), (rand(1, 3, 4), rand(1, 1, 2, 6, 3)), atol=1e-5)


def test_no_large_constant_is_stored():
    def build(x):
        n = 3000
        parts = (
            torch.eye(n),
            torch.ones(n, n).tril(),
            torch.full((n, n), 2.0),
            torch.arange(n * 100),
            torch.linspace(0, 1, n * 100),
        )
        return *parts, torch.hann_window(n * 100), F.affine_grid(x, (1, 1, n, n), False)

    assert yobx.to_onnx(build, rand(1, 2, 3)).proto.ByteSize() < 100_000
