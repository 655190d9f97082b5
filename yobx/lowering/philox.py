"""Philox4x32-10, the counter-based generator behind TensorFlow's random ops, in integer arithmetic.

The generator maps a 64-bit key and a 128-bit counter to a block of four random 32-bit words. No block depends on
another, so a whole tensor of blocks is computed at once. See Salmon et al., "Parallel random numbers: as easy as
1, 2, 3" (2011).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from yobx.lowering.bits import digits, shift_left, shift_right
from yobx.lowering.iteration import loop
from yobx.lowering.terms import Term, arange, concat, stack

_ROUNDS = 10
#: The multipliers of the counter's words 2 and 0, in that order.
_MULTIPLIERS = np.array([[0xCD9E8D57], [0xD2511F53]], np.uint64)
#: What each round adds to the two words of the key.
_KEY_STEPS = np.arange(_ROUNDS, dtype=np.uint64)[:, None] * np.array([0x9E3779B9, 0xBB67AE85], np.uint64)
_SCRAMBLING_KEY = [0x3EC8F720, 0x02461E29]


def to_words(x: Term) -> Term:
    """Splits each integer of a vector into two 32-bit words, the low word first. Narrow integers become int64 first."""
    return digits(x.int64(), 32).flat().cast(np.uint32)


def from_words(words: Term) -> Term:
    """Joins each pair of 32-bit words of a vector into a uint64. The low word comes first."""
    wide = words.cast(np.uint64)
    return wide[0::2] + shift_left(wide[1::2], 32)


class Philox(NamedTuple):
    """One stream of random words. `key` holds two uint32 words and `counter` four, the lowest first."""

    key: Term
    counter: Term

    @classmethod
    def from_seed(cls, seed: Term) -> Philox:
        """Scrambles two integers into a key and a counter, so that similar seeds give unrelated streams."""
        mixed = cls(seed.constant(_SCRAMBLING_KEY, np.uint32), to_words(seed)).words(seed.constant(4, np.int64))
        return cls(mixed[:2], concat([[0, 0], mixed[2:]]))

    @classmethod
    def from_xla_state(cls, words: Term) -> Philox:
        """Reads the state of XLA's `rng_bit_generator`. If it has only four words, the key also ends the counter."""
        return cls(words[:2], concat([words[2:], words[:2]])[:4])

    def skipped(self, blocks: Term) -> Philox:
        """Returns the stream that starts this many blocks later."""
        return Philox(self.key, stack(self._counters(blocks)))

    def words(self, count: Term) -> Term:
        """Returns the first `count` words of the stream."""
        return self.blocks(arange((count + 3) / 4))[:count]

    def blocks(self, offsets: Term) -> Term:
        """Returns the four words of the block at each of `offsets`, joined into one uint32 vector."""
        keys = (self.key.cast(np.uint64) + _KEY_STEPS).cast(np.uint32)[..., None]

        def mix(round_index: Term, even: Term, odd: Term) -> list[Term]:
            products = even.take([1, 0]).cast(np.uint64) * _MULTIPLIERS
            high, low = shift_right(products, 32).cast(np.uint32), products.cast(np.uint32)
            return [high ^ odd ^ keys.take(round_index), low]

        # A Loop keeps the file small. It also stops onnxruntime from folding a large constant draw when it loads the
        # file, for which it would hold the values of all rounds in memory together.
        counters = self._counters(offsets)
        even, odd = loop(_ROUNDS, [stack(counters[0::2]), stack(counters[1::2])], mix)
        return stack([even, odd], 1).reshape(4, offsets.size(0)).T.flat()

    def _counters(self, offsets: Term) -> list[Term]:
        """Returns the four words of the counter plus each offset. The sums are in uint64, where none overflows."""
        counter, offsets = self.counter.cast(np.uint64), offsets.cast(np.uint64)
        sums = [counter[0] + offsets % 2**32]
        # Only the low word of this carry counts, so that an offset near 2**64 steps back, as TensorFlow's does.
        sums.append(counter[1] + (shift_right(offsets, 32) + shift_right(sums[0], 32)) % 2**32)
        for index in (2, 3):
            sums.append(counter[index] + shift_right(sums[-1], 32))
        return [total.cast(np.uint32) for total in sums]
