"""Ops that change, measure, split and join strings."""

from __future__ import annotations

import string

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.dtypes import STRING, as_text
from yobx.builder.lowering import numerals, text
from yobx.builder.lowering.searching import argsort, places_among_equals
from yobx.builder.lowering.segments import count_segments, members, span, splits_of
from yobx.builder.lowering.terms import Term, arange, concat, maximum, minimum, product, stack, vector, where
from yobx.builder.lowering.text import Pieces, append, literal
from yobx.tensorflow.bindings import numpy_dtype
from yobx.tensorflow.ops.common import Op, attribute, formula

_SPACES = list(string.whitespace)


def known_text(x: Term, what: str) -> str:
    if x.known is None:
        raise ConversionError(f"{what} must be known at conversion time")
    return as_text(x.known.item())


@formula("StringLower", "StringUpper")
def convert_case(op: Op, x: Term) -> Term:
    if attribute(op, "encoding"):
        raise ConversionError(
            'with encoding="utf-8" it needs a locale in ONNX; the default, for ASCII letters, converts'
        )
    change = str.lower if op.type == "StringLower" else str.upper
    return text.translate(x, {letter: change(letter) for letter in string.ascii_letters if change(letter) != letter})


@formula("StringLength")
def convert_length(op: Op, x: Term) -> Term:
    return text.length(x, in_bytes=attribute(op, "unit") == "BYTE")


@formula("StringStrip")
def convert_strip(op: Op, x: Term) -> Term:
    pieces = Pieces.whole(x).isolate(_SPACES)
    is_word = text.position_in(pieces.texts, _SPACES) < 0
    is_kept = (pieces.count_so_far(is_word) > 0) & (pieces.count_so_far(is_word, reverse=True) > 0)
    return pieces.only(is_kept).joined(x.count).reshape(x.shape)


@formula("StringJoin")
def convert_join(op: Op, first: Term, *rest: Term) -> Term:
    separator = [literal(first, attribute(op, "separator"))] if attribute(op, "separator") else []
    return append(first, *(part for x in rest for part in (*separator, x)))


@formula("ReduceJoin")
def convert_reduce_join(op: Op, x: Term, chosen: Term) -> Term:
    joined = [axis % x.rank for axis in chosen.known_ints("the axes")]
    others = [axis for axis in range(x.rank) if axis not in joined]
    rows = x.constant(1, "int64") * product([x.size(axis) for axis in others])
    owners = arange(x.count) / maximum(x.count / maximum(rows, 1), 1)
    # The first axis that is named is the first to be joined, so it runs fastest.
    pieces = Pieces(x.transpose(*others, *joined[::-1]).flat(), owners)
    sizes = [1 if axis in joined else x.size(axis) for axis in (range(x.rank) if op.get_attr("keep_dims") else others)]
    return pieces.joined(rows, literal(x, attribute(op, "separator"))).reshape(*sizes)


@formula("UnsortedSegmentJoin")
def convert_segment_join(op: Op, x: Term, ids: Term, count: Term) -> Term:
    rest = x.sizes[ids.rank :]
    width = x.constant(1, "int64") * product(rest)
    owners = (ids.int64().flat()[:, None] * width + arange(width)).flat()
    order = argsort(owners)
    pieces = Pieces(x.flat().take(order), owners.take(order))
    pieces = pieces.only(pieces.count_so_far(~pieces.texts.equals(literal(x, ""))) > 0)  # No separator comes first.
    return pieces.joined(count.int64() * width, literal(x, attribute(op, "separator"))).reshape(count, *rest)


def _as_sparse(pieces: Pieces, x: Term) -> list[Term]:
    along = places_among_equals(pieces.owners)
    return [stack([pieces.owners, along], 1), pieces.texts, vector(x.size(0), span(along))]


def _split_at_any(x: Term, separators: list[str]) -> Pieces:
    pieces = Pieces.whole(x)
    for separator in separators:
        pieces = pieces.split(separator)
    return pieces


@formula("StringSplitV2")
def convert_split(op: Op, x: Term, given: Term) -> list[Term]:
    separator, most = known_text(given, "the separator"), op.get_attr("maxsplit")
    if separator:
        return _as_sparse(Pieces.whole(x).split(separator, most if most > 0 else None), x)
    if most <= 0:
        return _as_sparse(_split_at_any(x, _SPACES).filled(), x)
    pieces = Pieces.whole(x).isolate(_SPACES)
    is_word = text.position_in(pieces.texts, _SPACES) < 0
    words = pieces.count_so_far(is_word)
    counts = count_segments(where(is_word, pieces.owners, -1), x.count)
    counts = where(counts < most, counts, most + 1)  # The rest of the string counts even where it is empty.
    slots = counts.cumsum(exclusive=True).take(pieces.owners) + minimum(words, most + 1) - 1
    owners, _ = members(counts)
    texts = Pieces(pieces.texts, slots).only(is_word | (words > most)).joined(owners.size(0))
    return _as_sparse(Pieces(texts, owners), x)


@formula("StringSplit")
def convert_split_at_characters(op: Op, x: Term, given: Term) -> list[Term]:
    separators = known_text(given, "the delimiter")
    if not separators or not separators.isascii():
        raise ConversionError("it would cut characters into bytes, and ONNX's strings are UTF-8")
    pieces = _split_at_any(x, list(separators))
    is_filled = ~x.equals(literal(x, ""))
    return _as_sparse(pieces.filled() if op.get_attr("skip_empty") else pieces.only(is_filled.take(pieces.owners)), x)


@formula("StringNGrams")
def convert_ngrams(op: Op, words: Term, splits: Term) -> list[Term]:
    starts, lengths, widths = splits.int64()[:-1], (splits[1:] - splits[:-1]).int64(), op.get_attr("ngram_widths")
    asked, separator = op.get_attr("pad_width"), literal(words, attribute(op, "separator"))
    pads = [min(width - 1 if asked < 0 else asked, width - 1) for width in widths]
    # One column for each width, and a last one for a row that is too short for any, where that is to be kept.
    sizes = concat([lengths.constant(widths).expand(lengths.size(0), 1), (lengths + 2 * asked)[:, None]], 1)
    counts = maximum(lengths[:, None] + [2 * pad - width + 1 for pad, width in zip(pads, widths, strict=True)], 0)
    is_short = counts.sum(1).equals(0) & (lengths > 0) & op.get_attr("preserve_short_sequences")
    counts = concat([counts, is_short.int64()[:, None]], 1) * minimum(words.count, 1)  # No words give no padding.
    cells, offsets = members(counts.flat())
    grams, along = members(sizes.flat().take(cells))
    rows, columns = (cells / (len(widths) + 1)).take(grams), (cells % (len(widths) + 1)).take(grams)
    places = offsets.take(grams) + along - lengths.constant([*pads, asked]).take(columns)
    pool = concat([words, literal(words, [attribute(op, "left_pad"), attribute(op, "right_pad")])])
    parts = pool.take(where(places < 0, -2, places >= lengths.take(rows), -1, starts.take(rows) + places))
    return [Pieces(parts, grams).joined(cells.size(0), separator), splits_of(counts.sum(1))]


@formula("StringToNumber")
def convert_to_number(op: Op, x: Term) -> Term:
    dtype = numpy_dtype(op.outputs[0].dtype)
    return numerals.to_float(x) if dtype.kind == "f" else numerals.to_integer(x, dtype)


def is_plain_as_string(op: Op) -> bool:
    """Whether it writes an integer or a boolean, and nothing more. A `fill` of "+" or " " acts without a width."""
    if op.type != "AsString" or not (op.inputs[0].dtype.is_integer or op.inputs[0].dtype in (tf.bool, tf.string)):
        return False
    return op.get_attr("width") < 0 and attribute(op, "fill") not in ("+", " ")


@formula("AsString")
def convert_as_string(op: Op, x: Term) -> Term:
    if op.inputs[0].dtype.is_integer and op.get_attr("width") < 0 and not is_plain_as_string(op):
        is_signed = not op.inputs[0].dtype.is_unsigned
        return append(where((x >= 0) & is_signed, literal(x, attribute(op, "fill")), literal(x, "")), x.cast(STRING))
    if not is_plain_as_string(op):
        raise ConversionError("ONNX cannot format floats or pad as TensorFlow does; integers and booleans convert")
    return where(x, literal(x, "true"), literal(x, "false")) if op.inputs[0].dtype == tf.bool else x.cast(STRING)
