"""Ops with regular expressions.

ONNX can match a pattern but cannot replace one. A replacement therefore converts only if splitting at fixed strings can
find its matches.
"""

from __future__ import annotations

import re
import sys
from functools import cache

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.lowering import text
from yobx.lowering.segments import segment_ids_and_positions
from yobx.lowering.terms import Term, concat, where
from yobx.lowering.text import Pieces, append, literal
from yobx.tensorflow.ops.common import Op, attribute, formula
from yobx.tensorflow.ops.string_ops import known_text

_LITERAL = r"(?:\\[^\w]|\\[tnrf]|[^\\^$.|?*+()[\]{}])"
_CLASS = rf"{_LITERAL}|\.|\\[dDsSwW]|\\[pP](?:\w|\{{\^?\w+\}})|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\\\]])*\]"
#: The patterns that a replacement may have: a character class with an optional +, or a fixed string.
_SUPPORTED_PATTERN = re.compile(
    rf"(?P<start>\^)?(?P<group>\()?(?:(?P<set>{_CLASS})(?P<run>\+)?|(?P<word>{_LITERAL}{{2,}}))(?(group)\))(?P<end>\$)?",
    re.DOTALL,
)
#: The most characters that a class may list or leave out. Each of them costs one split of the strings.
_MOST_CHARACTERS = 200


@formula("StaticRegexFullMatch", "RegexFullMatch")
def convert_match(op: Op, x: Term, pattern: Term | None = None) -> Term:
    return text.matches(x, attribute(op, "pattern") if pattern is None else known_text(pattern, "the pattern"))


@formula("StaticRegexReplace", "RegexReplace")
def convert_replace(op: Op, x: Term, *given: Term) -> Term:
    settings = [known_text(y, "the pattern and the rewrite") for y in given]
    pattern, rewrite = settings or (attribute(op, "pattern"), attribute(op, "rewrite"))
    parsed = _SUPPORTED_PATTERN.fullmatch(pattern)
    if parsed is None or (parsed["word"] and parsed["end"]):
        raise ConversionError(
            "ONNX has no operator that replaces a pattern. A fixed string converts, and so does one character class,"
            " with or without +, ^, $ and a group around it"
        )
    pieces, is_match = _split_at_matches(x, parsed)
    if parsed["run"]:
        pieces, is_match = _merge_runs(pieces, is_match)
    if parsed["start"]:
        is_match = is_match & pieces.is_first()
    if parsed["end"]:
        is_match = is_match & pieces.is_last()
    if not op.get_attr("replace_global"):
        is_match = is_match & pieces.count_so_far(is_match).equals(1)
    texts = where(is_match, append(*_rewrite_parts(x, rewrite, pieces.texts)), pieces.texts)
    if not parsed["run"] and not parsed["word"] and not _class_characters(parsed["set"])[1]:
        texts = _repeat_per_character(op, parsed, rewrite, pieces, is_match, texts)
    return Pieces(texts, pieces.owners).joined(x.count).reshape(x.shape)


def _rewrite_parts(x: Term, rewrite: str, matched: Term) -> list[Term]:
    """Returns the strings that make up a replacement: literal text, and `matched` for each backreference."""
    parts = []
    for index, part in enumerate(re.split(r"\\(.)", rewrite, flags=re.DOTALL)):
        follows_backslash = index % 2 == 1
        parts.append(matched if follows_backslash and part != "\\" else literal(x, part))
    return parts


def _split_at_matches(x: Term, parsed: re.Match[str]) -> tuple[Pieces, Term]:
    """Splits the strings into pieces. Returns the pieces, and whether the pattern matches each."""
    if parsed["word"]:
        escapes = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
        listed = [re.sub(r"(?s)\\(.)", lambda found: escapes.get(found[1], found[1]), parsed["word"])]
        lists_members = True
    else:
        listed, lists_members = _class_characters(parsed["set"])
    pieces = Pieces.whole(x).filled().isolate(listed)
    positions = text.position_in(pieces.texts, listed)
    return pieces, positions >= 0 if lists_members else positions < 0


@cache
def _class_characters(character_class: str) -> tuple[list[str], bool]:
    """Returns the class's characters and True. For a large class, it returns all other characters and False.

    TensorFlow's own engine decides which characters belong to the class.
    """
    codes = np.r_[0:0xD800, 0xE000 : sys.maxunicode + 1]
    with tf.init_scope():
        characters = tf.strings.unicode_encode(tf.constant(codes[:, None], tf.int32), "UTF-8")
        is_member = tf.strings.regex_full_match(characters, character_class).numpy()
    for lists_members in (True, False):
        listed = codes[is_member == lists_members]
        if 0 < len(listed) <= _MOST_CHARACTERS:
            return list(map(chr, listed)), lists_members
    raise ConversionError(f"its character class must hold, or leave out, from 1 to {_MOST_CHARACTERS} characters")


def _merge_runs(pieces: Pieces, is_match: Term) -> tuple[Pieces, Term]:
    """Joins consecutive matches into one piece. Returns the new pieces, and whether each is a match."""
    is_start = pieces.is_first() | ~(is_match & concat([[False], is_match])[:-1])
    starts = is_start.nonzero()
    texts = Pieces(pieces.texts, is_start.int64().cumsum() - 1).joined(starts.size(0))
    return Pieces(texts, pieces.owners.take(starts)), is_match.take(starts)


def _repeat_per_character(
    op: Op, parsed: re.Match[str], rewrite: str, pieces: Pieces, is_match: Term, texts: Term
) -> Term:
    """Repeats the replacement once for each character of a match, for a negated class without +.

    The strings were split only at the characters that the class leaves out, so a matching piece is a whole run. The
    characters of a run can be counted, but not separated.
    """
    if parsed["start"] or parsed["end"] or "\\" in rewrite or not op.get_attr("replace_global"):
        raise ConversionError("without +, a negated class converts only where all its matches become one fixed string")
    if not rewrite:
        return texts
    copies, _ = segment_ids_and_positions(where(is_match, text.length(pieces.texts, in_bytes=False), 1))
    return Pieces(texts.take(copies), copies).joined(texts.size(0))
