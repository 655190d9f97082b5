"""Threefry2x32-20, a counter-based generator from the same paper as `philox`, in integer arithmetic."""

from __future__ import annotations

import numpy as np

from yobx.lowering.bits import shift_left, shift_right
from yobx.lowering.terms import Term, stack

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def threefry(key: Term, counters: Term) -> Term:
    """Returns two uint32 words for each of a vector of uint64 `counters`, as one vector. `key` holds two words."""
    keys = [key[0], key[1], key[0] ^ key[1] ^ _PARITY]
    low, high = counters.cast(np.uint32) + keys[0], shift_right(counters, 32).cast(np.uint32) + keys[1]
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            low = low + high
            high = (shift_left(high, distance) | shift_right(high, 32 - distance)) ^ low
        low, high = low + keys[group % 3], high + (keys[(group + 1) % 3] + group)
    return stack([low, high], 1).flat()
