"""String functions, built from ONNX's StringSplit, StringConcat and RegexFullMatch.

Unlike StringNormalizer, these operators do not depend on a locale.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from yobx.builder.dtypes import STRING
from yobx.lowering.iteration import loop
from yobx.lowering.segments import scatter, segment_ids_and_positions, splits_of
from yobx.lowering.sort_search import rank_among_equals, search_sorted
from yobx.lowering.terms import Term, arange, concat, node, nodes, where

#: These are coprime, so the remainders by them identify any length below their product, 1.8e9.
_MODULI = (16, 17, 19, 21, 23, 25, 29)


def literal(like: Term, text: str | list[str]) -> Term:
    """Returns a string constant in the graph of `like`."""
    return like.constant(np.array(text, object), STRING)


def append(*parts: Term) -> Term:
    """Concatenates strings elementwise."""
    return parts[0] if len(parts) == 1 else node("StringConcat", append(*parts[:-1]), parts[-1])


def matches(x: Term, pattern: str) -> Term:
    """Whether each string as a whole matches an RE2 pattern."""
    return node("RegexFullMatch", x, pattern=pattern)


def position_in(x: Term, keys: list[str]) -> Term:
    """Returns the index in `keys` of each string of a vector, or -1 for a string that is not among them."""
    attributes = {"keys_strings": keys, "values_int64s": np.arange(len(keys)), "default_int64": -1}
    places = node("LabelEncoder", x, domain="ai.onnx.ml", **attributes)
    x.g.annotate(places.name, dtype=np.int64, shape=[None])
    return places


def length(x: Term, in_bytes: bool) -> Term:
    """Returns the length of each string, in bytes or in characters.

    ONNX has no such operator, but a pattern can test whether a length is a multiple of a number. Testing each amount
    of padding gives the length's remainder, and the Chinese remainder theorem gives the length from several of those.
    """
    unit = r"\C" if in_bytes else "."
    span = math.prod(_MODULI)
    total = x.constant(0, np.int64)
    for modulus in _MODULI:
        padded = append(x.flat()[:, None], literal(x, ["x" * (-rest % modulus) for rest in range(modulus)]))
        remainder = matches(padded, f"(?s)(?:{unit}{{{modulus}}})*").cast(np.int32).argmax(1)
        total = total + remainder * (span // modulus * pow(span // modulus, -1, modulus))
    return (total % span).reshape(x.shape)


class Pieces(NamedTuple):
    """Strings that are cut into pieces, with the pieces of all strings in one vector."""

    texts: Term
    #: The index of the string that each piece belongs to. These indices are in ascending order.
    owners: Term

    @staticmethod
    def whole(x: Term) -> Pieces:
        """Returns each string of `x` as a single piece."""
        return Pieces(x.flat(), arange(x.count))

    def only(self, wanted: Term) -> Pieces:
        """Keeps the pieces for which `wanted` is true."""
        places = wanted.nonzero()
        return Pieces(self.texts.take(places), self.owners.take(places))

    def filled(self) -> Pieces:
        """Drops the empty pieces."""
        return self.only(~self.texts.equals(literal(self.texts, "")))

    def is_first(self) -> Term:
        """Whether each piece is the first of its string."""
        return ~self.owners.equals(concat([[-1], self.owners])[:-1])

    def is_last(self) -> Term:
        """Whether each piece is the last of its string."""
        return ~self.owners.equals(concat([self.owners, [-1]])[1:])

    def count_so_far(self, holds: Term, reverse: bool = False) -> Term:
        """Counts, within each string, the pieces for which `holds` is true, up to and including each piece.

        With `reverse`, the count starts at the end of the string.
        """
        totals, indices = splits_of(holds), arange(holds.size(0))
        edge = totals.take(search_sorted(self.owners, self.owners, right=reverse))
        return edge - totals.take(indices) if reverse else totals.take(indices + 1) - edge

    def split(self, separator: str, most_splits: int | None = None) -> Pieces:
        """Splits each piece as Python's `str.split` does. An empty string gives one empty piece."""
        table, counts = self._table(separator, most_splits)
        rows, columns = segment_ids_and_positions(where(counts > 0, counts, 1))
        return Pieces(table.flat().take(rows * table.size(1) + columns), self.owners.take(rows))

    def isolate(self, separators: Iterable[str]) -> Pieces:
        """Cuts before and after each of `separators`, which become pieces of their own. Empty pieces are dropped."""
        pieces = self
        for separator in separators:
            table, counts = pieces._table(separator, None)
            marks = where(arange(table.size(1)) + 1 < counts[:, None], literal(table, separator), literal(table, ""))
            interleaved = concat([table[..., None], marks[..., None]], 2).flat()
            places = (~interleaved.equals(literal(table, ""))).nonzero()
            pieces = Pieces(interleaved.take(places), pieces.owners.take(places / (2 * table.size(1))))
        return pieces

    def _table(self, separator: str, most_splits: int | None) -> tuple[Term, Term]:
        """Returns StringSplit's results: a padded row of parts for each piece, and the number of parts in each row."""
        # One extra piece, dropped again below, keeps the table from being empty.
        extended = concat([self.texts, literal(self.texts, [separator])])
        table, counts = nodes("StringSplit", 2, extended, delimiter=separator, maxsplit=most_splits)
        table.g.annotate(table.name, shape=[None, None])
        return table[:-1], counts[:-1]

    def joined(self, count: Term, separator: Term | None = None) -> Term:
        """Joins the pieces back into a vector of `count` strings. Each round of a loop joins neighbours in pairs."""
        texts = self.texts if separator is None else where(self.is_first(), self.texts, append(separator, self.texts))

        def join_pairs(i: Term, texts: Term, owners: Term, positions: Term) -> list[Term]:
            left = (positions % 2).equals(0).nonzero()
            blank = literal(texts, [""])
            has_right = concat([positions, [0]]).take(left + 1) > 0
            right = where(has_right, concat([texts, blank]).take(left + 1), blank)
            return [append(texts.take(left), right), owners.take(left), positions.take(left) / 2]

        def has_pairs(texts: Term, owners: Term, positions: Term) -> Term:
            return (positions > 0).any()

        start = [texts, self.owners, rank_among_equals(self.owners)]
        texts, owners, _ = loop(None, start, join_pairs, as_long_as=has_pairs, resizes=True)
        return scatter(texts.zeros(count), owners, texts, may_repeat=False)


def translate(x: Term, replacements: Mapping[str, str]) -> Term:
    """Replaces single characters, as Python's `str.translate` does."""
    texts, owners = Pieces.whole(x).isolate(replacements)
    places = position_in(texts, list(replacements))
    texts = where(places < 0, texts, literal(x, list(replacements.values())).take(places))
    return Pieces(texts, owners).joined(x.count).reshape(x.shape)
