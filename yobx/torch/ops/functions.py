"""Transcendental and special functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from yobx.lowering import arithmetic, bessel, gamma, special
from yobx.lowering.complex_numbers import Complex, atan2
from yobx.lowering.iteration import loop
from yobx.lowering.terms import Term, broadcast, call, in_float64, maximum, minimum, node, where
from yobx.torch.ops.common import formula, pointwise
from yobx.torch.translation.scope import OpContext

#: The ONNX operators for which the ATen op has the same name in lower case.
_SAME_NAME = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Sin Sinh Sqrt Tan Tanh Sigmoid"


def log1p(x: Term) -> Term:
    return call(arithmetic.log1p, x)


def _erfc(x: Term) -> Term:
    return call(arithmetic.erfc, x)


def _times_log(x: Term, y: Term, logarithm: Term) -> Term:
    """Returns `x * logarithm`, where `logarithm` comes from `y`. The result is 0 where `x` is 0, unless `y` is NaN."""
    return where(y.is_nan(), y, x.equals(0), 0, x * logarithm)


def _log_add_exp2(x: Term, y: Term) -> Term:
    return call(arithmetic.log_add_exp, x.float64() * math.log(2), y.float64() * math.log(2)) / math.log(2)


def _entropy(x: Term) -> Term:
    return where(x < 0, -math.inf, x.equals(0), 0, -x * x.log())


def _spherical_bessel_j0(x: Term) -> Term:
    return where(x.is_inf(), 0, x.equals(0), 1, x.sin() / x)


pointwise(
    {
        **{name.lower(): name for name in _SAME_NAME.split()},
        "atan2.default,out": atan2,
        "deg2rad": lambda x: x * (math.pi / 180),
        "rad2deg": lambda x: x * (180 / math.pi),
        "erfc": _erfc,
        "exp2": lambda x: x.constant(2) ** x,
        "expm1": lambda x: call(arithmetic.expm1, x),
        "hypot": lambda x, y: Complex(x, y).magnitude(),
        "ldexp.Tensor": lambda x, y: x.float64() * x.float64().constant(2) ** y.float64(),
        "log10": lambda x: x.float64().log() / math.log(10),
        "log1p": log1p,
        "log2": lambda x: x.float64().log() / math.log(2),  # In float64, so that a power of 2 gives a whole number.
        "logaddexp": lambda x, y: call(arithmetic.log_add_exp, x, y),
        "logaddexp2": _log_add_exp2,
        "rsqrt": lambda x: node("Reciprocal", x.sqrt()),
        "sinc": lambda x: where(x.equals(0), 1, (x * math.pi).sin() / (x * math.pi)),
        "special_entr": _entropy,
        "special_spherical_bessel_j0": _spherical_bessel_j0,
        "special_xlog1py.default,self_scalar,other_scalar": lambda x, y: _times_log(x, y, log1p(y)),
        "xlogy.Tensor,Scalar_Self,Scalar_Other": lambda x, y: _times_log(x, y, y.log()),
    }
)


@formula("logit")
def logit(at: OpContext, x: Term, eps: float | None) -> Term:
    x = at.term(x)
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, x > 1 - at.term(eps), 1 - at.term(eps), x)
    return (x / (1 - x)).log()


def _scaled_erfc(x: Term) -> Term:
    """Returns erfc(x) * exp(x * x), by a series for large x, where one factor vanishes and the other overflows."""
    t = 0.5 / (x * x)
    series = (1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t * (1 - 9 * t * (1 - 11 * t)))))) / (x * math.sqrt(math.pi))
    return where(x > 25, series, _erfc(x) * (x * x).exp())


def _log_ndtr(x: Term) -> Term:
    """Returns the logarithm of the normal distribution function, without underflow in the left tail."""
    t = x / math.sqrt(2)
    return where(x < -1, (_scaled_erfc(-t) / 2).log() - t * t, log1p(-_erfc(t) / 2))


def _digamma(x: Term) -> Term:
    return where(x.equals(0), -1 / x, gamma.digamma(x))


def _polygamma(n: Term, x: Term) -> Term:
    order = None if n.known is None else n.known.item()
    if order == 0:
        return _digamma(x)
    return where(gamma.is_pole(x), math.inf * (-1) ** int((order or 0) + 1), gamma.polygamma(n, x))


def _bessel_functions(order: int) -> dict[str, Callable[[Term], Term]]:
    """Returns the Bessel functions of order 0 or 1, by the patterns of their ops."""
    short_name = "i0" if order == 0 else "special_i1"
    return {
        f"{short_name} special_modified_bessel_i{order}": lambda x: bessel.i(x, order),
        f"special_i{order}e": lambda x: bessel.scaled_i(x, order),
        f"special_bessel_j{order}": lambda x: bessel.j(x, order),
        f"special_bessel_y{order}": lambda x: where(x < 0, math.nan, bessel.y(x, order)),
        f"special_modified_bessel_k{order}": lambda x: bessel.k(x, order),
        f"special_scaled_modified_bessel_k{order}": lambda x: bessel.scaled_k(x, order),
    }


def _polynomial(
    degree_one: Callable[[Term], Term], recurrence: Callable[[Term, Term, Term, Term], Term]
) -> Callable[[Term, Term], Term]:
    """Makes a function of `x` and the degree that evaluates a family of polynomials P in a Loop.

    P(0) is 1, P(1) is `degree_one(x)`, and P(k + 1) is `recurrence(k, x, P(k - 1), P(k))`. A negative degree gives 0.
    """

    def evaluate(x: Term, degree: Term) -> Term:
        x, n = broadcast(x, call(arithmetic.truncate, degree))

        def advance(i: Term, previous: Term, current: Term) -> list[Term]:
            k = i.float64() + 1
            return [current, where(k < n, recurrence(k, x, previous, current), current)]

        finite_degrees = where(abs(n) < math.inf, n, 0).int64().flat()
        count = node("Concat", finite_degrees, [1], axis=0).max() - 1
        is_positive = n >= 1
        _, values = loop(count, [x.constant(1).expand(x.shape), degree_one(x)], advance)
        return where(is_positive, values, n.equals(0).float64())

    return evaluate


def _next_chebyshev(k: Term, x: Term, previous: Term, current: Term) -> Term:
    return 2 * x * current - previous


def _next_hermite_h(k: Term, x: Term, previous: Term, current: Term) -> Term:
    return 2 * x * current - 2 * k * previous


def _next_hermite_he(k: Term, x: Term, previous: Term, current: Term) -> Term:
    return x * current - k * previous


def _next_laguerre(k: Term, x: Term, previous: Term, current: Term) -> Term:
    return ((2 * k + 1 - x) * current - k * previous) / (k + 1)


def _next_legendre(k: Term, x: Term, previous: Term, current: Term) -> Term:
    return ((2 * k + 1) * x * current - k * previous) / (k + 1)


def _chebyshev(kind: str, degree_one: Callable[[Term], Term]) -> dict[str, Callable[[Term, Term], Term]]:
    """Returns the Chebyshev polynomials of one kind and their shifted form, by name."""
    evaluate = _polynomial(degree_one, _next_chebyshev)
    return {
        f"chebyshev_polynomial_{kind}": evaluate,
        f"shifted_chebyshev_polynomial_{kind}": lambda x, degree: evaluate(2 * x - 1, degree),
    }


_POLYNOMIALS = {
    **_chebyshev("t", lambda x: x),
    **_chebyshev("u", lambda x: 2 * x),
    **_chebyshev("v", lambda x: 2 * x - 1),
    **_chebyshev("w", lambda x: 2 * x + 1),
    "hermite_polynomial_h": _polynomial(lambda x: 2 * x, _next_hermite_h),
    "hermite_polynomial_he": _polynomial(lambda x: x, _next_hermite_he),
    "laguerre_polynomial_l": _polynomial(lambda x: 1 - x, _next_laguerre),
    "legendre_polynomial_p": _polynomial(lambda x: x, _next_legendre),
}


def _incomplete_gamma(a: Term, x: Term, is_upper: bool) -> Term:
    """Returns the lower or the upper regularised incomplete gamma function. The two add up to 1."""
    is_undefined = ~(minimum(a, x) >= 0) | maximum(a, x).equals(0) | minimum(a, x).is_inf()
    lower_is_one = a.equals(0) | x.is_inf()
    lower_is_zero = x.equals(0) | a.is_inf()
    lower, upper = gamma.incomplete_gamma(a, x)
    if is_upper:
        return where(is_undefined, math.nan, lower_is_one, 0, lower_is_zero, 1, upper)
    return where(is_undefined, math.nan, lower_is_one, 1, lower_is_zero, 0, lower)


def _zeta(x: Term, q: Term) -> Term:
    return where((x > 1) & gamma.is_pole(q), math.inf, gamma.zeta(x, q))


_SPECIAL_FUNCTIONS: dict[str, Callable[..., Term]] = {
    **_bessel_functions(0),
    **_bessel_functions(1),
    **{f"special_{name}.default,x_scalar,n_scalar": function for name, function in _POLYNOMIALS.items()},
    "digamma": _digamma,
    "erfinv": special.erfinv,
    "igamma": lambda a, x: _incomplete_gamma(a, x, is_upper=False),
    "igammac": lambda a, x: _incomplete_gamma(a, x, is_upper=True),
    "lgamma": gamma.lgamma,
    "polygamma": _polygamma,
    "special_erfcx": _scaled_erfc,
    "special_log_ndtr": _log_ndtr,
    "special_ndtr": lambda x: _erfc(-x / math.sqrt(2)) / 2,
    "special_ndtri": special.ndtri,
    "special_zeta.default,self_scalar,other_scalar": _zeta,
}
pointwise({patterns: in_float64(function) for patterns, function in _SPECIAL_FUNCTIONS.items()})
# The in-place op takes its arguments in the opposite order.
formula("polygamma_")(lambda at, x, n: _polygamma(at.term(n).float64(), x.float64()))
