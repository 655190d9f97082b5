import numpy as np
import tensorflow as tf

from tests.support import SPECIAL, floats
from tests.tensorflow.oracle import Case, every_way, unary

M, S = tf.math, tf.math.special
WIDE = np.r_[np.geomspace(1e-12, 300, 120), np.linspace(0.01, 12, 150)]
BOTH = np.r_[WIDE, -WIDE[WIDE < 30]]
NAN = np.array([np.nan, 0.0, 1.0, 2.0])


def in_both_precisions(name, function, *feeds, rtol=1e-12, atol=1e-14, **options):
    """Cephes, which TensorFlow follows, is less exact in float32 than one rounding."""
    single = [[np.float32(x) for x in feed] for feed in feeds]
    double = [[np.float64(x) for x in feed] for feed in feeds]
    return {
        name: Case(function, single, 2e-5, 2e-6, **options),
        f"{name}_float64": Case(function, double, rtol, atol, **options),
    }


def grid(*axes):
    return [x.ravel() for x in np.meshgrid(*axes)]


def each(*functions):
    return lambda *xs: [function(*xs) for function in functions]


UNIT = np.r_[np.linspace(0, 1, 101), np.geomspace(1e-30, 0.1, 40), 1 - np.geomspace(1e-7, 0.1, 20), -0.1, 1.5, np.nan]
SHAPES = [0.05, 0.5, 1, 2.5, 9, 14]
PAIRS = grid(SPECIAL[np.abs(SPECIAL) != 1e-8], SPECIAL)

test_special_functions = every_way(
    {
        **in_both_precisions("lgamma", M.lgamma, [BOTH], [np.r_[SPECIAL, 1e30, -3]], atol=2e-14),
        **in_both_precisions(
            "digamma", M.digamma, [np.r_[WIDE, -0.3, -1.75, -20.4]], [np.r_[NAN, -2, np.inf]], needs_new_tensorflow=True
        ),
        **in_both_precisions("ndtri", M.ndtri, [UNIT], [UNIT[:0]]),
        **in_both_precisions("erfinv", M.erfinv, [np.linspace(-1, 1, 201)], [np.r_[NAN, -3]]),
        **in_both_precisions("zeta", M.zeta, grid([0.5, 1, 1.2, 2, 3, 7.5], [0.3, 1, 40, -2, -2.25]), [NAN, NAN]),
        **in_both_precisions("polygamma", M.polygamma, grid([0, 1, 2, 5, 1.5], [0.2, 1, 7, 90, -1.3]), [NAN, NAN + 1]),
        **in_both_precisions(
            "incomplete_gamma", each(M.igamma, M.igammac), grid(SHAPES, [0, 1e-3, 0.7, 3, 12, 40, np.inf]), [NAN, NAN]
        ),
        **in_both_precisions(
            "betainc",
            M.betainc,
            grid(SHAPES, SHAPES, [0, 0.02, 0.5, 0.9, 1]),
            grid(*[[-1, *NAN]] * 3),
            needs_new_tensorflow=True,
        ),
        **in_both_precisions(
            "bessel_i", each(S.bessel_i0, S.bessel_i0e, S.bessel_i1, S.bessel_i1e), [BOTH[BOTH < 80]], [NAN]
        ),
        **in_both_precisions("bessel_k", each(S.bessel_k0, S.bessel_k0e, S.bessel_k1, S.bessel_k1e), [WIDE], [NAN]),
        **in_both_precisions("bessel_j", each(S.bessel_j0, S.bessel_j1), [WIDE[WIDE < 50]], [NAN]),
        **in_both_precisions("bessel_y", each(S.bessel_y0, S.bessel_y1), [WIDE[WIDE < 50]], [np.r_[NAN, -1]]),
        **in_both_precisions("dawson", S.dawsn, [BOTH], [NAN]),
        **in_both_precisions("fresnel", each(S.fresnel_cos, S.fresnel_sin), [BOTH[np.abs(BOTH) < 12]], [NAN]),
        **in_both_precisions("expint", S.expint, [WIDE[WIDE < 80]], [np.r_[NAN, -1]], needs_guards=True),
        **in_both_precisions("spence", S.spence, [WIDE], [np.r_[NAN, -1]]),
        **in_both_precisions("atan2", M.atan2, PAIRS, [floats(50), floats(50, seed=1)]),
        "nearly_neutral_scalars": unary(
            lambda x: (-(x + 1e-60), -(x - 1e-60), -(x * (1 + 1e-10)), -(x / (1 + 1e-10))),
            np.float64([0, 3]),
            rtol=1e-15,
            atol=0,
            needs_guards=True,
        ),
        "scaled_product": unary(lambda x: x @ x * 0.123456789012, floats(2, 2, dtype=np.float64), rtol=1e-14, atol=0),
        "zero_shields": Case(each(M.xlogy, M.xlog1py, M.xdivy), [PAIRS, [floats(5), floats(5, seed=1)]]),
        "half_precision": unary(each(M.lgamma, M.digamma), floats(9, low=0.1, dtype=np.float16), rtol=2e-3, atol=2e-3),
    }
)
