"""Parses strings as numbers, and makes the model fail on a string that is not one.

A plain Cast would be valid, but ONNX leaves its result undefined for malformed or out-of-range text, and runtimes
differ: onnxruntime reads "1,234" as 1, and fails on a number outside float64's normal range. So a pattern checks each
string first, and numbers outside that range are computed from their digits and exponent.
"""

from __future__ import annotations

import numpy as np

from yobx.builder.dtypes import DType
from yobx.lowering.checks import require
from yobx.lowering.terms import Term, call, where
from yobx.lowering.text import Pieces, literal, matches

_SPACE = r"[\s\v]*"
_DECIMAL = r"([0-9]+\.?[0-9]*|\.[0-9]+)"
_HEXADECIMAL = r"0x([0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)(p[+-]?[0-9]+)?"
_FLOAT = rf"[+-]?({_DECIMAL}(e[+-]?[0-9]+)?|{_HEXADECIMAL}|inf|infinity|nan|nan\([0-9a-z_]*\))"
_WITH_LONG_EXPONENT = rf"(?i){_SPACE}[+-]?{_DECIMAL}e[+-]?[0-9]{{3,}}{_SPACE}"
_FLOAT64 = np.finfo(np.float64)


def to_integer(x: Term, dtype: DType) -> Term:
    """Returns int64, or uint64 for an unsigned `dtype`. The model fails on a number that does not fit `dtype`.

    For a 64-bit `dtype`, the range is left to the Cast.
    """
    is_signed = dtype.kind == "i"
    wide = _checked(x, "[+-]?[0-9]+" if is_signed else r"\+?[0-9]+").cast(np.int64 if is_signed else np.uint64)
    if dtype.itemsize == 8:
        return wide
    return call(require, wide, wide.cast(dtype).cast(wide.dtype).equals(wide), f"a number must fit {dtype.name}")


def to_float(x: Term) -> Term:
    """Returns float64. A subnormal result is correct to within one rounding."""
    texts = _checked(x, _FLOAT).flat()
    has_long_exponent = matches(texts, _WITH_LONG_EXPONENT)
    parts = Pieces.whole(where(has_long_exponent, texts, literal(x, "1e0"))).split("e").split("E").texts.float64()
    digits, exponent = parts[0::2], parts[1::2].clip(-600, 600)
    half = (exponent / 2).floor()  # The power is applied in two halves, since 10 ** exponent alone may overflow.
    ten = digits.constant(10)
    scaled = digits * ten**half * ten ** (exponent - half)
    # The largest float64 must not count as an overflow, though `scaled` may round up to infinity.
    just_below = abs(digits * (1 - 4 * _FLOAT64.eps)) * ten**half * ten ** (exponent - half)
    is_normal = (just_below >= _FLOAT64.smallest_normal) & (just_below <= _FLOAT64.max)
    return where(~is_normal, scaled, where(is_normal, texts, literal(x, "0")).float64()).reshape(x.shape)


def _checked(x: Term, pattern: str) -> Term:
    """Returns a copy of `x` that fails unless each string matches `pattern`, ignoring case and outer white space."""
    return call(require, x, matches(x, f"(?i){_SPACE}{pattern}{_SPACE}"), "a text must be a number")
