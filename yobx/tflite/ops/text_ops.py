"""Ops on text."""

from __future__ import annotations

import string
from collections.abc import Iterator
from functools import reduce

import numpy as np

from yobx._errors import ConversionError
from yobx.lowering.terms import Term, arange, concat, where
from yobx.lowering.text import Pieces, append, literal
from yobx.tflite.graph import Op
from yobx.tflite.ops.common import on_levels

_MOST_WORDS, _MOST_PATTERNS = 16, 4096


@on_levels("SKIP_GRAM")
def convert_skip_gram(op: Op, x: Term) -> Term:
    """Tries each pattern of offsets at each word of the first string, and keeps those that end inside it."""
    size, gaps = op.option("ngramSize"), range(1, op.option("maxSkipSize") + 2)
    if not 1 <= size <= _MOST_WORDS or len(gaps) ** (size - 1) > _MOST_PATTERNS:
        raise ConversionError(f"a gram must have 1 to {_MOST_WORDS} words, in at most {_MOST_PATTERNS} patterns")
    patterns = [each for each in _patterns([0], size, gaps) if len(each) == size or op.option("includeAllNgrams")]
    words = _words(x.flat()[:1])
    count = words.size(0)
    fits = (arange(count)[:, None] + words.constant([each[-1] for each in patterns], np.int64) < count) & (
        count >= size
    )
    chosen, width = fits.flat().nonzero(), max(len(patterns), 1)
    starts, kinds = chosen / width, chosen % width
    parts = [words.take(starts)]
    spaced = concat([append(literal(x, " "), words), literal(x, [""])])
    for place in range(1, size):
        offsets = count.constant([each[place] if place < len(each) else 0 for each in patterns]).take(kinds)
        parts.append(spaced.take(where(offsets > 0, starts + offsets, count)))
    return append(*parts)


def _patterns(offsets: list[int], size: int, gaps: range) -> Iterator[list[int]]:
    """Yields the patterns that begin with `offsets`. As in the kernel, each comes after those that extend it."""
    for gap in gaps if len(offsets) < size else ():
        yield from _patterns([*offsets, offsets[-1] + gap], size, gaps)
    yield offsets


def _words(sentence: Term) -> Term:
    """Splits at white space. After a leading space, the kernel drops the first word unless it is the only one."""
    pieces = reduce(Pieces.split, string.whitespace, Pieces.whole(sentence))
    texts, blank = pieces.texts, literal(sentence, "")
    follows_first_space = texts[0].equals(blank) & arange(texts.size(0)).equals(1)
    texts = where(follows_first_space, where(texts.size(0).equals(2), sentence, blank), texts)
    return pieces._replace(texts=texts).filled().texts
