"""Strings, from the three operators that ONNX has for them: split, concatenate and match.

None of it depends on a locale, as StringNormalizer does.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from yobx.builder.dtypes import STRING
from yobx.builder.lowering.iteration import loop
from yobx.builder.lowering.searching import places_among_equals, search_sorted
from yobx.builder.lowering.segments import members, scatter, splits_of
from yobx.builder.lowering.terms import Term, arange, concat, node, nodes, where

#: Coprime. Their product, 1.8e9, bounds the lengths that their remainders tell apart.
_MODULI = (16, 17, 19, 21, 23, 25, 29)


def literal(like: Term, text: str | list[str]) -> Term:
    return like.constant(np.array(text, object), STRING)


def append(*parts: Term) -> Term:
    return parts[0] if len(parts) == 1 else node("StringConcat", append(*parts[:-1]), parts[-1])


def matches(x: Term, pattern: str) -> Term:
    return node("RegexFullMatch", x, pattern=pattern)


def position_in(x: Term, keys: list[str]) -> Term:
    """For a vector of strings, each one's place among `keys`, or -1."""
    listed = {"keys_strings": keys, "values_int64s": np.arange(len(keys)), "default_int64": -1}
    places = node("LabelEncoder", x, domain="ai.onnx.ml", **listed)
    x.g.annotate(places.name, dtype=np.int64, shape=[None])
    return places


def length(x: Term, in_bytes: bool) -> Term:
    """A pattern can tell how much must be added to make a length a multiple, and those remainders fix it."""
    unit, span = r"\C" if in_bytes else ".", math.prod(_MODULI)
    total = x.constant(0, np.int64)
    for modulus in _MODULI:
        padded = append(x.flat()[:, None], literal(x, ["x" * (-rest % modulus) for rest in range(modulus)]))
        remainder = matches(padded, f"(?s)(?:{unit}{{{modulus}}})*").cast(np.uint8).argmax(1)
        total = total + remainder * (span // modulus * pow(span // modulus, -1, modulus))
    return (total % span).reshape(x.shape)


class Pieces(NamedTuple):
    """Strings in parts."""

    texts: Term
    #: The string that each belongs to, in ascending order.
    owners: Term

    @staticmethod
    def whole(x: Term) -> Pieces:
        return Pieces(x.flat(), arange(x.count))

    def only(self, wanted: Term) -> Pieces:
        places = wanted.nonzero()
        return Pieces(self.texts.take(places), self.owners.take(places))

    def filled(self) -> Pieces:
        return self.only(~self.texts.equals(literal(self.texts, "")))

    def is_first(self) -> Term:
        return ~self.owners.equals(concat([[-1], self.owners])[:-1])

    def is_last(self) -> Term:
        return ~self.owners.equals(concat([self.owners, [-1]])[1:])

    def count_so_far(self, holds: Term, reverse: bool = False) -> Term:
        """For each piece, how many `holds` is true of, from its string's start or end up to itself."""
        totals, own = splits_of(holds), arange(holds.size(0))
        edge = totals.take(search_sorted(self.owners, self.owners, right=reverse))
        return edge - totals.take(own) if reverse else totals.take(own + 1) - edge

    def split(self, separator: str, most_splits: int | None = None) -> Pieces:
        """As Python's `split`: an empty string gives one empty piece."""
        table, counts = self._table(separator, most_splits)
        rows, columns = members(where(counts > 0, counts, 1))
        return Pieces(table.flat().take(rows * table.size(1) + columns), self.owners.take(rows))

    def isolate(self, separators: Iterable[str]) -> Pieces:
        """Cuts before and after each of `separators`, so that they become pieces of their own. None is empty."""
        pieces = self
        for separator in separators:
            table, counts = pieces._table(separator, None)
            marks = where(arange(table.size(1)) + 1 < counts[:, None], literal(table, separator), literal(table, ""))
            woven = concat([table[..., None], marks[..., None]], 2).flat()
            places = (~woven.equals(literal(table, ""))).nonzero()
            pieces = Pieces(woven.take(places), pieces.owners.take(places / (2 * table.size(1))))
        return pieces

    def _table(self, separator: str, most_splits: int | None) -> tuple[Term, Term]:
        """One row of parts for each piece, and how many each has. A spare piece keeps the table from being empty."""
        spare = concat([self.texts, literal(self.texts, [separator])])
        table, counts = nodes("StringSplit", 2, spare, delimiter=separator, maxsplit=most_splits)
        table.g.annotate(table.name, shape=[None, None])
        return table[:-1], counts[:-1]

    def joined(self, count: Term, separator: Term | None = None) -> Term:
        """The `count` strings. Each round joins neighbours in pairs."""
        texts = self.texts if separator is None else where(self.is_first(), self.texts, append(separator, self.texts))

        def halve(i: Term, texts: Term, owners: Term, positions: Term) -> list[Term]:
            left, blank = (positions % 2).equals(0).nonzero(), literal(texts, [""])
            has_right = concat([positions, [0]]).take(left + 1) > 0
            right = where(has_right, concat([texts, blank]).take(left + 1), blank)
            return [append(texts.take(left), right), owners.take(left), positions.take(left) / 2]

        start = [texts, self.owners, places_among_equals(self.owners)]
        texts, owners, _ = loop(None, start, halve, as_long_as=lambda t, o, p: (p > 0).any(), resizes=True)
        return scatter(texts.zeros(count), owners, texts, may_repeat=False)


def translate(x: Term, replacements: Mapping[str, str]) -> Term:
    """Replaces single characters."""
    texts, owners = Pieces.whole(x).isolate(replacements)
    places = position_in(texts, list(replacements))
    texts = where(places < 0, texts, literal(x, list(replacements.values())).take(places))
    return Pieces(texts, owners).joined(x.count).reshape(x.shape)
