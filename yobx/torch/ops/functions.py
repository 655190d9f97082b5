"""Transcendental and special functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from yobx.builder.lowering import arithmetic, bessel, gamma, special
from yobx.builder.lowering.complex_numbers import Complex, atan2
from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.terms import Term, broadcast, call, maximum, minimum, node, where
from yobx.torch.ops.common import formula, pointwise
from yobx.torch.scope import Site

_SAME_NAME = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Sin Sinh Sqrt Tan Tanh Sigmoid"


def log1p(x: Term) -> Term:
    return call(arithmetic.log1p, x)


def _erfc(x: Term) -> Term:
    return call(arithmetic.erfc, x)


def _times_log(x: Term, y: Term, logarithm: Term) -> Term:
    return where(y.is_nan(), y, x.equals(0), 0, x * logarithm)


pointwise(
    {
        **{name.lower(): name for name in _SAME_NAME.split()},
        "atan2.default,out": atan2,
        "deg2rad": lambda x: x * (math.pi / 180),
        "rad2deg": lambda x: x * (180 / math.pi),
        "erfc": _erfc,
        "exp2": lambda x: x.constant(2) ** x,
        "expm1": lambda x: call(arithmetic.expm1, x),
        "hypot": lambda x, y: Complex(x, y).size(),
        "ldexp.Tensor": lambda x, y: x.float64() * x.float64().constant(2) ** y.float64(),
        "log10": lambda x: x.float64().log() / math.log(10),
        "log1p": log1p,
        "log2": lambda x: x.float64().log() / math.log(2),  # In float64, so that a power of 2 gives a whole number.
        "logaddexp": lambda x, y: call(arithmetic.log_add_exp, x, y),
        "logaddexp2": lambda x, y: (
            call(arithmetic.log_add_exp, x.float64() * math.log(2), y.float64() * math.log(2)) / math.log(2)
        ),
        "rsqrt": lambda x: node("Reciprocal", x.sqrt()),
        "sinc": lambda x: where(x.equals(0), 1, (x * math.pi).sin() / (x * math.pi)),
        "special_entr": lambda x: where(x < 0, -math.inf, x.equals(0), 0, -x * x.log()),
        "special_spherical_bessel_j0": lambda x: where(x.is_inf(), 0, x.equals(0), 1, x.sin() / x),
        "special_xlog1py.default,self_scalar,other_scalar": lambda x, y: _times_log(x, y, log1p(y)),
        "xlogy.Tensor,Scalar_Self,Scalar_Other": lambda x, y: _times_log(x, y, y.log()),
    }
)


@formula("logit")
def logit(at: Site, x: Term, eps: float | None) -> Term:
    x = at.term(x)
    x = x if eps is None or eps < 0 else where(x < eps, eps, x > 1 - at.term(eps), 1 - at.term(eps), x)
    return (x / (1 - x)).log()


def _scaled_erfc(x: Term) -> Term:
    """erfc(x) * exp(x * x). Far out, where one factor vanishes and the other overflows, it has a series."""
    t = 0.5 / (x * x)
    far = (1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t * (1 - 9 * t * (1 - 11 * t)))))) / (x * math.sqrt(math.pi))
    return where(x > 25, far, _erfc(x) * (x * x).exp())


def _log_ndtr(x: Term) -> Term:
    t = x / math.sqrt(2)
    return where(x < -1, (_scaled_erfc(-t) / 2).log() - t * t, log1p(-_erfc(t) / 2))


def _digamma(x: Term) -> Term:
    return where(x.equals(0), -1 / x, gamma.digamma(x))


def _polygamma(n: Term, x: Term) -> Term:
    order = None if n.known is None else n.known.item()
    if order == 0:
        return _digamma(x)
    return where(_is_pole(x), math.inf * (-1) ** int((order or 0) + 1), gamma.polygamma(n, x))


def _is_pole(x: Term) -> Term:
    return (x <= 0) & x.equals(x.floor())


def _bessel_functions(order: int) -> dict[str, Callable[[Term], Term]]:
    plain = "i0" if order == 0 else "special_i1"
    return {
        f"{plain} special_modified_bessel_i{order}": lambda x: bessel.scaled_i(x, order) * abs(x).exp(),
        f"special_i{order}e": lambda x: bessel.scaled_i(x, order),
        f"special_bessel_j{order}": lambda x: bessel.j(x, order),
        f"special_bessel_y{order}": lambda x: where(x < 0, math.nan, bessel.y(x, order)),
        f"special_modified_bessel_k{order}": lambda x: bessel.scaled_k(x, order) * (-x).exp(),
        f"special_scaled_modified_bessel_k{order}": lambda x: bessel.scaled_k(x, order),
    }


def _polynomial(
    first: Callable[[Term], Term], step: Callable[[Term, Term, Term, Term], Term]
) -> Callable[[Term, Term], Term]:
    """One of a family in which `step(k, x, P(k - 1), P(k))` is P(k + 1), and P(0) is 1."""

    def evaluate(x: Term, degree: Term) -> Term:
        x, n = broadcast(x, call(arithmetic.truncate, degree))

        def advance(i: Term, before: Term, last: Term) -> list[Term]:
            k = i.float64() + 1
            return [last, where(k < n, step(k, x, before, last), last)]

        count = node("Concat", where(abs(n) < math.inf, n, 0).int64().flat(), [1], axis=0).max() - 1
        return where(n >= 1, loop(count, [x.constant(1).expand(x.shape), first(x)], advance)[1], n.equals(0).float64())

    return evaluate


def _chebyshev(kind: str, first: Callable[[Term], Term]) -> dict[str, Callable[[Term, Term], Term]]:
    plain = _polynomial(first, lambda k, x, before, last: 2 * x * last - before)
    return {
        f"chebyshev_polynomial_{kind}": plain,
        f"shifted_chebyshev_polynomial_{kind}": lambda x, n: plain(2 * x - 1, n),
    }


_POLYNOMIALS = {
    **_chebyshev("t", lambda x: x),
    **_chebyshev("u", lambda x: 2 * x),
    **_chebyshev("v", lambda x: 2 * x - 1),
    **_chebyshev("w", lambda x: 2 * x + 1),
    "hermite_polynomial_h": _polynomial(lambda x: 2 * x, lambda k, x, p, q: 2 * x * q - 2 * k * p),
    "hermite_polynomial_he": _polynomial(lambda x: x, lambda k, x, p, q: x * q - k * p),
    "laguerre_polynomial_l": _polynomial(lambda x: 1 - x, lambda k, x, p, q: ((2 * k + 1 - x) * q - k * p) / (k + 1)),
    "legendre_polynomial_p": _polynomial(lambda x: x, lambda k, x, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1)),
}

_IN_FLOAT64: dict[str, Callable[..., Term]] = {
    **_bessel_functions(0),
    **_bessel_functions(1),
    **{f"special_{name}.default,x_scalar,n_scalar": function for name, function in _POLYNOMIALS.items()},
    "digamma": _digamma,
    "erfinv": special.erfinv,
    "igamma": lambda a, x: _incomplete_gamma(a, x, 0),
    "igammac": lambda a, x: _incomplete_gamma(a, x, 1),
    "lgamma": gamma.lgamma,
    "polygamma": _polygamma,
    "special_erfcx": _scaled_erfc,
    "special_log_ndtr": _log_ndtr,
    "special_ndtr": lambda x: _erfc(-x / math.sqrt(2)) / 2,
    "special_ndtri": special.ndtri,
    "special_zeta.default,self_scalar,other_scalar": lambda x, q: where(
        (x > 1) & _is_pole(q), math.inf, gamma.zeta(x, q)
    ),
}


def _incomplete_gamma(a: Term, x: Term, side: int) -> Term:
    """The lower function for side 0, and the upper one for 1."""
    is_undefined = ~(minimum(a, x) >= 0) | maximum(a, x).equals(0) | minimum(a, x).is_inf()
    is_whole, is_nothing = a.equals(0) | x.is_inf(), x.equals(0) | a.is_inf()
    return where(is_undefined, math.nan, is_whole, 1 - side, is_nothing, side, gamma.incomplete_gamma(a, x)[side])


pointwise(
    {patterns: lambda *xs, f=function: f(*(x.float64() for x in xs)) for patterns, function in _IN_FLOAT64.items()}
)
formula("polygamma_")(lambda at, x, n: _polygamma(at.term(n).float64(), x.float64()))
