"""FarmHash's Fingerprint64 of short keys, in integer arithmetic."""

from __future__ import annotations

from typing import Any

import numpy as np

from yobx.lowering.bits import from_digits, shift_left, shift_right
from yobx.lowering.terms import Term, where

#: The most bytes that a key may have.
LONGEST_KEY = 20
_K0, _K1, _K2 = map(np.uint64, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_UINT64 = np.dtype(np.uint64)


def mix(x: Term) -> Term:
    return x ^ shift_right(x, 47)


def _rotate(x: Term, bits: int) -> Term:
    return shift_right(x, bits) + shift_left(x, 64 - bits)


def fingerprint(characters: Term, count: Term) -> Term:
    """Computes the hash of the last `count` bytes in each row of `characters`, which has `LONGEST_KEY` columns."""

    def fetch(start: Any, width: int) -> Term:
        """Reads `width` bytes from the offset `start` of each text, as a little-endian integer."""
        indices = ((LONGEST_KEY - count + start)[:, None] + np.arange(8)).clip(0, LONGEST_KEY - 1)
        return from_digits(characters.pick(indices, 1) * (np.arange(8) < width).astype(np.int64), 8, _UINT64)

    def finish(u: Term, v: Term) -> Term:
        return mix((v ^ mix((u ^ v) * factor)) * factor) * factor

    length = count.cast(_UINT64)
    factor = length * 2 + _K2
    tiny = mix(((fetch(0, 1) + fetch(count / 2, 1) * 256) * _K2) ^ ((length + fetch(count - 1, 1) * 4) * _K0)) * _K2
    short = finish(length + fetch(0, 4) * 8, fetch(count - 4, 4))
    a, b = fetch(0, 8) + _K2, fetch(count - 8, 8)
    middle = finish(_rotate(b, 37) * factor + a, (_rotate(a, 25) + b) * factor)
    a, b, c, d = fetch(0, 8) * _K1, fetch(8, 8), fetch(count - 8, 8) * factor, fetch(count - 16, 8) * _K2
    long = finish(_rotate(a + b, 43) + _rotate(c, 30) + d, a + _rotate(b + _K2, 18) + c)
    return where(count < 4, tiny, count < 8, short, count <= 16, middle, long)
