"""Special functions: Bessel, gamma, zeta and their relatives. Most are computed in float64."""

from __future__ import annotations

import math
from collections.abc import Callable

from yobx.builder.dtypes import FLOAT64
from yobx.lowering import arithmetic, bessel, gamma, special
from yobx.lowering.complex_numbers import atan2
from yobx.lowering.terms import Term, call, in_float64, where
from yobx.tensorflow.ops.common import register_formulas


def _bessel_functions(order: int) -> dict[str, Callable[[Term], Term]]:
    return {
        f"BesselI{order}": lambda x: bessel.i(x, order),
        f"BesselI{order}e": lambda x: bessel.scaled_i(x, order),
        f"BesselJ{order}": lambda x: bessel.j(x, order),
        f"BesselK{order}": lambda x: bessel.k(x, order),
        f"BesselK{order}e": lambda x: bessel.scaled_k(x, order),
    }


def _bessel_y1(x: Term) -> Term:
    """Returns the Bessel function Y1, with the NaN that TensorFlow gives at zero in float32."""
    y = bessel.y(x.float64(), 1)
    return y if x.dtype == FLOAT64 else where(x.equals(0), math.nan, y)


_FUNCTIONS: dict[str, Callable[..., Term]] = {
    **_bessel_functions(0),
    **_bessel_functions(1),
    "BesselY0": lambda x: bessel.y(x, 0),
    "Betainc": gamma.incomplete_beta,
    "Dawsn": special.dawson,
    "Digamma": gamma.digamma,
    "Erfinv": special.erfinv,
    "Expint": special.exponential_integral,
    "FresnelCos": lambda x: special.fresnel(x)[0],
    "FresnelSin": lambda x: special.fresnel(x)[1],
    "Igamma": lambda a, x: where(x.equals(0), 0, gamma.incomplete_gamma(a, x)[0]),
    "Igammac": lambda a, x: gamma.incomplete_gamma(a, x)[1],
    "Lgamma": gamma.lgamma,
    "Ndtri": special.ndtri,
    "Polygamma": gamma.polygamma,
    "Spence": special.spence,
    "Zeta": gamma.zeta,
}

register_formulas(
    {
        **{op_type: in_float64(function) for op_type, function in _FUNCTIONS.items()},
        "Atan2": lambda y, x: atan2(y, x),
        "BesselY1": _bessel_y1,
        "Xdivy": lambda x, y: where(x.equals(0), 0, x / y),
        "Xlog1py": lambda x, y: where(x.equals(0), 0, x * call(arithmetic.log1p, y)),
        "Xlogy": lambda x, y: where(x.equals(0), 0, x * y.log()),
    }
)
