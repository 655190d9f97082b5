"""Sequences of different lengths, stored step by step without padding. The longest sequence comes first.

data          a0 b0 c0 | a1 b1 | a2          padded     a0 b0 c0
batch_sizes       3        2     1                      a1 b1 .
lengths       3 2 1                                     a2 .  .
"""

from __future__ import annotations

from yobx.lowering.terms import Term, arange, where


class Packing:
    """Moves rows between the packed form and the padded one, whose shape is [longest length, batch, ...]."""

    def __init__(self, batch_sizes: Term, batch: Term) -> None:
        self.batch_sizes, self._rows = batch_sizes, arange(batch)
        #: For each step and each sequence, whether the sequence is that long.
        self.is_real = self._rows < batch_sizes[:, None]
        self.lengths = self.is_real.int64().sum(0)

    @classmethod
    def of_lengths(cls, lengths: Term) -> Packing:
        return cls((arange(lengths[0])[:, None] < lengths).int64().sum(1), lengths.size(0))

    def packed(self, padded: Term) -> Term:
        steps, batch, *rest = padded.sizes
        return padded.reshape(steps * batch, *rest).take(self.is_real.flat().nonzero())

    def padded(self, data: Term) -> Term:
        """Returns the padded form. The padding repeats the first row of `data`."""
        return data.take(where(self.is_real, self._starts()[:, None] + self._rows, 0))

    def reversed(self, data: Term) -> Term:
        """Reverses each packed sequence."""
        steps = self.lengths - 1 - arange(self.batch_sizes.size(0))[:, None]
        return data.take(self.packed(self._starts().take(where(self.is_real, steps, 0)) + self._rows))

    def _starts(self) -> Term:
        return self.batch_sizes.cumsum(exclusive=True)
