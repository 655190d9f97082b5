import numpy as np
import pytest

import yobx
from tests.support import run, session_for
from tests.tflite.support import LiteRT, convert, options, single_op, tensor

SENTENCES = ["a b c d e f", "é\tb  c\r\nd\v\fe ", " a b c d", "\ta", " a ", "  a b c", " ", "a\u00a0b c", "a b", ""]


def skip_gram(size, skip, include_all=False):
    settings = options("SkipGram", ngramSize=size, maxSkipSize=skip, includeAllNgrams=include_all)
    return single_op("SKIP_GRAM", [tensor([1], "STRING")], tensor((), "STRING"), settings)


@pytest.mark.parametrize("settings", [(1, 0), (2, 0), (3, 2), (3, 1, True), (2, -1), (2, -1, True)], ids=str)
def test_skip_gram(settings):
    content = skip_gram(*settings)
    session = session_for(convert(content).proto)
    for sentence in SENTENCES:
        x = np.array([sentence], object)
        (got,), (want,) = run(session, x), LiteRT(content)(x)
        assert (got.shape, [gram.encode() for gram in got]) == (want.shape, list(want)), repr(sentence)


@pytest.mark.parametrize("settings", [(0, 0), (2**30, 2**30), (3, 2**30)], ids=str)
def test_too_many_patterns_are_refused(settings):
    with pytest.raises(yobx.ConversionError, match="at most 4096 patterns"):
        convert(skip_gram(*settings))
