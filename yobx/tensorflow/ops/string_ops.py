"""Ops that change, measure, split and join strings."""

from __future__ import annotations

import string

import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.dtypes import STRING, as_text
from yobx.lowering import string_to_number, text
from yobx.lowering.segments import count_segments, segment_count, segment_ids_and_positions, splits_of
from yobx.lowering.sort_search import argsort, rank_among_equals
from yobx.lowering.terms import Term, arange, concat, maximum, minimum, product, stack, vector, where
from yobx.lowering.text import Pieces, append, literal
from yobx.tensorflow.ops.common import Op, attribute, formula
from yobx.tensorflow.translation.bindings import numpy_dtype

_SPACES = list(string.whitespace)
#: With one of these as its `fill`, AsString acts like printf: it writes the flag before each non-negative number of a
#: signed dtype, even without a width.
_SIGN_FLAGS = ("+", " ")


def known_text(x: Term, what: str) -> str:
    """Returns the text of a constant string scalar. `what` names the input in the error if it is not constant."""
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
def convert_reduce_join(op: Op, x: Term, given_axes: Term) -> Term:
    joined = [axis % x.rank for axis in given_axes.known_ints("the axes")]
    others = [axis for axis in range(x.rank) if axis not in joined]
    rows = x.constant(1, "int64") * product([x.size(axis) for axis in others])
    owners = arange(x.count) / maximum(x.count / maximum(rows, 1), 1)
    # TensorFlow joins the first of the given axes first, so that axis must vary fastest.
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
    # TensorFlow writes no separator while a result is still empty, so leading empty strings are dropped.
    pieces = pieces.only(pieces.count_so_far(~pieces.texts.equals(literal(x, ""))) > 0)
    return pieces.joined(count.int64() * width, literal(x, attribute(op, "separator"))).reshape(count, *rest)


def _as_sparse(pieces: Pieces, x: Term) -> list[Term]:
    """Returns the indices, values and shape of a sparse tensor with one row of pieces for each string of `x`."""
    columns = rank_among_equals(pieces.owners)
    return [stack([pieces.owners, columns], 1), pieces.texts, vector(x.size(0), segment_count(columns))]


def _split_at_any(x: Term, separators: list[str]) -> Pieces:
    pieces = Pieces.whole(x)
    for separator in separators:
        pieces = pieces.split(separator)
    return pieces


@formula("StringSplitV2")
def convert_split(op: Op, x: Term, given: Term) -> list[Term]:
    separator, max_splits = known_text(given, "the separator"), op.get_attr("maxsplit")
    if separator:
        return _as_sparse(Pieces.whole(x).split(separator, max_splits if max_splits > 0 else None), x)
    if max_splits <= 0:
        return _as_sparse(_split_at_any(x, _SPACES).filled(), x)
    pieces = Pieces.whole(x).isolate(_SPACES)
    is_word = text.position_in(pieces.texts, _SPACES) < 0
    words = pieces.count_so_far(is_word)
    counts = count_segments(where(is_word, pieces.owners, -1), x.count)
    # After the last split, the rest of the string is a piece even if it is empty.
    counts = where(counts < max_splits, counts, max_splits + 1)
    slots = counts.cumsum(exclusive=True).take(pieces.owners) + minimum(words, max_splits + 1) - 1
    owners, _ = segment_ids_and_positions(counts)
    texts = Pieces(pieces.texts, slots).only(is_word | (words > max_splits)).joined(owners.size(0))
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
    starts, lengths = splits.int64()[:-1], (splits[1:] - splits[:-1]).int64()
    widths, pad_width = op.get_attr("ngram_widths"), op.get_attr("pad_width")
    separator = literal(words, attribute(op, "separator"))
    pads = [min(width - 1 if pad_width < 0 else pad_width, width - 1) for width in widths]
    # `sizes` holds the words in an n-gram, and `counts` the number of n-grams, for each row and each width. Their last
    # column is for the single n-gram of a row that is too short for every width, if such rows are preserved.
    sizes = concat([lengths.constant(widths).expand(lengths.size(0), 1), (lengths + 2 * pad_width)[:, None]], 1)
    counts = maximum(lengths[:, None] + [2 * pad - width + 1 for pad, width in zip(pads, widths, strict=True)], 0)
    is_short = counts.sum(1).equals(0) & (lengths > 0) & op.get_attr("preserve_short_sequences")
    # An input without any words gives no n-grams, not even those of padding alone.
    counts = concat([counts, is_short.int64()[:, None]], 1) * minimum(words.count, 1)
    cells, offsets = segment_ids_and_positions(counts.flat())
    grams, along = segment_ids_and_positions(sizes.flat().take(cells))
    rows, columns = (cells / (len(widths) + 1)).take(grams), (cells % (len(widths) + 1)).take(grams)
    word_indices = offsets.take(grams) + along - lengths.constant([*pads, pad_width]).take(columns)
    words_and_pads = concat([words, literal(words, [attribute(op, "left_pad"), attribute(op, "right_pad")])])
    picks = where(word_indices < 0, -2, word_indices >= lengths.take(rows), -1, starts.take(rows) + word_indices)
    parts = words_and_pads.take(picks)
    return [Pieces(parts, grams).joined(cells.size(0), separator), splits_of(counts.sum(1))]


@formula("StringToNumber")
def convert_to_number(op: Op, x: Term) -> Term:
    dtype = numpy_dtype(op.outputs[0].dtype)
    return string_to_number.to_float(x) if dtype.kind == "f" else string_to_number.to_integer(x, dtype)


def is_plain_as_string(op: Op) -> bool:
    """Whether the op is an AsString that writes an integer or a boolean with no padding and no added sign."""
    if op.type != "AsString" or not (op.inputs[0].dtype.is_integer or op.inputs[0].dtype in (tf.bool, tf.string)):
        return False
    return op.get_attr("width") < 0 and attribute(op, "fill") not in _SIGN_FLAGS


@formula("AsString")
def convert_as_string(op: Op, x: Term) -> Term:
    dtype, fill = op.inputs[0].dtype, attribute(op, "fill")
    if dtype.is_integer and op.get_attr("width") < 0 and fill in _SIGN_FLAGS:
        has_flag = (x >= 0) & (not dtype.is_unsigned)
        return append(where(has_flag, literal(x, fill), literal(x, "")), x.cast(STRING))
    if not is_plain_as_string(op):
        raise ConversionError("ONNX cannot format floats or pad as TensorFlow does; integers and booleans convert")
    return where(x, literal(x, "true"), literal(x, "false")) if op.inputs[0].dtype == tf.bool else x.cast(STRING)
