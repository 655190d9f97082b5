"""Regular expressions. ONNX can only match one, so a replacement converts where splitting at fixed strings does it."""

from __future__ import annotations

import re
import sys
from functools import cache

import numpy as np
import tensorflow as tf

from yobx._errors import ConversionError
from yobx.builder.lowering import text
from yobx.builder.lowering.segments import members
from yobx.builder.lowering.terms import Term, concat, where
from yobx.builder.lowering.text import Pieces, append, literal
from yobx.tensorflow.ops.common import Op, attribute, formula
from yobx.tensorflow.ops.string_ops import known_text

_LITERAL = r"(?:\\[^\w]|\\[tnrf]|[^\\^$.|?*+()[\]{}])"
_CLASS = rf"{_LITERAL}|\.|\\[dDsSwW]|\\[pP](?:\w|\{{\^?\w+\}})|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\\\]])*\]"
_SIMPLE = re.compile(
    rf"(?P<start>\^)?(?P<group>\()?(?:(?P<set>{_CLASS})(?P<run>\+)?|(?P<word>{_LITERAL}{{2,}}))(?(group)\))(?P<end>\$)?",
    re.DOTALL,
)
#: Each character that must be told apart costs a split.
_MOST_CHARACTERS = 200


@formula("StaticRegexFullMatch", "RegexFullMatch")
def convert_match(op: Op, x: Term, pattern: Term | None = None) -> Term:
    return text.matches(x, attribute(op, "pattern") if pattern is None else known_text(pattern, "the pattern"))


@formula("StaticRegexReplace", "RegexReplace")
def convert_replace(op: Op, x: Term, *given: Term) -> Term:
    settings = [known_text(y, "the pattern and the rewrite") for y in given]
    pattern, rewrite = settings or (attribute(op, "pattern"), attribute(op, "rewrite"))
    form = _SIMPLE.fullmatch(pattern)
    if form is None or (form["word"] and form["end"]):
        raise ConversionError(
            "ONNX has no operator that replaces a pattern. A fixed string converts, and so does one character class,"
            " with or without +, ^, $ and a group around it"
        )
    pieces, is_match = _candidates(x, form)
    if form["run"]:
        pieces, is_match = _runs(pieces, is_match)
    if form["start"]:
        is_match = is_match & pieces.is_first()
    if form["end"]:
        is_match = is_match & pieces.is_last()
    if not op.get_attr("replace_global"):
        is_match = is_match & pieces.count_so_far(is_match).equals(1)
    parts = [pieces.texts if i % 2 and part != "\\" else literal(x, part) for i, part in _rewrite_parts(rewrite)]
    texts = where(is_match, append(*parts), pieces.texts)
    if not form["run"] and not form["word"] and not _characters(form["set"])[1]:
        texts = _for_each_character(op, form, rewrite, pieces, is_match, texts)
    return Pieces(texts, pieces.owners).joined(x.count).reshape(x.shape)


def _rewrite_parts(rewrite: str) -> list[tuple[int, str]]:
    """Numbered parts: text at even numbers, and what follows a backslash at odd ones."""
    return list(enumerate(re.split(r"\\(.)", rewrite, flags=re.DOTALL)))


def _candidates(x: Term, form: re.Match[str]) -> tuple[Pieces, Term]:
    """The strings in pieces, and which of those the pattern matches."""
    if form["word"]:
        escapes = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
        listed, is_listed = [re.sub(r"(?s)\\(.)", lambda found: escapes.get(found[1], found[1]), form["word"])], True
    else:
        listed, is_listed = _characters(form["set"])
    pieces = Pieces.whole(x).filled().isolate(listed)
    places = text.position_in(pieces.texts, listed)
    return pieces, places >= 0 if is_listed else places < 0


@cache
def _characters(character_class: str) -> tuple[list[str], bool]:
    """The class's characters and True, or else all the others and False. TensorFlow's own engine decides which."""
    codes = np.r_[0:0xD800, 0xE000 : sys.maxunicode + 1]
    with tf.init_scope():
        characters = tf.strings.unicode_encode(tf.constant(codes[:, None], tf.int32), "UTF-8")
        is_member = tf.strings.regex_full_match(characters, character_class).numpy()
    for is_listed in (True, False):
        if 0 < len(listed := codes[is_member == is_listed]) <= _MOST_CHARACTERS:
            return list(map(chr, listed)), is_listed
    raise ConversionError(f"its character class must hold, or leave out, from 1 to {_MOST_CHARACTERS} characters")


def _runs(pieces: Pieces, is_match: Term) -> tuple[Pieces, Term]:
    """With matches that follow each other as one piece."""
    is_start = pieces.is_first() | ~(is_match & concat([[False], is_match])[:-1])
    starts = is_start.nonzero()
    texts = Pieces(pieces.texts, is_start.int64().cumsum() - 1).joined(starts.size(0))
    return Pieces(texts, pieces.owners.take(starts)), is_match.take(starts)


def _for_each_character(op: Op, form: re.Match[str], rewrite: str, pieces: Pieces, is_match: Term, texts: Term) -> Term:
    """A class that only leaves characters out matches whole runs, whose characters can be counted but not parted."""
    if form["start"] or form["end"] or "\\" in rewrite or not op.get_attr("replace_global"):
        raise ConversionError("without +, a negated class converts only where all its matches become one fixed string")
    if not rewrite:
        return texts
    copies, _ = members(where(is_match, text.length(pieces.texts, in_bytes=False), 1))
    return Pieces(texts.take(copies), copies).joined(texts.size(0))
