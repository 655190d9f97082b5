import itertools
import math
import operator

import pytest
import torch
import torch.nn.functional as F

from tests.support import SPECIAL
from tests.torch.oracle import check, rand, whole

X = torch.from_numpy(SPECIAL)
UNARY = {
    torch: "abs acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfc erfinv exp exp2 expm1 floor frac"
    " isfinite isinf isnan isneginf isposinf lgamma log log10 log1p log2 logit nan_to_num neg reciprocal"
    " round rsqrt sigmoid sign signbit sin sinc sinh sqrt square tan tanh trunc angle logical_not",
    F: "celu elu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 selu silu softplus"
    " softshrink softsign tanhshrink",
    torch.special: "entr erfcx i0e i1e log_ndtr ndtr ndtri",
}
BINARY = (
    "add sub mul div floor_divide remainder fmod pow atan2 maximum minimum fmax fmin hypot logaddexp xlogy eq ne"
    " lt le gt ge logical_and logical_or logical_xor isclose nextafter"
)


@pytest.mark.parametrize(
    "function", [getattr(m, name) for m, names in UNARY.items() for name in names.split()], ids=lambda f: f.__name__
)
def test_functions_of_one_tensor(function):
    check(lambda x: function(x), rand(9), X, rand(0))


@pytest.mark.parametrize("name", BINARY.split())
def test_functions_of_two_tensors(name):
    check(lambda x, y: getattr(torch, name)(x, y), (rand(3, 1), rand(4)), (X[:, None], X), (rand(0, 1), rand(2)))


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(approximate):
    check(lambda x: F.gelu(x, approximate=approximate), rand(9), 5 * rand(40))


def test_float64_keeps_its_precision():
    functions = (
        F.gelu,
        F.elu,
        F.leaky_relu,
        F.softplus,
        F.silu,
        F.hardswish,
        torch.rsqrt,
        lambda x: x.softmax(0),
        lambda x: x.log_softmax(0),
    )
    check(lambda x: [f(x) for f in functions], rand(9).double() / 3, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize(
    "function", [operator.add, operator.mul, operator.truediv, operator.lt, torch.maximum], ids=lambda f: f.__name__
)
def test_type_promotion(function):
    tensors = (
        whole(3) > 0,
        whole(3, low=1).to(torch.uint8),
        whole(3).int(),
        rand(3).half(),
        rand(3),
        torch.tensor(2.5).double(),
        torch.tensor(3),
    )
    check(lambda *xs: [function(a, b) for a, b in itertools.product(xs, xs)], tensors, rtol=1e-3)
    if function is not torch.maximum:
        check(lambda *xs: [function(x, number) for x in xs for number in (True, 3, 0.3)], tensors, rtol=1e-3)


def test_integers():
    def function(x, y):
        shifts = y.abs() * 9
        divisions = x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), 7 % y, x // -2
        return (
            *divisions,
            x**3,
            y ** y.clamp(-2, 5),
            2 ** y.abs(),
            x << shifts,
            x >> shifts,
            x & y,
            x ^ 5,
            ~x,
            x.gcd(y),
            x.sign(),
            x.clamp(-2.5, 3),
        )

    large = torch.tensor([2**62 + 1, -(2**53) - 1, 0, 7, -7])
    check(function, (whole(4), torch.tensor([3, -3, 1, -1])), (large, torch.tensor([3, 7, -2, -2, 8])))


def test_floor_division_of_floats_is_pythons():
    check(lambda x: [x // 0.1, x // -0.3, x % 0.1], torch.tensor([1.0, 0.3, -1.0, 6.0, 0.9]))


def test_logarithms_of_powers_are_whole():
    check(lambda x: [(2**x).log2().floor(), (10 ** x[:10]).log10().floor()], torch.arange(60.0))


def test_clamps():
    check(
        lambda x: [
            x.clamp(-1, 1),
            x.clamp(2, 1),
            x.clamp(min=0),
            x.clamp(max=math.inf),
            x.clamp(x.flip(0), x * 2),
            x.clamp(-math.inf, 0),
        ],
        X,
    )


def test_a_scalar_may_exceed_half_precision():
    check(lambda x: [x * 1e5, x / 1e6], (rand(6) / 100).half(), rtol=2e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_ops_that_jump_round_a_scalar_to_half_precision_where_pytorch_does(dtype):
    def function(x):
        x = x.to(dtype)
        results = (
            *(x % 0.3, x.fmod(torch.tensor(0.3)), torch.remainder(70.1, x), x // 0.3, 0.3 // x, x <= 0.3),
            *(x.div(0.3, rounding_mode="trunc"), torch.tensor(70.1).div(x, rounding_mode="trunc")),
            *(F.hardshrink(x, 0.3), F.threshold(x, 0.3, 7), torch.isin(x, 0.3), torch.bucketize(0.1, x.sort()[0])),
            torch.isclose(x, torch.full_like(x, 0.6), rtol=0, atol=0.3),
        )
        return [y.float() for y in results]

    x = torch.cat([rand(200) * 100, torch.arange(1, 100) / 10]).to(dtype).float()
    check(function, x, x[-99:], rtol=0, atol=0)


def test_factors_apply_before_a_half_precision_result_can_overflow():
    def function(x):
        row, start = x[0, 0] * 9, x[0, :, :4]
        return (
            *(torch.baddbmm(start, x, x.mT, alpha=1 / 64), torch.addbmm(start, x, x.mT, alpha=1 / 64)),
            *(torch.addmm(start, x[0], x[0].T, alpha=1 / 64), torch.addmv(start[0], x[0], row, alpha=1 / 64)),
            *(torch.addr(row, row, row, alpha=1 / 64), torch.add(torch.full_like(x, -6e4), x, alpha=1000)),
        )

    check(function, *((rand(n, 4, 64).abs().clamp(max=2) * 10 + 70).half() for n in (2, 3)), rtol=2e-3)


def test_sizes_as_numbers():
    def function(x):
        n, m = x.shape
        numbers = (
            n // 2,
            -n // 2,
            n % 3,
            (n - 5) % 3,
            n / m,
            n**2,
            n**-0.5,
            math.ceil(n / 3),
            math.floor(m * 0.7),
            n > m,
        )
        return [
            x * number
            for number in (*numbers, torch.sym_max(n, 4), torch.sym_int(n / 2), torch.sym_sqrt(m), round(n / 2))
        ], n * m

    check(function, rand(3, 4), rand(8, 5), rand(1, 1), rand(5, 9))


def test_complex_values():
    def function(x, y):
        z = torch.view_as_complex(x) * torch.polar(y.abs(), y)
        return (
            z,
            (z / (1 + 2j) - y).conj().exp()[1:].abs(),
            torch.view_as_real(z.sum()),
            torch.cat([z, y]).angle(),
            z.real,
        )

    check(function, (rand(4, 2), rand(4)), (rand(7, 2), rand(7)), atol=1e-5)
    check(lambda z: z * z, torch.view_as_complex(rand(3, 2)), torch.view_as_complex(rand(5, 2)))
